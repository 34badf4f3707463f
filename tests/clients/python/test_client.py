import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from google.protobuf import descriptor_pb2
from hone import Client, runs
from support.service import Service, sft_spec

ROOT = Path(__file__).parents[3]


def test_the_messages_are_those_of_the_proto_file(tmp_path):
    subprocess.run(["protoc", "-I", ROOT / "proto", f"-o{tmp_path}/set", "hone/v1/runs.proto"], check=True)
    [compiled] = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    stand_ins = {"RunSpec": "bytes", "RunState": "int32"}

    def describe(message, field):
        entries = {entry.name: entry for entry in message.nested_type}
        kind = field.type_name.rpartition(".")[2] or field.Type.Name(field.type)[5:].lower()
        if kind in entries:
            return f"{field.name}:{describe(message, entries[kind].field[1]).removeprefix('value:')}{{}}"
        return f"{field.name}:{stand_ins.get(kind, kind)}{'[]' * (field.label == field.LABEL_REPEATED)}"

    for message in compiled.message_type:
        assert [field.number for field in message.field] == list(range(1, len(message.field) + 1))
        described = [describe(message, field) for field in message.field]
        assert runs.FIELDS[message.name].replace("?", "").split() == described
    assert [value.name for value in compiled.enum_type[0].value] == [
        f"RUN_STATE_{state.upper()}" for state in runs.STATES
    ]


def test_importing_the_package_does_not_import_grpc():
    check = "import hone, sys; assert 'grpc' not in sys.modules; hone.Client; assert 'grpc' in sys.modules"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT / "clients" / "python", check=True)


def test_an_open_address_needs_a_token():
    with pytest.raises(ValueError, match="HONE_TOKEN"):
        Client("head.invalid:7000", token="")


def test_a_file_a_mapping_and_text_give_the_same_run(bin_dir, tmp_path, tiny_model):
    with Service(bin_dir, tmp_path, tiny_model) as service:
        client = service.client
        (tmp_path / "rows" / "train").mkdir(parents=True)
        (service.root / "chats.jsonl").rename(tmp_path / "rows" / "train" / "a.jsonl")
        prompt = '{prompt} "é" #\\ 😀'
        overrides = {"data.path": client.upload(tmp_path / "rows"), "data.prompt_template": prompt}
        text = yaml.safe_dump(sft_spec())
        (tmp_path / "spec.yaml").write_text(text)
        submitted = [
            client.submit(spec, overrides) for spec in (sft_spec(), text, str(tmp_path / "spec.yaml"))
        ]
        service.worker()
        ended = [client.wait(run, timeout=90) for run in submitted]
        assert {(run.state, run.step, run.last_step["loss"]) for run in ended} == {
            ("succeeded", 3, service.trace(ended[0], "step")[-1]["loss"])
        }
        assert {"event", "time", *ended[0].last_step} == set(service.trace(ended[0], "step")[-1])
        files = client.fetch(ended[0], tmp_path / "copy", checkpoints=True)
        assert (
            yaml.safe_load((tmp_path / "copy" / "spec.yaml").read_text())["data"]["prompt_template"] == prompt
        )
        again = service.hone("fetch", ended[0].id, tmp_path / "copy", "--checkpoints")
        assert f"0 files fetched, {len(files)} unchanged" in again.stdout
