"""Chats through the official client, with a model that recites replies in Qwen3's format."""

import copy
import json
import random

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from support.serving import save_scripted_model, serving

ANSWER = "It is 22° in Zürich 😀 and 东京 <b>too</b>."
BROKEN = 'Well: <tool_call>\n{"name": oops}\n</tool_call> Sorry.'
SCRIPTS = {
    # The first call's tags are special tokens, and the second's are spelled out.
    "@": [
        "<think>",
        "\nAsk the sky, é.\n",
        "</think>",
        "\n\nOne moment.\n",
        "<tool_call>",
        '\n{"name": "weather", "arguments": {"city": "Zürich", "days": 2}}\n',
        "</tool_call>",
        '\n<tool_call>\n{"name": "weather", "arguments": {"city": "东京"}}\n</tool_call>',
    ],
    "~": [ANSWER],
    "%": [BROKEN],
    "^": ['<tool_call>\n{"name": "weather", "arguments": {"days":7}}</tool_call>  \n'],
}
PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "parameters": {"type": "object", "properties": PROPERTIES}},
    }
]
CALLS = [("weather", {"city": "Zürich", "days": 2}), ("weather", {"city": "东京"})]


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    return folder, save_scripted_model(folder, SCRIPTS)


@pytest.fixture(scope="module")
def client(bin_dir, scripted):
    with serving(bin_dir, scripted[0], scripted[0]) as server:
        yield server.client


def ask(text):
    return {"model": "m", "messages": [{"role": "user", "content": f"Please tell me {text}"}]}


@pytest.fixture(params=["whole", "streamed"])
def complete(request, client):
    def run(**options):
        if request.param == "whole":
            return client.chat.completions.create(**options)
        state = ChatCompletionStreamState()
        chunks = client.chat.completions.create(
            **options, stream=True, stream_options={"include_usage": True}
        )
        for chunk in chunks:
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    return run


def calls_of(message):
    return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]


def test_a_turn_with_tools_and_the_turn_after_it(complete):
    request = {**ask("@"), "tools": TOOLS}
    first = complete(**request).choices[0]
    assert (first.message.role, first.finish_reason) == ("assistant", "tool_calls")
    assert (first.message.reasoning_content, first.message.content) == ("Ask the sky, é.", "One moment.")
    assert calls_of(first.message) == CALLS
    assert len({call.id for call in first.message.tool_calls}) == 2

    results = [
        {"role": "tool", "tool_call_id": call.id, "content": "~~"} for call in first.message.tool_calls
    ]
    request["messages"] += [first.message, *results]
    second = complete(**request).choices[0]
    assert (second.message.content, second.message.tool_calls, second.finish_reason) == (ANSWER, None, "stop")


def test_the_clients_own_stream_helper(client):
    with client.chat.completions.stream(**ask("@"), tools=TOOLS, n=2) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta" and event.delta]
        choices = stream.get_final_completion().choices
    assert [calls_of(choice.message) for choice in choices] == [CALLS, CALLS]
    assert len(pieces) > 2 and "<" not in "".join(pieces)


def test_the_choice_of_tools(client, complete):
    alone = complete(**ask("^"), tools=TOOLS).choices[0].message
    assert not alone.content and calls_of(alone) == [("weather", {"days": 7})]
    single = complete(**ask("@"), tools=TOOLS, parallel_tool_calls=False).choices[0]
    assert calls_of(single.message) == CALLS[:1]
    none = complete(**ask("@"), tools=TOOLS, tool_choice="none")
    assert (none.choices[0].message.tool_calls, none.choices[0].finish_reason) == (None, "stop")
    assert none.usage == complete(**ask("@")).usage
    for forced in ("required", {"type": "function", "function": {"name": "weather"}}):
        with pytest.raises(openai.BadRequestError, match="cannot force a call"):
            complete(**ask("@"), tools=TOOLS, tool_choice=forced)


def test_a_malformed_or_cut_call_stays_text(complete):
    broken = complete(**ask("%"), tools=TOOLS).choices[0]
    assert (broken.message.content, broken.message.tool_calls, broken.finish_reason) == (BROKEN, None, "stop")
    cut = complete(**ask("^"), tools=TOOLS, max_completion_tokens=6).choices[0]
    assert (cut.message.tool_calls, cut.finish_reason) == (None, "length")
    assert SCRIPTS["^"][0].startswith(cut.message.content) and len(cut.message.content) >= 12


def test_stop_strings_cut_the_text_wherever_tokens_end(complete):
    rng = random.Random(0)
    for _ in range(25):
        stops = [ANSWER[at : at + rng.randrange(1, 7)] for at in rng.sample(range(len(ANSWER)), 2)]
        end, begin = min((ANSWER.find(stop) + len(stop), ANSWER.find(stop)) for stop in stops)
        keep = rng.random() < 0.5
        extras = {"include_stop_str_in_output": keep}
        choice = complete(**ask("~"), stop=[*stops, "Zürich!"], extra_body=extras).choices[0]
        assert (choice.message.content, choice.finish_reason) == (ANSWER[: end if keep else begin], "stop")
    assert complete(**ask("~"), stop=". More").choices[0].message.content == ANSWER
    special = complete(**ask("@"), stop="<tool_call>").choices[0].message
    assert special.content == "One moment.\n"


def test_log_probs_carry_the_bytes_of_split_characters(complete):
    response = complete(**ask("~"), logprobs=True, top_logprobs=2)
    entries = response.choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == ANSWER + "<|im_end|>"
    assert any(entry.token.startswith("bytes:") for entry in entries)
    assert len(entries) == response.usage.completion_tokens
    assert all(entry.top_logprobs[0].bytes == entry.bytes for entry in entries)


def test_a_stream_is_cut_where_the_whole_text_is(client, scripted):
    for limit in range(1, 16):
        options = {"model": "m", "prompt": "Please tell me ~", "max_tokens": limit}
        whole = client.completions.create(**options, extra_body={"return_token_ids": True}).choices[0]
        assert whole.text == scripted[1].decode(whole.token_ids, skip_special_tokens=True)
        chunks = client.completions.create(**options, stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == whole.text


@pytest.mark.parametrize("thinking", [True, False])
def test_messages_render_as_in_transformers(client, scripted, thinking):
    function = {"name": "weather", "arguments": {"days": 2, "city": "Zürich"}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Rain? ~"},
        {
            "role": "assistant",
            "content": "",
            "reasoning_content": "Hm.",
            "tool_calls": [{"function": function}],
        },
        {"role": "tool", "content": "No"},
    ]
    expected = scripted[1].apply_chat_template(
        messages, tools=TOOLS, add_generation_prompt=True, enable_thinking=thinking, return_dict=False
    )
    sent = copy.deepcopy(messages)
    sent[0]["role"] = "developer"
    sent[1]["content"] = [{"type": "text", "text": "Rain?"}, {"type": "text", "text": " ~"}]
    sent[2]["content"] = None
    sent[2]["tool_calls"][0]["function"]["arguments"] = json.dumps(function["arguments"])
    extras = {"return_token_ids": True, "chat_template_kwargs": {"enable_thinking": thinking}}
    variants = [extras, {"extra_body": extras}]
    if not thinking:
        variants.append({"return_token_ids": True, "reasoning_effort": "none"})
    for body in variants:
        response = client.chat.completions.create(model="m", messages=sent, tools=TOOLS, extra_body=body)
        assert response.prompt_token_ids == expected
        assert response.usage.prompt_tokens == len(expected)
