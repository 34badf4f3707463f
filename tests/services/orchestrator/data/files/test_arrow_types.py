import datetime
import decimal
import json
import random

import pyarrow as pa
import pytest
from support.data_files import as_arrow, as_lines, as_parquet, prompts
from support.specs import assert_refused

CALLS = [{"name": "f", "arguments": {"z": 1, "a": [2.0]}}, {"name": "g", "arguments": {"city": "SF"}}]
COLUMNS = {
    "large": (pa.array(["a"], pa.large_string()), "a"),
    "view": (pa.array(["a" * 20], pa.string_view()), "a" * 20),
    "category": (pa.array(["a"]).dictionary_encode(), "a"),
    "bytes": (pa.array([b"a"]), "a"),
    "image": (pa.array([{"bytes": b"\x89PNG", "path": "p"}]), '{"bytes":null,"path":"p"}'),
    "small": (pa.array([-3], pa.int8()), "-3"),
    "huge": (pa.array([2**64 - 1], pa.uint64()), str(2**64 - 1)),
    "reals": (pa.array([[1.0, 0.1, float("nan")]], pa.list_(pa.float32())), "[1.0,0.1,null]"),
    "money": (pa.array([decimal.Decimal("1.25")]), "1.25"),
    "flag": (pa.array([True]), "true"),
    "day": (pa.array([datetime.date(2024, 2, 1)]), "2024-02-01"),
    "map": (pa.array([[("z", 1), ("a", None)]], pa.map_(pa.string(), pa.int32())), '{"z":1,"a":null}'),
    "pair": (pa.array([[1, 2]], pa.list_(pa.int64(), 2)), "[1,2]"),
    "json": (
        pa.array([['{"z": null, "a": 1}']], pa.list_(pa.string())).cast(pa.list_(pa.json_())),
        '[{"z":null,"a":1}]',
    ),
    "json_text": (pa.array(['{"z": 1}']), '{"z": 1}'),
    "calls": (pa.array([CALLS]), json.dumps(CALLS, separators=(",", ":"))),
}


@pytest.mark.parametrize("write", [as_parquet, as_arrow])
def test_each_type_reads_as_its_json_would(data, write):
    table = pa.table({name: column for name, (column, _) in COLUMNS.items()})
    template = "\n".join("{" + name + "}" for name in COLUMNS)
    [shown] = prompts(data.file("a.bin", write(table), f"data.prompt_template={json.dumps(template)}"))
    assert dict(zip(COLUMNS, shown.split("\n"), strict=True)) == {k: text for k, (_, text) in COLUMNS.items()}


def test_messages_give_the_tokens_of_json_lines(data):
    system = {"role": "system", "content": "s", "name": "n"}
    rows = [{"prompt": [system] * (i % 2) + [{"role": "user", "content": str(i)}]} for i in range(150)]
    assert prompts(data.file("a.parquet", as_parquet(rows))) == prompts(data.file("a.jsonl", as_lines(rows)))


def test_errors_give_the_row_from_one(data):
    rows = [{"prompt": "a"}] * 99 + [{"prompt": None}]
    assert_refused(data.file("a.parquet", as_parquet(rows)), "a.parquet, row 100", "null")
    assert len(prompts(data("a.parquet", "data.max_samples=99"))) == 99


@pytest.mark.parametrize("write", [as_parquet, as_arrow])
def test_a_damaged_file_never_crashes(data, write):
    whole = write([{"prompt": f"p{i}", "calls": CALLS} for i in range(20)])
    rng = random.Random(1)
    codes = set()
    for _ in range(15):
        damaged = bytearray(whole)
        for _ in range(4):
            damaged[rng.randrange(8, len(whole))] = rng.randrange(256)
        codes.add(data.file("a.bin", bytes(damaged)).returncode)
    assert {2} <= codes <= {0, 2}
