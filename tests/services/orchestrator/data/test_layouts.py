"""Each layout of SFT rows and RL prompts, through `hone data`."""

import csv
import json
import os
import pty
import subprocess
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.examples import Sft, trl_template
from support.specs import assert_refused, printed_rows
from tokenizers import processors

TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}<eos>\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
QA = "<user>q<eos>\n<assistant>«a<eos>»\n"
SYSTEM = "<system>s<eos>\n"
FUNCTION = {"name": "look", "description": "Looks.", "parameters": {"type": "object", "required": ["city"]}}
TOOLS = [{"type": "function", "function": FUNCTION}]
RL = ["algorithm=grpo", "rewards.0={type: exact}"]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(arguments):
    return [{"type": "function", "function": {"name": "look", "arguments": arguments}}]


def tool_turns(arguments):
    calling = say("assistant", "", tool_calls=call(arguments))
    return [say("system", "s"), say("user", "q"), calling, say("tool", "sun"), say("assistant", "a")]


def sharegpt(*turns):
    return [{"from": speaker, "value": value} for speaker, value in turns]


Q, A = say("user", "q"), say("assistant", "a")
UNTRAINED = QA.replace("«a<eos>»", "a<eos>")
PREFERENCE = {
    "conversations": sharegpt(("human", "q")),
    "chosen": {"from": "gpt", "value": "a"},
    "rejected": {"from": "gpt", "value": "b"},
}
SHAREGPT_TOOLS = {
    "conversations": sharegpt(
        ("human", "q"),
        ("function_call", '{"name": "look", "arguments": {"city": "SF"}}'),
        ("observation", "sun"),
        ("gpt", "a"),
    ),
    "system": "s",
    "tools": json.dumps([FUNCTION]),
}


@pytest.fixture(scope="module")
def sft(hone, tmp_path_factory):
    return Sft(hone, tmp_path_factory.mktemp("simple"), TEMPLATE, eos="<eos>")


@pytest.fixture(scope="module")
def qwen(hone, tmp_path_factory):
    return Sft(hone, tmp_path_factory.mktemp("qwen"), trl_template("qwen2_5"), eos="<|im_end|>")


