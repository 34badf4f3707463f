"""Writes specs and data files, and reads what the commands print."""

import json


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return path


def write_spec(folder, model="org/model", rows=({"prompt": "1+1?", "answer": "2"},), **settings):
    """A spec beside its data. JSON is YAML too."""
    write_jsonl(folder / "train.jsonl", rows)
    spec = {"rewards": [{"type": "exact"}], **settings}
    spec["model"] = {"name": str(model), **spec.pop("model_settings", {})}
    spec["data"] = {"path": "train.jsonl", **spec.get("data", {})}
    (folder / "spec.yaml").write_text(json.dumps(spec, ensure_ascii=False))
    return folder / "spec.yaml"


def printed_rows(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def assert_refused(result, *phrases):
    assert result.returncode == 2, result.stderr
    for phrase in phrases:
        assert phrase in result.stderr
