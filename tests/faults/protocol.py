"""hone's messages as protoc describes them, so that the harness shares no code with a client of hone."""

import functools
import subprocess
from pathlib import Path

from google.protobuf import descriptor_pb2, message_factory

PROTO = Path(__file__).resolve().parents[2] / "proto"


@functools.cache
def _classes():
    command = ["protoc", "-I", PROTO, "--include_imports", "--descriptor_set_out=/dev/stdout"]
    output = subprocess.run([*command, *PROTO.glob("hone/v1/*.proto")], check=True, stdout=subprocess.PIPE)
    return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(output.stdout).file)


def message(name):
    return _classes()[f"hone.v1.{name}"]


def serialize(value):
    return value.SerializeToString()


def _word(field, value):
    """A spec file has `cosine` for SCHEDULER_TYPE_COSINE."""
    prefix = field.enum_type.values[0].name.removesuffix("UNSPECIFIED")
    return field.enum_type.values_by_name[prefix + str(value).upper()].number


def fill(target, settings):
    """Copies a resolved spec, as `hone config` prints it, into its message."""
    for key, value in settings.items():
        field = target.DESCRIPTOR.fields_by_name[key]
        if value is None:
            continue
        if isinstance(value, dict):
            if not field.is_repeated:
                getattr(target, key).SetInParent()
            fill(getattr(target, key), value)
        elif not isinstance(value, list):
            setattr(target, key, _word(field, value) if field.enum_type else value)
        elif field.message_type:
            for item in value:
                fill(getattr(target, key).add(), item)
        else:
            getattr(target, key).extend(_word(field, item) if field.enum_type else item for item in value)
    return target
