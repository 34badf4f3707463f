"""What transformers renders for an assistant's message must parse back to that message."""

import json
import random
import subprocess

import pytest
from support.examples import STOCK, save_chat_model, trl_template

PROPERTIES = {
    "text": {"type": "string"},
    "digits": {"type": "string"},
    "count": {"type": "integer"},
    "share": {"type": "number"},
    "on": {"type": "boolean"},
    "items": {"type": "array"},
    "table": {"type": "object"},
    "maybe": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "choice": {"enum": ["1", "2"]},
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "Does it.",
            "parameters": {"type": "object", "properties": PROPERTIES},
        },
    }
    for name in ("look", "web.search-2")
]
QUESTION = [{"role": "user", "content": "Go"}]
# These render no calls, or do so in a format that hone does not read.
UNREAD = ("phi", "gemma", "deepseek_r1_distill", "deepseekv3_v3", "llama3_1_v2", "qwen2_5_vl")
CALLERS = [
    name for name in STOCK if not name.startswith(UNREAD) and name not in ("llama3", "qwen2", "qwen2_base")
]
ENDINGS = ("<|im_end|>", "<|eot_id|>", "<\uff5cend▁of▁sentence\uff5c>")
PIECES = [
    "a",
    "7",
    " ",
    "\n",
    "é",
    "😀",
    '"',
    "'",
    "\\",
    "{",
    "}",
    "<",
    "True",
    "</tool_call>",
    "</parameter>x",
]


def call(name="look", **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def message(content="", reasoning=None, calls=None):
    parts = {"role": "assistant", "content": content, "reasoning_content": reasoning, "tool_calls": calls}
    return {key: value for key, value in parts.items() if value is not None}


def random_call(rng, pieces):
    text = "".join(rng.choices(pieces, k=rng.randrange(8)))
    values = {
        "text": text,
        "digits": rng.choice(["007", "12", "true", "null", "[1]"]),
        "count": rng.randrange(-5, 500),
        "share": rng.choice([0.25, 1e-05, -3.0]),
        "on": rng.random() < 0.5,
        "items": [1, text, None, True],
        "table": {"k": text, "n": {"m": False}},
        "maybe": rng.choice([None, 3]),
        "choice": "2",
    }
    chosen = rng.sample(sorted(values), rng.randrange(5))
    return call(rng.choice(["look", "web.search-2"]), **{key: values[key] for key in chosen})


@pytest.fixture(scope="module", params=[True, False], ids=["special tags", "plain tags"])
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replies")
    every_tag = "".join(map(trl_template, CALLERS)) + "<|python_tag|>"
    return folder, save_chat_model(folder, every_tag, special=request.param)


@pytest.fixture
def parse(bin_dir, model):
    folder, tokenizer = model

    def run(template, texts, prompt="", tools=TOOLS):
        replies = [{"ids": tokenizer.encode(text), "prompt": prompt, "tools": tools} for text in texts]
        job = json.dumps({"template": trl_template(template), "replies": replies})
        probe = subprocess.run(
            [bin_dir / "reply_probe", folder], input=job, capture_output=True, text=True, check=True
        )
        result = json.loads(probe.stdout)
        assert result["parses_tool_calls"] == (template in CALLERS)
        for reply in result["replies"]:
            whole = reply["whole"]
            parts = [whole.get("reasoning_content", ""), whole["content"], whole.get("tool_calls", [])]
            assert reply["streamed"] == parts
        return [reply["whole"] for reply in result["replies"]]

    return run


def sampled_text(tokenizer, template, reply):
    """The prompt, and what a model would have to sample after it. None if it could not."""
    options = {"chat_template": trl_template(template), "tools": TOOLS, "tokenize": False}
    options["enable_thinking"] = "reasoning_content" in reply
    reply = json.loads(json.dumps(reply))
    if template.startswith("deepseekv3"):
        for function in (item["function"] for item in reply.get("tool_calls", [])):
            function["arguments"] = json.dumps(function["arguments"])
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, **options)
    whole = tokenizer.apply_chat_template([*QUESTION, reply], **options).rstrip("\n")
    for ending in ENDINGS:
        whole = whole.removesuffix(ending)
    # A template that always opens a think block renders a reply without one differently.
    if not whole.startswith(prompt):
        prompt = prompt[: prompt.rindex("<think>")]
    assert whole.startswith(prompt)
    return prompt, whole[len(prompt) :]