@pytest.mark.parametrize(
    ("row", "overrides", "expected"),
    [
        ({"messages": [Q, A], "prompt": "other", "answer": "other"}, [], QA),
        ({"Messages ": json.dumps([{"Role": "User", "Content": "q"}, A])}, [], QA),
        ({"messages": [say("user", [{"type": "text", "text": "q"}]), A | {"tool_calls": None}]}, [], QA),
        ({"messages": [say("developer", "s"), Q, A]}, ["data.system_prompt=other"], SYSTEM + QA),
        ({"messages": [Q], "answer": "a"}, [], QA),
        (
            {"messages": [Q, A | {"weight": 0}, Q, A | {"weight": 1}]},
            [],
            QA.replace("«a<eos>»", "a<eos>") + QA,
        ),
        ({"dialog": [Q, A]}, ["data.prompt_column=dialog"], QA),
        ({"conversations": sharegpt(("human", "q"), ("gpt", "a")), "system": "s"}, [], SYSTEM + QA),
        (
            {"conversations": sharegpt(("system", "s"), ("human", "q"), ("gpt", "a")), "system": "x"},
            [],
            SYSTEM + QA,
        ),
        ({"instruction": "q", "input": "", "output": "a", "text": "other"}, [], QA),
        ({"instruction": "i", "input": "q", "output": "a"}, [], QA.replace("q", "i\nq")),
        ({"instruction": "i", "context": "q", "response": "a"}, [], QA.replace("q", "i\nq")),
        ({"instruction": "q", "output": "a", "system": "s", "history": [["q", "a"]]}, [], SYSTEM + QA + QA),
        ({"prompt": [Q, A, Q], "completion": [A]}, [], QA.replace("«a<eos>»", "a<eos>") + QA),
        ({"prompt": [Q], "completion": "a"}, [], QA),
        ({"prompt": "q", "completion": "a"}, [], "q«a<eos>»"),
        ({"prompt": "q", "completion": "a"}, ["data.prompt_template='{prompt}'"], QA),
        ({"prompt": "q", "completion": "a"}, ["data.system_prompt=s"], SYSTEM + QA),
        ({"Question": "q", "ANSWER": "a<eos>"}, [], QA),
        ({"question": "q", "answer": {"k": [1, 2]}}, [], QA.replace("«a", '«{"k": [1, 2]}')),
        ({"x": "q", "y": "a", "answer": "b"}, ["data.prompt_column=x", "data.answer_column=y"], QA),
        ({"text": "q", "label": "a"}, ["data.answer_column=label"], QA),
        ({"text": "qa", "label": "b"}, [], "q«a<eos>»"),
        ({"body": "qa<eos>\n", "messages": [Q, A]}, ["data.text_column=body"], "q«a<eos>»"),
        ({"prompt": [Q], "reward_model": {"style": "rule", "ground_truth": "a"}}, [], QA),
        (
            {"extra_info": {"q": "q", "a": "a"}},
            ["data.prompt_column=extra_info.q", "data.answer_column=extra_info.a"],
            QA,
        ),
        ({"prompt": "q", "chosen": [Q, A], "rejected": [Q, A]}, ["data.answer_column=chosen"], QA),
        ({"messages": [Q, A], "chosen": [Q, A], "rejected": [Q, A]}, [], QA),
        (
            {"prompt": [say("system", "s"), Q], "chosen": [Q, A]},
            ["data.answer_column=chosen"],
            SYSTEM + QA,
        ),
        (PREFERENCE, ["data.answer_column=chosen"], QA),
        ({"prompt": [Q], "completion": A}, [], QA),
        ({"prompt": json.dumps([Q]), "completion": json.dumps(A)}, [], QA),
        ({"messages": [Q, A, Q], "response": "a"}, [], UNTRAINED + QA),
        ({"messages": [Q, A, Q], "response": ""}, [], QA + "<user>q<eos>\n"),
        ({"history": [Q, A | {"weight": 0}], "question": "q", "response": "a"}, [], UNTRAINED + QA),
        ({"messages": [Q, say("assistant", "a<eos>")] * 2}, [], QA + QA),
        ({"messages": [Q, say("assistant", ""), Q, A]}, [], UNTRAINED.replace(">a", ">") + QA),
        ({"question": "q", "completion": "a"}, [], QA),
        ({"question": "q", "label": False}, [], QA.replace("«a", "«false")),
        *(
            ({"question": "q", "answer": answer}, [], QA.replace("«a", "«" + json.dumps(value)))
            for value in ([{"role": "CEO", "name": "Al"}], [{"role": "user"}], [{"from": "x", "value": 1}])
            for answer in (value, json.dumps(value))
        ),
    ],
)
def test_layouts(sft, row, overrides, expected):
    assert sft.shown([row], *overrides) == [expected]


def test_tool_calls_give_the_same_ids_however_they_are_written(qwen):
    messages = tool_turns({"city": "SF"})
    expected = qwen.tokenizer.apply_chat_template(messages, tools=TOOLS, return_dict=False)
    old_call = {"role": "assistant", "function_call": {"name": "look", "arguments": '{"city":"SF"}'}}
    old = [*messages[:2], old_call, say("function", "sun", name="look"), A]
    rows = [
        {"messages": messages, "tools": TOOLS},
        {"messages": tool_turns('{"city": "SF"}'), "tools": json.dumps(TOOLS)},
        {"messages": old, "functions": [FUNCTION]},
    ]
    samples = qwen.samples(rows) + qwen.samples([SHAREGPT_TOOLS])
    assert [sample["token_ids"] for sample in samples] == [expected] * 4
    for sample in samples:
        first = '<tool_call>\n{"name": "look", "arguments": {"city": "SF"}}\n</tool_call><|im_end|>'
        assert qwen.trained(sample) == [first, "a<|im_end|>"]


def as_cell(value):
    return value if isinstance(value, str) else json.dumps(value)


@pytest.mark.parametrize(
    "rows",
    [
        [{"question": "q", "answer": number} for number in (42, -1, 10**15)],
        [{"question": "q", "answer": number} for number in (0.1, 2.0, 1e-05)],
        [{"messages": tool_turns({"city": "SF"}), "tools": TOOLS}, {"messages": [Q, A], "tools": []}],
        [{"instruction": "q", "output": "a", "history": history} for history in ([["b", "c"]], [])],
        [SHAREGPT_TOOLS],
    ],
)
def test_every_container_gives_the_same_tokens(qwen, rows):
    expected = qwen.samples(rows)
    assert len(expected) == len(rows)
    with (qwen.folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(map(as_cell, row.values()) for row in rows)])
    pq.write_table(pa.Table.from_pylist(rows), qwen.folder / "rows.parquet")
    for name in ("rows.csv", "rows.parquet"):
        assert qwen.samples(None, f"data.path={name}") == expected


