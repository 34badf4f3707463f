"""Loss masks from real templates. transformers gives the ids, and TRL's tagged variants the masks."""

import copy
import itertools
import json
import random
import re

import pytest
from jinja2 import TemplateError
from support.examples import GLM_STOPS, STOCK, TRL_TEMPLATES, Sft, trl_template
from support.specs import assert_refused
from transformers import PreTrainedTokenizerFast

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "<é> 'x'"},
        "days": {"type": "integer", "description": "d"},
    },
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": "look", "description": "Looks.", "parameters": PARAMETERS}}
]
ARGUMENTS = {"n": 2, "on": True, "tiny": 1e-05, "list": ["a", 1.5, None], "map": {"k": "é"}}
# s: system, u: user, a: assistant, r: with reasoning, i: with it inline, c and d: one call and two,
# e: a call after some text, t: a tool's result.
SHAPES = ["ua", "sua", "uaua", "suauaua", "ur", "urur", "ui", "uiui", "uau", "uua", "uaa", "aua"]
SHAPES += ["uc", "ucta", "suctaua", "udtta", "uctcta", "ueta", "uctr", "uct"]


def conversation(shape, decorate=lambda text: text):
    """Each text is a word of its own: `say3` if the assistant writes it, and `ask3` if not."""
    numbers = itertools.count()
    messages, ids = [], []
    for kind in shape:
        if kind in "sut":
            role = {"s": "system", "u": "user", "t": "tool"}[kind]
            messages.append({"role": role, "content": decorate(f"ask{next(numbers)}")})
            if kind == "t":
                messages[-1] |= {"tool_call_id": ids.pop(0), "name": "look"}
            continue
        message = {"role": "assistant", "content": "" if kind in "cd" else decorate(f"say{next(numbers)}")}
        if kind == "r":
            message["reasoning_content"] = f"say{next(numbers)}"
        if kind == "i":
            message["content"] = f"<think>\nsay{next(numbers)}\n</think>\n\n{message['content']}"
        if kind in "cde":
            ids = [f"id{next(numbers):07}" for _ in range(2 if kind == "d" else 1)]
            functions = [
                {"name": "look", "arguments": {"city": f"say{next(numbers)}", **ARGUMENTS}} for _ in ids
            ]
            message["tool_calls"] = [
                {"id": name, "type": "function", "function": function}
                for name, function in zip(ids, functions, strict=True)
            ]
        messages.append(message)
    return {"messages": messages, **({"tools": TOOLS} if "t" in shape or "c" in shape else {})}


def with_text_arguments(messages):
    messages = copy.deepcopy(messages)
    for call in (call for message in messages for call in message.get("tool_calls", [])):
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return messages


def apply(tokenizer, row, **options):
    """None if the template refuses the row. DeepSeek's take a call's arguments only as text."""
    options |= {"tools": row.get("tools"), **row.get("chat_template_kwargs", {})}
    for messages in (row["messages"], with_text_arguments(row["messages"])):
        try:
            return tokenizer.apply_chat_template(messages, return_dict=True, **options)
        except TypeError:
            continue
        except TemplateError:
            return None
    return None


def model_for(hone, folder, name, **options):
    stops = GLM_STOPS if name.startswith("glm") else ()
    return Sft(hone, folder, trl_template(name), stops=stops, **options)


def compare_with_transformers(sft, rows):
    expected = [(row, apply(sft.tokenizer, row)) for row in rows]
    expected = [(row, result["input_ids"]) for row, result in expected if result]
    samples = sft.samples([row for row, _ in expected])
    assert len(samples) == len(expected) > 4
    for (row, ids), sample in zip(expected, samples, strict=True):
        assert sft.tokenizer.decode(sample["token_ids"]) == sft.tokenizer.decode(ids)
        assert sample["token_ids"] == ids
        for trained, text in sft.runs(ids, sample["loss_mask"]):
            assert not re.search(r"ask\d" if trained else r"say\d", text), sft.shown([row])
        yield row, sample


