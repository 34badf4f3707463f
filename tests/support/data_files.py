"""Writes data files, and reads them back through `hone data`."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
from support.specs import printed_rows, write_spec
from support.tiny_models import VOCAB


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_parquet(table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(table) if isinstance(table, list) else table, sink, **options)
    return sink.getvalue().to_pybytes()


def as_arrow(table, new=pa.ipc.new_file, **options):
    table = pa.Table.from_pylist(table) if isinstance(table, list) else table
    sink = pa.BufferOutputStream()
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=7)
    return sink.getvalue().to_pybytes()


def write_files(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return folder


def write_named_rows(folder, *names):
    """Each file gets one row, whose prompt is the file's name."""
    write = {"parquet": as_parquet, "jsonl": as_lines, "json": as_lines}
    return write_files(folder, {name: write[name.split(".")[-1]]([{"prompt": name}]) for name in names})


def prompts(result):
    texts = ("".join(VOCAB[i] for i in row["token_ids"]) for row in printed_rows(result))
    return [text.removeprefix("<user>").removesuffix("<eos><assistant>") for text in texts]


class DataCommand:
    def __init__(self, hone, model, folder):
        self.hone, self.folder = hone, folder
        self.spec = write_spec(folder, model, rewards=[{"type": "regex", "pattern": "a"}])

    def __call__(self, path, *overrides, env=None):
        return self.hone(
            "data", self.spec, f"data.path={path}", *overrides, "--json", cwd=self.folder, env=env
        )

    def file(self, name, contents, *overrides, env=None):
        write_files(self.folder, {name: contents})
        return self(name, *overrides, env=env)