@pytest.mark.parametrize("template", CALLERS)
def test_what_a_template_renders_parses_back(model, parse, template):
    rng = random.Random(template)
    llama = template.startswith("llama")
    # Another format's tag is a special token like any other, and gives no text.
    foreign = {tag for tag in model[1].get_added_vocab() if tag not in trl_template(template)}
    pieces = [piece for piece in PIECES if piece.removesuffix("x") not in foreign]
    replies = [message("Plain {words} <b>here</b>."), message(calls=[call()])]
    for _ in range(20):
        calls = [random_call(rng, pieces) for _ in range(1 if llama else rng.randrange(1, 4))]
        replies.append(message("" if llama else rng.choice(["", "One\nmoment."]), calls=calls))
    thoughtful = [message("Four.", "Add\nthem."), message("", "Look <it> up.", [call(count=1)])]
    if "Add" in sampled_text(model[1], template, thoughtful[0])[1]:
        replies += thoughtful
    by_prompt = {}
    for reply in replies:
        prompt, text = sampled_text(model[1], template, reply)
        by_prompt.setdefault(prompt, []).append((text, reply))
    for prompt, pairs in by_prompt.items():
        assert parse(template, [text for text, _ in pairs], prompt) == [reply for _, reply in pairs]


@pytest.mark.parametrize("template", ["qwen3", "qwen3_5_think", "glm4moe", "deepseekv3_v2", "llama3_2"])
def test_a_call_that_is_cut_short_stays_text(model, parse, template):
    text = sampled_text(model[1], template, message(calls=[call(text="é", count=2)]))[1]
    text = text.split("</think>")[-1].strip()
    cuts = [text[:size] for size in range(len(text))]
    assert parse(template, cuts) == [message(cut) for cut in cuts]


def test_malformed_calls_stay_text_beside_good_ones(parse):
    good = '<tool_call>\n{"name": "look", "arguments": "{\\"count\\": 1}"}\n</tool_call>'
    bodies = ["{name: look}", '{"arguments": {}}', '{"name": "look", "arguments": [1]}', "[" * 500]
    bad = [f"<tool_call>{body}</tool_call>" for body in bodies]
    assert parse("qwen2_5", [f"{text}\n{good}\n" for text in bad]) == [
        message(text, calls=[call(count=1)]) for text in bad
    ]


def test_think_blocks(parse):
    opened = "<|im_start|>assistant\n<think>\n"
    assert parse("qwen3_5_think", ["2+2 equals 4.\n</think>\n\nThe answer is 4.", "Still going"], opened) == [
        message("The answer is 4.", "2+2 equals 4."),
        message("", "Still going"),
    ]
    inside = '<tool_call>{"name": "look"}</tool_call>'
    texts = [f"<think>{inside}</think>  x", "<think>\n\n</think>\n\nx", "\n x <think>y</think> "]
    assert parse("qwen3", texts) == [message("  x", inside), message("x"), message(texts[2])]


def test_no_call_or_reasoning_is_sought_where_there_can_be_none(model, parse):
    def as_text(text):
        return message(model[1].decode(model[1].encode(text), skip_special_tokens=True))

    text = '<tool_call>{"name": "look"}</tool_call>'
    assert parse("qwen3", [text], tools=None) == [as_text(text)]
    assert parse("gemma4", [text]) == [as_text(text)]
    assert parse("qwen2_5", ["<think>a</think>b"]) == [as_text("<think>a</think>b")]
    answers = ['{"name": "Bob", "parameters": {}}', 'Try {"name": "look", "parameters": {}}']
    assert parse("llama3_2", answers) == [message(answer) for answer in answers]


def test_llama_may_mark_its_calls(model, parse):
    mark = "<|python_tag|>" if "<|python_tag|>" in model[1].get_vocab() else ""
    text = mark + '{"name": "look", "parameters": {}}; {"name": "look", "parameters": {"on": true}}'
    assert parse("llama3_1", [text]) == [message(calls=[call(), call(on=True)])]