@pytest.mark.parametrize("name", STOCK)
def test_stock_templates(hone, tmp_path, name):
    sft = model_for(hone, tmp_path, name)
    settings = [{}, {"enable_thinking": False}, {"enable_thinking": True, "thinking": True}]
    rows = [conversation(shape) | {"chat_template_kwargs": kwargs} for shape in SHAPES for kwargs in settings]
    tagged = f"{name}_training"
    tagged = trl_template(tagged) if (TRL_TEMPLATES / f"{tagged}.jinja").exists() else None
    for row, sample in compare_with_transformers(sft, rows):
        roles = [message["role"] for message in row["messages"]]
        oracle = tagged and apply(sft.tokenizer, row, chat_template=tagged, return_assistant_tokens_mask=True)
        if not oracle or oracle["input_ids"] != sample["token_ids"] or roles[-2:] == ["assistant"] * 2:
            continue
        runs = sft.runs(oracle["input_ids"], oracle["assistant_masks"])
        # TRL also trains the space after a turn, and the EOS that Phi puts after the last.
        expected = [text.removesuffix("<|endoftext|>").rstrip() for trained, text in runs if trained]
        for ours, theirs in zip(sft.trained(sample), expected, strict=True):
            # With thinking off, TRL leaves a row's reasoning untrained. It trains GLM's lone tag.
            if re.match(r"(<think>\n)?say\d+\n</think>", ours) and "</think>" not in theirs:
                assert ours.split("</think>\n\n")[1] == theirs
            else:
                lone_tag = "</think>" if name.startswith("glm") else ""
                assert ours.removeprefix(lone_tag) == theirs.removeprefix(lone_tag)


@pytest.mark.parametrize("name", ["llama3_1", "qwen3", "phi4_mini", "gemma4_v10", "deepseekv3_v5", "glm4moe"])
@pytest.mark.parametrize("special", [True, False], ids=["special tokens", "bytes"])
def test_texts_that_quote_the_template(hone, tmp_path, name, special):
    """Each text holds a slice of a whole rendered chat, which its own word opens and closes."""
    sft = model_for(hone, tmp_path, name, special=special)
    quoted = sft.tokenizer.decode(apply(sft.tokenizer, conversation("uaua"))["input_ids"])
    quoted = re.sub(r"(say|ask)\d|</?think>", "x", quoted)
    generator = random.Random(0)

    def decorate(word):
        begin, end = sorted(generator.choices(range(len(quoted)), k=2))
        space = generator.choice(["", " ", "\n"])
        return f"{space}{word}{generator.choice([quoted, quoted[begin:end]])}{word}{space}"

    rows = [conversation(shape, decorate) for shape in ["uaua", "sua", "urur", "uctaua", "udtta"] * 4]
    for row, sample in compare_with_transformers(sft, rows):
        replies = [
            message["content"].strip() for message in row["messages"] if message["role"] == "assistant"
        ]
        trained = sft.trained(sample)
        assert len(trained) == len(replies)
        assert all(reply in text for reply, text in zip(replies, trained, strict=True))


def chat(*texts, **last):
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    messages[-1] |= last
    return {"messages": messages}


@pytest.mark.parametrize(
    ("name", "row", "expected"),
    [
        ("qwen3", chat("2+2?", "4", reasoning_content="add"), ["<think>\nadd\n</think>\n\n4<|im_end|>"]),
        ("qwen3", chat("2+2?", "4", reasoning="add"), ["<think>\nadd\n</think>\n\n4<|im_end|>"]),
        (
            "qwen3",
            chat("q", "<think>A</think>B", "q", "<think>C</think>D"),
            ["B<|im_end|>", "<think>\nC\n</think>\n\nD<|im_end|>"],
        ),
        ("qwen3", chat("q", "a"), ["<think>\n\n</think>\n\na<|im_end|>"]),
        ("qwen3", chat("q", "a") | {"enable_thinking": False}, ["a<|im_end|>"]),
        ("qwen3_training", chat("q", "a") | {"enable_thinking": "False"}, ["a<|im_end|>"]),
        (
            "qwen3_5_think",
            chat("q", "2+2 equals 4.\n</think>\n\nThe answer is 4."),
            ["2+2 equals 4.\n</think>\n\nThe answer is 4.<|im_end|>"],
        ),
        ("phi3", chat("same", "same", "same", "same"), ["same<|end|>"] * 2),
        ("gemma3", chat("q", " a \n", "q", ""), ["a<end_of_turn>"]),
        ("glm4moe", chat("q", "a", "q", "b"), ["\n<think></think>\na<|user|>", "\n<think></think>\nb"]),
    ],
)
def test_what_is_trained(hone, tmp_path, name, row, expected):
    sft = model_for(hone, tmp_path, name)
    [sample] = sft.samples([row])
    assert sft.trained(sample) == expected
    if "reasoning" not in row["messages"][-1]:
        switch = {"enable_thinking": False} if "enable_thinking" in row else {}
        assert sample["token_ids"] == apply(sft.tokenizer, row, **switch)["input_ids"]


