"""The tokens between turns must be what transformers renders after the reply, for real templates."""

import itertools
import json
import re
import subprocess

import pytest
from jinja2 import TemplateError
from support.examples import GLM_STOPS, STOCK, save_chat_model, trl_template

# What the families' models end a turn with.
ENDINGS = ["<|im_end|>", "<|eot_id|>", "<|end|>", "<|call|>", "<end_of_turn>", "<turn|>", "<|tool_response>"]
ENDINGS += ["<\uff5cend▁of▁sentence\uff5c>", "<|endoftext|>"]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "d"}}}
TOOLS = [{"type": "function", "function": {"name": "look", "description": "L", "parameters": PARAMETERS}}]
# The history, then the new messages. s: system, u: user, a: assistant, r: with reasoning, c and d: one call
# and two, t: a tool's result.
SHAPES = ["ua u", "sua u", "urur u", "uauaua u", "uc t", "suc t", "ud tt", "uctc t", "uctr u", "uc tu"]


def messages_of(shape):
    numbers = itertools.count()
    messages, ids = [], []
    for kind in shape.replace(" ", ""):
        if kind in "sut":
            role = {"s": "system", "u": "user", "t": "tool"}[kind]
            messages.append({"role": role, "content": f"ask{next(numbers)}"})
            if kind == "t":
                messages[-1] |= {"tool_call_id": ids.pop(0), "name": "look"}
        elif kind in "ar":
            thought = "<think>\nhm\n</think>\n\n" if kind == "r" else ""
            messages.append({"role": "assistant", "content": f"{thought}say{next(numbers)}"})
        else:
            ids = [f"id{next(numbers):07}" for _ in range(2 if kind == "d" else 1)]
            function = {"name": "look", "arguments": {"city": "say99"}}
            calls = [{"id": name, "type": "function", "function": function} for name in ids]
            messages.append({"role": "assistant", "content": "", "tool_calls": calls})
    return messages[: shape.index(" ")], messages[shape.index(" ") :]


class Model:
    def __init__(self, bin_dir, folder, template, stops=()):
        self.tokenizer = save_chat_model(folder, template, stops=stops)
        self.command = [bin_dir / "turns_probe", folder, *(str(self.id(stop)) for stop in stops)]

    def id(self, token):
        return self.tokenizer.convert_tokens_to_ids(token)

    def ask(self, *cases):
        lines = "".join(json.dumps(case) + "\n" for case in cases)
        result = subprocess.run(self.command, input=lines, capture_output=True, text=True, check=True)
        return [json.loads(line) for line in result.stdout.splitlines()]

    def bridge(self, history, new, last, truncated=False):
        [answer] = self.ask({"history": history, "new": new, "last": self.id(last), "truncated": truncated})
        return answer and (answer.get("error") or self.tokenizer.decode(answer["token_ids"]))

    def render(self, messages, tools, variables):
        """None if the template refuses them. DeepSeek's take a call's arguments only as text."""
        quoted = json.dumps(messages).replace('{"city": "say99"}', r'"{\"city\": \"say99\"}"')
        for form in (messages, json.loads(quoted)):
            try:
                return self.tokenizer.apply_chat_template(
                    form, tools=tools, add_generation_prompt=True, tokenize=False, **variables
                )
            except TypeError:
                continue
            except TemplateError:
                return None
        return None


def cases_for(model, endings):
    """Each with the text that must follow, wherever transformers shows the reply and all that is new."""
    for shape, variables in itertools.product(SHAPES, [{}, {"enable_thinking": False}]):
        history, new = messages_of(shape)
        tools = TOOLS if "t" in shape else None
        text = model.render(history + new, tools, variables)
        words = re.findall(r"say\d+", json.dumps(history[-1]))[-1]
        if text is None or not all(word in text for word in [words, *(m["content"] for m in new)]):
            continue
        after = text.rpartition(words)[2]
        ending = re.search("|".join(map(re.escape, endings)), after.partition(new[0]["content"])[0])
        if ending is None:
            continue
        case = {"history": history, "new": new, "tools": tools, "variables": variables, "truncated": False}
        whole = after[ending.start() :] if "tool_calls" in history[-1] else after
        yield case | {"last": model.id(ending.group())}, after[ending.end() :]
        yield case | {"last": model.id(ending.group()), "truncated": True}, whole
        yield case | {"last": model.id("<bos>")}, whole