@pytest.mark.parametrize("column", ["answer", "text"])
def test_a_missing_answer_is_dropped_in_every_container(sft, column):
    asked = {"question": "q"} if column == "answer" else {"id": "1"}
    rows = [asked | {column: None}, asked | {column: "a"}, asked]
    (sft.folder / "rows.csv").write_text(f"{next(iter(asked))},{column}\nq,\nq,a\nq\n")
    pq.write_table(pa.Table.from_pylist(rows), sft.folder / "rows.parquet")
    for name in ("train.jsonl", "rows.csv", "rows.parquet"):
        result = sft.run(rows, f"data.path={name}", "--json")
        assert [sample["row"] for sample in printed_rows(result)] == [1]
        assert "2 dropped" in result.stderr


@pytest.mark.parametrize(
    ("row", "overrides", "unused"),
    [
        ({"question": "q", "Context": "c", "answer": "a", "prompt_id": "7"}, [], "'Context'"),
        ({"question": "q", "choices": ["x", "y"], "answer": 1, "num_choices": 2}, [], "'choices'"),
        ({"instruction": "i", "input": "q", "context": "c", "output": "a"}, [], "'context'"),
        ({"instruction": "i", "question": "q", "answer": "a"}, [], "'instruction'"),
        ({"system_message": "s", "question": "q", "response": "a"}, [], "'system_message'"),
        ({"instruction": "i", "text": "t", "summary": "s"}, [], "'instruction', 'summary'"),
        ({"instruction": "i", "input": "q", "output": "a"}, ["data.prompt_column=instruction"], "'input'"),
        ({"instruction": "i", "input": "q", "output": "a", "text": "# i q # a", "source": "web"}, [], None),
        ({"question": "q", "context": " ", "answer": "a", "system": "s"}, [], None),
        ({"question": "q", "hint": "h", "answer": "a"}, ["data.prompt_template='{question} {hint}'"], None),
        ({"messages": [Q, A], "prompt": "q"}, [], None),
    ],
)
def test_content_that_is_left_out_is_a_warning(sft, row, overrides, unused):
    for flags in ([], ["--json"]):
        result = sft.run([row], *overrides, *flags)
        assert result.returncode == 0, result.stderr
        if unused:
            assert f"leaves out {unused}; " in result.stderr
            assert "data.prompt_template" in result.stderr
        else:
            assert "warning" not in result.stderr


def test_a_later_row_can_show_that_a_column_is_left_out(sft):
    rows = [{"question": "q", "context": context, "answer": "a"} for context in ("", "c")]
    expected = "the prompt in 'question' and the answer in 'answer', which leaves out 'context'"
    assert expected in sft.run(rows).stderr


@pytest.mark.parametrize("key", ["reasoning", "thinking"])
def test_a_loss_is_found_though_the_text_has_the_same_words(hone, tmp_path, key):
    template = TEMPLATE.replace("in messages", "in messages if m.role != 'tool'")
    messages = [say("user", "look at the sun"), *tool_turns({})[2:4], A]
    rows = [{"messages": [*messages[:-1], last], "tools": TOOLS} for last in (A, A | {key: "look"})]
    errors = Sft(hone, tmp_path, template, eos="<eos>").run(rows).stderr
    for loss in ("tool calls", "the list of tools", "tools' results", "the last reply's reasoning"):
        assert f"leaves out {loss}" in errors


def test_an_answer_repeats_its_prompt_only_if_it_is_a_whole_conversation(sft):
    other = say("user", "z")
    assert sft.shown([{"prompt": [other], "completion": [A, other, A]}]) == [QA.replace("q", "z") * 2]
    assert sft.shown([{"prompt": "z", "answer": [Q, A, other, A]}]) == [QA + QA.replace("q", "z")]


@pytest.mark.parametrize(
    "text",
    ['[{"role": "admin", "name": "x"}]', '[{"role": "user", "content": }]', str([Q]), json.dumps([Q, A])],
)
def test_an_rl_prompt_that_only_looks_like_messages_is_text(sft, text):
    assert sft.shown([{"prompt": text, "answer": "a"}], *RL) == [f"<user>{text}<eos>\n<assistant>"]