def test_the_thinking_setting_wins_over_the_row(hone, tmp_path):
    sft = model_for(hone, tmp_path, "qwen3")
    rows = [chat("q", "a") | {"enable_thinking": value} for value in (True, False)]
    thinking, direct = sft.shown(rows)
    assert thinking != direct
    assert sft.shown(rows, "model.thinking=true") == [thinking] * 2
    assert sft.shown(rows, "model.thinking=false") == [direct] * 2


@pytest.mark.parametrize(
    ("turn", "opening", "expected"),
    [
        ("{{ m.role | upper }}: {{ m.content }}\n\n", "ASSISTANT: ", "USER: q\n\nASSISTANT: «a»\n\n" * 2),
        ("{{ m.content }}<eos>", "", "q<eos>«a<eos>»" * 2),
        (
            "{{ '[INST] ' + m.content + ' [/INST]' if m.role == 'user' else ' ' + m.content + ' <eos>' }}",
            "",
            "[INST] q [/INST] «a <eos>»" * 2,
        ),
        (
            "<{{ m.role }}>{{ m.content }}{{ '<eos>' if loop.last and m.role != 'user' }}",
            "<assistant>",
            "<user>q<assistant>«a»<user>q<assistant>«a<eos>»",
        ),
    ],
)
def test_homemade_templates(hone, tmp_path, turn, opening, expected):
    template = f"{{% for m in messages %}}{turn}{{% endfor %}}{{{{ '{opening}' if add_generation_prompt }}}}"
    assert Sft(hone, tmp_path, template, eos="<eos>").shown([chat("q", "a", "q", "a")]) == [expected]


def test_a_template_with_no_marks_is_refused(hone, tmp_path):
    sft = Sft(hone, tmp_path, "{% for m in messages %}{{ m.content }} {% endfor %}")
    assert_refused(sft.run([chat("q", "a")]), "marks where a reply starts", "tokenizer.chat_template")


@pytest.mark.parametrize(
    ("name", "shape", "warning"),
    [
        ("phi3", "ucta", "leaves out tool calls"),
        ("phi3", "ucta", "leaves out the list of tools"),
        ("llama3", "ur", "leaves out the last reply's reasoning"),
        ("deepseekv3", "ui", "leaves out the last reply's reasoning"),
        ("qwen3_8", "ui", "adds a think block"),
        ("glm4moe", "ua", "cannot teach stopping"),
        ("qwen3", "suctaui", None),
    ],
)
def test_what_a_template_loses_is_a_warning(hone, tmp_path, name, shape, warning):
    result = model_for(hone, tmp_path, name).run([conversation("ua"), conversation(shape)])
    assert result.returncode == 0
    assert warning in result.stderr if warning else "warning" not in result.stderr


@pytest.mark.parametrize("name", ["qwen3", "gemma4_v10"])
def test_hundreds_of_turns(hone, tmp_path, name):
    sft = model_for(hone, tmp_path, name)
    [sample] = sft.samples([conversation("ua" * 400)], "model.seq_len=32768")
    assert [re.findall(r"\w+\d", text) for text in sft.trained(sample)] == [
        [f"say{i}"] for i in range(1, 800, 2)
    ]


def test_a_real_tokenizer(hone, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    sft = Sft(hone, tmp_path, None)
    try:
        sft.tokenizer = PreTrainedTokenizerFast.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    pieces = [*"aZ7 \n\t.,'é中😀", "  ", "the", "<|im_end|>", "<|im_start|>assistant\n"]
    generator = random.Random(0)
    # A reply that ends in an EOS loses it, so each text ends in a word.
    rows = [
        chat(*("x" + "".join(generator.choices(pieces, k=12)) + "x" for _ in range(4))) for _ in range(50)
    ]
    for row, sample in zip(rows, sft.samples(rows, f"model.name={name}", "model.seq_len=512"), strict=True):
        assert sample["token_ids"] == apply(sft.tokenizer, row)["input_ids"]
        assert sft.trained(sample) == [message["content"] + "<|im_end|>" for message in row["messages"][1::2]]