@pytest.mark.parametrize("name", [*STOCK, "gptoss", "smollm2", "mistral_v3"])
def test_stock_templates(bin_dir, tmp_path, name):
    template = trl_template(name)
    endings = GLM_STOPS if name.startswith("glm") else [tag for tag in ENDINGS if tag in template]
    endings = endings or ["<|endoftext|>"]
    model = Model(bin_dir, tmp_path, template, endings)
    cases, texts = zip(*cases_for(model, [*endings, "<|endoftext|>"]), strict=True)
    assert len(cases) >= 18
    for case, text, answer in zip(cases, texts, model.ask(*cases), strict=True):
        assert answer and "error" not in answer, (case, answer)
        assert model.tokenizer.decode(answer["token_ids"]) == text, case
        assert answer["token_ids"] == model.tokenizer.encode(text, add_special_tokens=False)
        content = model.tokenizer.decode(list(itertools.compress(answer["token_ids"], answer["is_content"])))
        assert content == "".join(message["content"] for message in case["new"]), case

    first = {"history": messages_of("su ")[0], "tools": TOOLS, "variables": {"enable_thinking": False}}
    if text := model.render(*first.values()):
        assert model.tokenizer.decode(model.ask(first)[0]["token_ids"]) == text


def test_the_bridge_does_not_depend_on_how_the_reply_was_spelled(bin_dir, tmp_path):
    """`w`, `o` and `wo` decode alike, so encoding the reply again would not give the sampled ids."""
    model = Model(bin_dir, tmp_path, trl_template("qwen3"), ["<|im_end|>"])
    ask = {"role": "user", "content": "Hi"}
    sampled = [model.id(token) for token in ["w", "o", "."]]
    reply = {"role": "assistant", "content": model.tokenizer.decode(sampled)}
    assert model.tokenizer.encode(reply["content"]) != sampled
    opened, bridge = model.ask(
        {"history": [ask]}, {"history": [ask, reply], "new": [ask], "last": sampled[-1], "truncated": True}
    )
    ids = opened["token_ids"] + sampled + bridge["token_ids"]
    assert model.tokenizer.decode(ids) == model.render([ask, reply, ask], None, {})
    assert bridge["token_ids"][0] == model.id("<|im_end|>")


def test_a_result_needs_no_call_and_may_follow_more_calls_than_the_template_takes(bin_dir, tmp_path):
    history, new = messages_of("uc t")
    model = Model(bin_dir, tmp_path / "a", trl_template("gptoss"))
    expected = model.bridge(history, new, "<|call|>")
    assert "functions.look" in expected
    assert model.bridge(messages_of("ua ")[0], new, "<|call|>") == expected

    model = Model(bin_dir, tmp_path / "b", trl_template("llama3_1"))
    assert re.findall(r"ask\d", model.bridge(*messages_of("ud tt"), "<|eot_id|>")) == ["ask3", "ask4"]


def test_templates_that_number_turns_reorder_them_or_leave_one_out(bin_dir, tmp_path):
    def model(loop, body="{{ m.content | trim }}<end>"):
        return Model(bin_dir, tmp_path, "{% for m in " + loop + " %}" + body + "{% endfor %}")

    history, new = messages_of("uaua u")
    assert (
        model("messages", "{{ loop.index }}:{{ m.content }}<end>").bridge(history, new, "<end>")
        == "5:ask4<end>"
    )
    assert model("messages | reverse").bridge(history, new, "<end>") is None
    assert "leaves out" in model("messages if m.role != 'tool'").bridge(*messages_of("uc t"), "<end>")
    quoting = [{"role": "user", "content": " 84601573920<end>84601573921 "}]
    assert model("messages").bridge(history, quoting, "<end>") == "84601573920<end>84601573921<end>"
    assert model("messages").bridge(history, [], "a", truncated=True) == "<end>"