def test_an_rl_prompt_keeps_calls_in_a_form_of_its_own(sft):
    row = {"prompt": [Q, {"role": "assistant", "tool_calls": [{"tool": "z"}]}, Q], "answer": "a"}
    (sft.folder / "own.jinja").write_text("{{ messages[1].tool_calls[0].tool }}")
    assert sft.shown([row], *RL, "tokenizer.chat_template=own.jinja") == ["z"]


def test_rl_prompts_take_the_same_layouts(qwen):
    messages = tool_turns({"city": "SF"})[:-1]
    expected = qwen.tokenizer.apply_chat_template(
        messages, tools=TOOLS, add_generation_prompt=True, return_dict=False
    )
    for row in [
        {"messages": json.dumps(tool_turns('{"city":"SF"}')[:-1]), "tools": json.dumps(TOOLS), "answer": "a"},
        SHAREGPT_TOOLS | {"conversations": SHAREGPT_TOOLS["conversations"][:-1], "answer": "a"},
        {"prompt": messages, "tools": TOOLS, "reward_model": {"style": "rule", "ground_truth": "a"}},
    ]:
        assert [sample["token_ids"] for sample in qwen.samples([row], *RL)] == [expected]
        assert "--- answer: a\n" in qwen.run([row], *RL).stdout


def test_an_rl_task_keeps_its_own_columns_and_roles(sft):
    row = {"prompt": [say("Critic", "q")], "answer": "a", "tools": ["saw"], "system": "metric"}
    assert sft.shown([row], *RL) == ["<critic>q<eos>\n<assistant>"]


@pytest.mark.parametrize(
    ("row", "phrases"),
    [
        ({"messages": [Q]}, ["no message is the assistant's"]),
        ({"messages": []}, ["empty"]),
        ({"messages": [Q, say("narrator", "a")]}, ["message 2", "'narrator'"]),
        ({"messages": [Q, say("assistant", None)]}, ["message 2", "`content`"]),
        ({"messages": [say("user", [{"type": "image"}]), A]}, ["message 1", "not text"]),
        ({"messages": [Q, A | {"weight": 0.5}]}, ["message 2", "0 or 1"]),
        ({"messages": tool_turns('{"city": ')}, ["message 3", "'look'", "not valid JSON"]),
        ({"messages": [Q, A | {"tool_calls": [7]}]}, ["message 2", "must look like"]),
        ({"messages": [Q, A], "tools": "saw"}, ["'tools'", "rename or remove"]),
        ({"messages": [Q, A], "label": False}, ["KTO"]),
        ({"messages": [Q, A], "enable_thinking": "maybe"}, ["true or false"]),
        ({"messages": [Q, A], "chat_template_kwargs": [1]}, ["JSON object"]),
        ({"messages": str([Q, A])}, ["json.dumps"]),
        ({"messages": "[" * 100}, ["limit of 64"]),
        ({"text": "t"}, ["'messages'", "has 'text'"]),
    ],
)
def test_a_bad_row_is_refused_before_any_is_printed(sft, row, phrases):
    result = sft.run([{"messages": [Q, A]}, row], "--json")
    assert_refused(result, "train.jsonl:2", *phrases)
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("row", "overrides", "phrases"),
    [
        ({"prompt": "q", "chosen": "a", "rejected": "b"}, [], ["preference", "data.answer_column: chosen"]),
        ({"x": "q", "y": "a"}, [], ["no known layout", "has 'x', 'y'", "data.prompt_column"]),
        ({"question": "q", "y": "a"}, [], ["no answer column", "data.answer_column"]),
        ({"question": "q", "answer": "a"}, ["data.answer_column=y"], ["'y'", "missing or null"]),
        ({"text": "t"}, ["data.text_column=y"], ["'y'", "missing or null"]),
        (PREFERENCE, [], ["preference", "data.answer_column: chosen"]),
        ({"prompt": "q", "completion": "a", "label": "False"}, [], ["KTO"]),
        ({"prompt": str([{"content": "q", "role": "user"}]), "response": "a"}, [], ["json.dumps"]),
        ({"prompt": "q", "response": str([A])}, [], ["json.dumps"]),
        ({"prompt": "q", "response": "a", "history": str([Q, A])}, [], ["json.dumps"]),
        ({"messages": str([json.dumps(Q), json.dumps(A)])}, [], ["json.dumps"]),
        ({"question": "q", "answer": "a", "history": "long"}, [], ["'history'", "pairs", "rename or remove"]),
        ({"question": "q", "answer": "a"}, ["data.prompt_template=Solve."], ["uses no column"]),
        ({"messages": [Q, A], "y": "a"}, ["data.answer_column=y"], ["data.answer_column has no place"]),
        ({"text": "t"}, ["data.system_prompt=s"], ["data.system_prompt does nothing"]),
    ],
)
def test_columns_that_make_no_example(sft, row, overrides, phrases):
    assert_refused(sft.run([row], *overrides), "train.jsonl:1", *phrases)


