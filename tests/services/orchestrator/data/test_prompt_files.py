import json

import pytest
from support.specs import assert_refused, printed_rows, write_jsonl, write_spec
from support.tiny_models import VOCAB

ROW = b'{"prompt": "a", "answer": "b"}'


@pytest.fixture
def data(hone, tiny_model, tmp_path):
    def run(rows, *overrides):
        spec = write_spec(tmp_path, tiny_model, [] if isinstance(rows, bytes) else rows)
        if isinstance(rows, bytes):
            (tmp_path / "train.jsonl").write_bytes(rows)
        return hone("data", spec, *overrides, "--json", cwd=tmp_path)

    return run


def prompts(result):
    return ["".join(VOCAB[i] for i in row["token_ids"]) for row in printed_rows(result)]


def user(text):
    return f"<user>{text}<eos><assistant>"


def test_files_as_people_save_them(data):
    rows = [{"prompt": "a\u2028b", "answer": 1}, {"prompt": "c", "answer": 2}]
    clean = printed_rows(data(rows))
    assert [row["row"] for row in clean] == [0, 1]
    assert clean[1]["loss_mask"] == [0] * 4
    first, second = (json.dumps(row, ensure_ascii=False) for row in rows)
    for text in [
        f"\ufeff{first}\r\n{second}\r\n\r\n",
        f"\n  {first}\n \t\n\ufeff{second}",
        f"{first}\n{second}".replace("prompt", "Prompt ").replace("answer", "ANSWER"),
    ]:
        assert printed_rows(data(text.encode())) == clean


@pytest.mark.parametrize(
    ("row", "overrides", "expected"),
    [
        ({"question": "q", "text": "t"}, [], user("q")),
        ({"instruction": "i", "input": "n"}, [], user("i\nn")),
        ({"prompt": "p", "other": "o"}, ["data.prompt_column=other"], user("o")),
        ({"messages": [{"role": "User", "content": [{"type": "text", "text": "m"}]}]}, [], user("m")),
        ({"prompt": "p"}, ["data.system_prompt=s"], "<system>s<eos>" + user("p")),
        (
            {"prompt": [{"role": "system", "content": "own"}, {"role": "user", "content": "p"}]},
            ["data.system_prompt=s"],
            "<system>own<eos>" + user("p"),
        ),
        (
            {"q": "{n}", "n": 3},
            [r'data.prompt_template={q} {N} \boxed{} \frac{a}{b} {"k": 1} {{z}}'],
            user(r'{n} 3 \boxed{} \frac{a}{b} {"k": 1} {{z}}'),
        ),
    ],
)
def test_where_the_prompt_comes_from(data, row, overrides, expected):
    assert prompts(data([{**row, "answer": "x"}], *overrides)) == [expected]


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        (ROW + b'\n\n{"prompt": "a", ', ["train.jsonl:3", "not valid JSON"]),
        (ROW + b'\n{"prompt": "\xe9"}', ["train.jsonl:2", "UTF-8"]),
        (ROW + b"\n7", ["train.jsonl:2", "object"]),
        (ROW + b'\n{"text": "a", "answer": "b"}', ["train.jsonl:2", "'prompt'", "has 'answer', 'text'"]),
        (ROW + b'\n{"prompt": "a", "answer": null}', ["train.jsonl:2", "needs an answer"]),
        (ROW + b'\n{"prompt": "a", "answer": {"b": 1}}', ["train.jsonl:2", "cannot use the answer"]),
        (b'{"q": "a", "answer": "b"}', ["data.prompt_column", "has 'answer', 'q'"]),
        (b'{"prompt": " ", "answer": "b"}', ["empty"]),
        (b'{"messages": [{"role": "assistant", "content": "b"}]}', ["end with the assistant"]),
        (b'{"messages": ["a"]}', ["message 1"]),
        (b"prompt;answer\na;b\n", ["CSV"]),
        (ROW.decode().encode("utf-16"), ["UTF-16"]),
        (b"```json\n" + ROW, ["Markdown"]),
        (b"\n", ["no rows"]),
        (b'{"a": ' + b"[" * 100_000, ["limit of 64"]),
        (b'{"a": "' + b"x" * 2**24, ["16 MiB"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_bad_files_name_their_cause(data, text, phrases):
    assert_refused(data(text), *phrases)


def test_columns_that_the_spec_needs_are_checked_in_every_file(data, tmp_path):
    assert_refused(data(ROW, "data.prompt_template={promt}"), "'promt'", "data.prompt_template")
    assert_refused(data(ROW, "data.answer_column=gold"), "'gold'", "data.answer_column")
    assert_refused(data(ROW, "rewards.0={type: regex, pattern: '{unit}'}"), "'unit'", "rewards[0]")
    assert_refused(data(ROW, "data.path=absent.jsonl"), "absent.jsonl", "No such file")
    write_jsonl(tmp_path / "test.jsonl", [{"prompt": "a"}])
    assert_refused(data(ROW, "eval.data.path=test.jsonl"), "test.jsonl:1", "eval.rewards[0]")


@pytest.mark.parametrize(
    ("template", "phrases"),
    [
        ("Solve it.", ["uses no column", "{prompt}"]),
        ("{{ prompt }} Solve it.", ["write {prompt} in place of {{ prompt }}"]),
        ("Solve {{prompt}}", ["write {prompt}"]),
        (r"{prompt} End with \boxed{answer}.", ["show the model the answer", r"\boxed{answer}"]),
        (r"{prompt} End with \boxed{{Answer}}.", ["show the model the answer"]),
    ],
)
def test_templates_that_cannot_be_meant(data, template, phrases):
    assert_refused(data(ROW, f"data.prompt_template={template}"), "data.prompt_template", *phrases)


def test_max_samples_stops_reading(data):
    assert prompts(data(ROW + b"\n" + ROW + b"\nbroken", "data.max_samples=2")) == [user("a")] * 2


def test_a_prompt_with_no_room_for_one_token_is_skipped_and_counted(data):
    rows = [{"prompt": "x" * size, "answer": "y"} for size in (7, 6)]
    result = data(rows, "model.seq_len=10", "rollout.max_tokens=4")
    assert [row["row"] for row in printed_rows(result)] == [1]
    assert "train.jsonl:1: the prompt is too long" in result.stderr
    assert "1 skipped" in result.stderr
    assert_refused(data(rows, "model.seq_len=9", "rollout.max_tokens=4"), "every prompt", "model.seq_len")


def test_the_preview_shows_control_characters_as_text(hone, tiny_model, tmp_path):
    result = hone("data", write_spec(tmp_path, tiny_model, [{"prompt": "hi", "answer": "\x1b[2J"}]))
    assert user("hi") in result.stdout
    assert r"answer: \x1b[2J" in result.stdout
