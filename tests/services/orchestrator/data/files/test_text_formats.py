import csv
import gzip
import io
import json
import random

import pyarrow as pa
import pytest
from support.data_files import as_arrow, as_lines, as_parquet, prompts
from support.specs import assert_refused

BOTH = "data.prompt_template=<{question}|{answer}>"
ROWS = [{"question": "a, b", "answer": "007"}, {"question": 'say "c"\nnow', "answer": "1.50"}]
SHOWN = ["<a, b|007>", '<say "c"\nnow|1.50>']
HEADER = "question,answer\n"
BODY = '"a, b",007\n"say ""c""\nnow",1.50\n'


def as_csv(rows, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def test_random_text_is_the_same_in_every_container(data):
    rng = random.Random(0)
    pieces = [*'ab ,;|"\\{}[]:\n', '""', "null", "NaN", "007", "1e3", '\\"']
    rows = [
        {name: "".join(rng.choices(pieces, k=rng.choice([0, 1, 5, 300]))) for name in ("question", "answer")}
        | {"id": str(i), "unused": "\t\r\n\u00e9\u2028\x01" * rng.choice([0, 1, 3000])}
        for i in range(120)
    ]
    files = {
        "a.jsonl": as_lines(rows),
        "lines.json": as_lines(rows),
        "a.json": json.dumps(rows, indent=2).encode(),
        "wrapped.json": json.dumps({"version": 1, "data": rows, "more": {"a": [1]}}).encode(),
        "a.csv": as_csv(rows),
        "quoted.csv": as_csv(rows, delimiter=";", quoting=csv.QUOTE_ALL),
        "a.tsv": as_csv(rows, delimiter="\t"),
    }
    files |= {name + ".gz": gzip.compress(text, 1) for name, text in files.items()}
    files |= {
        "joined.jsonl.gz": gzip.compress(as_lines(rows[:9]), 1) + gzip.compress(as_lines(rows[9:]), 1),
        "a.jsonl.zst": pa.compress(as_lines(rows), "zstd", asbytes=True),
        "a.parquet": as_parquet(rows, row_group_size=70),
        "a.arrow": as_arrow(rows, compression="lz4"),
        "stream.arrow": as_arrow(rows, pa.ipc.new_stream),
    }
    expected = [f"<{row['question']}|{row['answer']}>" for row in rows]
    for name, contents in files.items():
        assert prompts(data.file(name, contents, BOTH)) == expected, name


SAVED = {
    "excel.csv": "\ufeff" + as_csv(ROWS).decode(),
    "mac.csv": as_csv(ROWS, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "doubled-returns.csv": as_csv(ROWS, lineterminator="\r\r\n"),
    "semicolons.csv": as_csv(ROWS, delimiter=";"),
    "hint.csv": b"sep=;\r\n" + as_csv(ROWS, delimiter=";"),
    "tabs.TXT": as_csv(ROWS, delimiter="\t"),
    "no-last-newline.csv": HEADER + BODY[:-1],
    "blank-rows.csv": "\n,\n" + HEADER + ",\n\n" + BODY + " , \n\n",
    "titles.csv": "Questions, by month, for 2024\nExported today,\n\n" + HEADER + BODY,
    "padded.csv": " Question ,ANSWER,,\n" + BODY,
    "index.csv": "," + HEADER + '0,"a, b",007\n1,"say ""c""\nnow",1.50,,\n',
    "joined.csv": (as_csv(ROWS[:1]) + "\ufeff".encode() + as_csv(ROWS[1:])),
    "windows.json": "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
    "last-comma.json": json.dumps(ROWS)[:-1] + ",]",
    "array.jsonl": json.dumps(ROWS),
    "jq.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "mac.jsonl": as_lines(ROWS).replace(b"\n", b"\r"),
    "no-extension": as_lines(ROWS),
    "lines.csv": as_lines(ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_and_spreadsheets_save_them(data, name):
    assert prompts(data.file(name, SAVED[name], BOTH)) == SHOWN


def test_tables_typed_with_no_quoting(data):
    assert prompts(data.file("a.csv", 'question, answer\nwhy, 5" nail\n', BOTH)) == ['<why|5" nail>']
    text = 'question\tanswer\n"Go" he said\t1\n"open\t2\n'
    assert prompts(data.file("a.tsv", text, BOTH)) == ['<"Go" he said|1>', '<"open|2>']
    assert prompts(data.file("a.csv", "text\na; b\nc\n")) == ["a; b", "c"]


def test_an_empty_cell_is_empty_text_and_a_missing_one_is_null(data):
    assert prompts(data.file("a.csv", HEADER + "a,\n", BOTH)) == ["<a|>"]
    assert_refused(data.file("a.csv", HEADER + BODY + "a\n", BOTH), "a.csv:5", "'answer'", "missing")


def test_one_object_is_a_row_unless_it_only_wraps_rows(data):
    messages = [{"role": "user", "content": "m"}]
    for row in [{"messages": messages}, {"prompt": "m", "tests": [{"input": "x"}]}]:
        assert prompts(data.file("a.json", json.dumps(row, indent=1))) == ["m"]
    assert (
        prompts(data.file("a.json", json.dumps({"conversations": [{"messages": messages}] * 2}))) == ["m"] * 2
    )


BROKEN = {
    "comma.csv": (HEADER + BODY + "a, b,c\n", "comma.csv:5", "more cells", "double quotes"),
    "mac.csv": ("question,answer\ra,b\ra,b,c\r", "mac.csv:3"),
    "open.csv": (HEADER + 'a,b\n"c,d\ne,f\n', "open.csv:3", "never closed"),
    "lost-quote.csv": (HEADER + '"a,b\n"c",d\n', "lost-quote.csv:2", "closing quote"),
    "spaced.csv": ('question, answer\na, "b"\n', "spaced.csv:2", "space comes before"),
    "twice.csv": ("question,answer,answer \na,b,c\n", "two columns named 'answer'"),
    "latin.csv": ((HEADER + "a,b\ncaf\u00e9,b\n").encode("cp1252"), "latin.csv:3", "not UTF-8"),
    "wide.tsv": (HEADER.encode("utf-16"), "UTF-16"),
    "unmarked.csv": (HEADER.encode("utf-16-le"), "UTF-16"),
    "header.csv": (HEADER, "no rows"),
    "book.xlsx": (b"PK\x03\x04", "workbook"),
    "pointer.parquet": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "cut.parquet": (as_parquet(ROWS)[:-20], "cut.parquet", "cut short"),
    "cut.arrow": (as_arrow(ROWS, pa.ipc.new_stream)[:-20], "cut.arrow", "cut short"),
    "cut.jsonl.gz": (gzip.compress(as_lines(ROWS))[:-9], "cut.jsonl.gz", "cut short"),
    "packed.parquet.gz": (gzip.compress(as_parquet(ROWS)), "unpack it"),
    "cut.json": (json.dumps(ROWS)[:-1], "cut short"),
    "no-comma.json": ('[\n{"question": "a"}\n{"question": "b"}]', "no-comma.json:3", "comma"),
    "two-arrays.json": (json.dumps(ROWS) * 2, "what follows"),
    "splits.json": (json.dumps({"train": ROWS, "test": ROWS}), "several lists", "'test'"),
    "columns.json": ('{"question":{"0":"a","1":"b"},"answer":{"0":"c","1":"d"}}', 'orient="records"'),
    "lists.json": ('{"question": ["a", "b"], "answer": [1, 2]}', 'orient="records"'),
    "joined.tsv": ('question\tanswer\na\t"Hi\nb\ttwo\nc\t5"\n', "joined.tsv:2", "joins lines"),
    "texts.json": ('["a"]', "object"),
    "empty.json": ("[]", "no rows"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken_files_name_their_cause(data, name):
    assert_refused(data.file(name, BROKEN[name][0]), *BROKEN[name][1:])


def test_a_single_file_has_only_the_train_split(data):
    assert prompts(data.file("a.csv", HEADER + BODY, BOTH, "data.split=train")) == SHOWN
    assert_refused(data("a.csv", "data.split=test"), "data.split", "single file")
    assert_refused(data("a.csv", "data.subset=main"), "data.subset", "single file")