def test_a_shape_that_the_template_refuses_is_found_at_the_start(hone, tmp_path):
    gemma = Sft(hone, tmp_path, trl_template("gemma3"))
    result = gemma.run([{"messages": [Q, A]}] * 3000 + [{"messages": [Q, Q, A]}], "--json")
    assert_refused(result, "train.jsonl:3001", "must alternate")
    assert result.stdout == ""


def test_plain_rows_end_in_one_eos_which_is_trained_though_it_pads_too(sft):
    assert sft.tokenizer.pad_token_id == sft.tokenizer.eos_token_id
    rows = [{"prompt": "1+1=", "completion": text} for text in ("2", 2, "2<eos>", "2<eos><eos>\n", "two")]
    assert sft.shown(rows) == ["1+1=«2<eos>»"] * 4 + ["1+1=«two<eos>»"]


def test_a_model_with_no_chat_template(hone, tmp_path):
    base = Sft(hone, tmp_path, None, eos="<eos>", stops=["<end>"])
    assert base.shown([{"question": "q", "answer": text} for text in ("a", "a<end>")]) == [
        "q«a<eos>»",
        "q«a<end>»",
    ]
    assert_refused(base.run([{"messages": [Q, A]}]), "needs a chat template")

    backend = base.tokenizer.backend_tokenizer
    added = [(token, backend.token_to_id(token)) for token in ("<bos>", "<eos>")]
    backend.post_processor = processors.TemplateProcessing("<bos> $A <eos>", special_tokens=added)
    backend.save(str(tmp_path / "model" / "tokenizer.json"))
    assert base.shown([{"text": "t"}, {"text": "<bos>t<eos>"}]) == ["<bos>«t<eos>»"] * 2


def test_rows_with_nothing_to_train_are_dropped_and_counted(sft):
    long = {"question": "x" * 200, "answer": "a"}
    rows = [long, {"question": "q", "answer": "y" * 200}, {"question": "q", "answer": " "}, *[long] * 7]
    result = sft.run(rows, "model.seq_len=64", "--json")
    [cut] = printed_rows(result)
    assert (cut["row"], cut["token_ids"]) == (1, sft.samples(rows)[1]["token_ids"][:64])
    for phrase in ("train.jsonl:1: nothing is trained", "train.jsonl:3", "1 cut", "9 dropped"):
        assert phrase in result.stderr
    assert_refused(sft.run([long] * 8, "model.seq_len=64"), "no row of data.path", "model.seq_len 64")
    assert_refused(sft.run([{"messages": [Q, A | {"weight": 0}]}]), "no row of data.path", "weight")
    assert_refused(sft.run([{"messages": [Q, say("assistant", " ")]}]), "no row of data.path", "empty")


def test_a_huge_row_is_cut_without_tokenizing_all_of_it(sft):
    text = "é word.\n\n" * 1_200_000
    start = time.monotonic()
    [sample] = sft.samples([{"question": "q", "answer": text}], "model.seq_len=4096")
    assert time.monotonic() - start < 5
    expected = sft.tokenizer.apply_chat_template([Q, say("assistant", text[:20_000])], return_dict=False)
    assert sample["token_ids"] == expected[:4096]


def test_the_preview_marks_trained_tokens_and_shows_control_characters_as_text(sft, bin_dir):
    plain = sft.run([{"question": "q", "answer": "\x1b[2J"}]).stdout
    assert "the prompt in 'question' and the answer in 'answer'" in plain
    assert "<assistant>⟦\\x1b[2J<eos>⟧" in plain
    assert "\x1b" not in plain
    terminal, child = pty.openpty()
    with open(terminal, "rb", buffering=0) as screen, open(child, "wb") as output:
        environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        subprocess.run([bin_dir / "hone", "data", sft.spec], stdout=output, env=environment, check=True)
        assert "\x1b[32m⟦\\x1b[2J<eos>⟧\x1b[0m" in screen.read(4096).decode()
