import gzip
import json
import time

import pyarrow as pa
import pytest
from support.data_files import as_arrow, as_lines, as_parquet, prompts
from support.specs import assert_refused

MIB = 2**20
ROW = b'{"prompt": "a"}\n'
GIB_OF = {"x": lambda: gzip.compress(b"x" * MIB) * 1024, "\n": lambda: gzip.compress(b"\n" * MIB) * 1024}


def repeated_text(rows, size):
    indices = pa.array([0] * rows, pa.int8())
    return pa.DictionaryArray.from_arrays(indices, ["x" * size])


def nested(levels):
    return json.loads("[" * levels + "1" + "]" * levels)


PAST_A_LIMIT = {
    "row.jsonl.gz": (lambda: gzip.compress(b'{"prompt": "') + GIB_OF["x"](), "16 MiB"),
    "row.json.gz": (lambda: gzip.compress(b'[{"prompt": "') + GIB_OF["x"](), "16 MiB"),
    "row.csv.gz": (lambda: gzip.compress(b'prompt\n"') + GIB_OF["x"](), "16 MiB"),
    "header.csv.gz": (GIB_OF["x"], "header is longer"),
    "blank.jsonl.gz": (lambda: gzip.compress(ROW) + GIB_OF["\n"](), "blank space"),
    "blank.csv.gz": (lambda: gzip.compress(b"prompt\n") + GIB_OF["\n"](), "blank rows"),
    "row.parquet": (lambda: as_parquet([{"prompt": "x" * 17 * MIB}]), "16 MiB"),
    "list.arrow": (
        lambda: as_arrow(
            pa.table({"prompt": pa.ListArray.from_arrays([0, 10**5], repeated_text(10**5, MIB))})
        ),
        "16 MiB",
    ),
    "deep.json": (lambda: "[" * 100_000, "limit of 64"),
    "deep.parquet": (
        lambda: as_parquet([{"prompt": "a", "x": nested(64)}], store_schema=False),
        "limit of 64",
    ),
    "wide.jsonl": (lambda: as_lines([dict.fromkeys(map(str, range(20_001)))]), "20000 keys"),
    "wide.csv": (lambda: ",".join(map(str, range(2001))) + "\n", "2000 columns"),
    "wide.parquet": (lambda: as_parquet([dict.fromkeys(map(str, range(2001)), 1)]), "2000 columns"),
    "rows.parquet": (lambda: as_parquet(pa.table({"prompt": repeated_text(5_000_000, 1)})), "4000000 rows"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_past_a_limit_the_refusal_is_quick(data, name):
    make, phrase = PAST_A_LIMIT[name]
    contents = make()
    start = time.monotonic()
    assert_refused(data.file(name, contents), name, phrase)
    assert time.monotonic() - start < 20


def test_a_file_may_unpack_only_so_far(data):
    padded = gzip.compress(b" " * 15 * MIB + ROW)
    assert_refused(data.file("a.jsonl.gz", padded * 1000), "128 MiB and 500 times")


def test_a_batch_may_claim_only_so_much_memory(data):
    whole = as_arrow([{"prompt": "x" * 123_456}], compression="zstd")
    claim = whole.replace((123_456).to_bytes(8, "little"), (2**33).to_bytes(8, "little"))
    assert_refused(data.file("a.arrow", claim), "limit of 2 GiB")


def test_a_row_at_the_limits_is_read(data):
    row = {"prompt": "a", "deep": nested(63), "long": ""}
    row["long"] = "x" * (16 * MIB - len(json.dumps(row)))
    assert prompts(data.file("a.jsonl", as_lines([row, row]))) == ["a", "a"]


def test_unpacked_rows_go_to_tmpdir_and_leave_nothing(data, tmp_path):
    env = {"TMPDIR": str(tmp_path / "room")}
    result = data.file("a.jsonl.gz", gzip.compress(ROW), env=env)
    assert result.returncode == 1
    assert "set TMPDIR" in result.stderr
    (tmp_path / "room").mkdir()
    assert prompts(data("a.jsonl.gz", env=env)) == ["a"]
    assert not list((tmp_path / "room").iterdir())
