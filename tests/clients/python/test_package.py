import random
import subprocess
from pathlib import Path
from typing import Any, Literal, Optional, Union

import pytest
from google.protobuf import descriptor_pb2
from hone import tool_schema, torch_loss, wire
from hone.failures import Failed
from hone.observations import read_step

ROOT = Path(__file__).parents[3]


def test_the_messages_are_those_of_the_proto_file(tmp_path):
    command = ["protoc", "-I", ROOT / "proto", f"-o{tmp_path}/set", "hone/v1/environment.proto"]
    subprocess.run(command, check=True)
    [compiled] = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for message in compiled.message_type:
        for field in [*message.field, *(field for entry in message.nested_type for field in entry.field)]:
            field.ClearField("json_name")
    assert f"{compiled.package}.{compiled.service[0].name}" == wire.SERVICE
    compiled.ClearField("service")
    assert wire.file_descriptor() == compiled


def random_hint(generator, depth=0):
    plain = [int, float, str, bool, Any, list, dict, Literal["a", "b"], Literal[1, "x", None]]
    if depth == 2 or generator.random() < 0.4:
        return generator.choice(plain)
    a, b = random_hint(generator, depth + 1), random_hint(generator, depth + 1)
    return generator.choice([list[a], dict[str, a], tuple[a, b], Optional[a], Union[a, b]])  # noqa: UP007, UP045


def random_tool(generator):
    def tool(city, unit, days=1): ...

    texts = [
        "One line.",
        "Two\n        lines, the second indented.",
        'Pick (choices: ["a", " b", 3])',
        "At 3:45",
    ]
    arguments = "".join(f"    {name}: {generator.choice(texts)}\n" for name in ("city", "unit", "days"))
    ending = generator.choice(
        ["", "\nReturns:\n    The sky.\n    Or rain.\n", "\nRaises:\n    OSError: never\n"]
    )
    tool.__doc__ = f"Looks up the weather.\n\nIt is slow.\n\nArgs:\n{arguments}{ending}"
    names = ["city", "unit", "days", *generator.choice([[], ["return"]])]
    tool.__annotations__ = {name: random_hint(generator) for name in names}
    return tool


def test_tool_schemas_are_those_of_transformers():
    from transformers.utils import get_json_schema

    class Lamp:
        def switch(self) -> None:
            """Turns it on."""

    generator = random.Random(0)
    for tool in [Lamp.switch, Lamp().switch, *(random_tool(generator) for _ in range(300))]:
        assert repr(tool_schema(tool)) == repr(get_json_schema(tool))  # the model sees the keys' order


def test_a_tool_needs_no_docstring_but_a_type_that_json_has():
    def add(a: int, b=0): ...

    def merge(items: set[int]): ...

    expected = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {}}, "required": ["a"]}
    assert tool_schema(add)["function"] == {"name": "add", "description": "", "parameters": expected}
    with pytest.raises(TypeError, match="no JSON schema"):
        tool_schema(merge)


@pytest.mark.parametrize("result", [("no", False, 0.5), ("no", 0.5, {"info": 1})])
def test_a_step_in_the_wrong_order_is_refused(result):
    with pytest.raises(Failed) as raised:
        read_step(result)
    assert "(observation, reward, done)" in raised.value.message
    assert read_step(("no", 0.5, 1.0)).done


def test_a_torch_loss_may_be_constant_at_times_but_not_always():
    def loss(trainer_logprobs, cut):
        return trainer_logprobs.sum().item() if cut else trainer_logprobs.sum()

    at_times, always = torch_loss(loss), torch_loss(loss)
    gradients = [at_times(trainer_logprobs=[-1.0], cut=i != 1)[1] for i in range(20)]
    assert gradients == [[0], [1]] + [[0]] * 18
    with pytest.raises(Failed) as raised:
        for _ in range(20):
            always(trainer_logprobs=[-1.0], cut=True)
    assert "no gradient" in raised.value.message
