"""What the server refuses, and how it starts and stops."""

import json
import random
import signal
import socket

import openai
import pytest
from support.runs import wait_until
from support.serving import serving
from support.specs import assert_refused

CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2}
PLAIN = {"model": "m", "prompt": "Hi", "max_tokens": 2}
TOOL = {"type": "function", "function": {"name": "f"}}
JSON = {"Content-Type": "application/json"}
ENDLESS = {**PLAIN, "max_tokens": 60_000, "extra_body": {"ignore_eos": True}}
ROOMY = ("--context-length", 65536)
REFUSED = [
    (CHAT, "frequency_penalty", 0.5),
    (CHAT, "logit_bias", {"5": 1}),
    (CHAT, "response_format", {"type": "json_object"}),
    (CHAT, "min_p", 0.1),
    (CHAT, "guided_regex", "a+"),
    (CHAT, "reasoning_effort", "high"),
    (CHAT, "temperature", -1),
    (CHAT, "temperature", "1"),
    (CHAT, "n", 129),
    (CHAT, "seed", 2**63),
    (CHAT, "max_tokens", 0),
    (CHAT, "top_logprobs", 2),
    (CHAT, "stop", ["x"] * 17),
    (CHAT, "stop", "x" * 257),
    (CHAT, "stop", [""]),
    (CHAT, "stop_token_ids", [10**6]),
    (CHAT, "tools", [TOOL]),  # this model's template writes no calls
    (CHAT, "chat_template_kwargs", {"messages": []}),
    (CHAT, "messages", []),
    (CHAT, "messages", CHAT["messages"] * 4097),
    (CHAT, "messages", [{"role": "narrator", "content": "Hi"}]),
    (
        CHAT,
        "messages",
        [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}],
    ),
    (CHAT, "messages", [{"role": "system", "content": "x" * 20}] * 4000),
    (PLAIN, "logprobs", 21),
    (PLAIN, "best_of", 2),
    (PLAIN, "suffix", "x"),
    (PLAIN, "prompt", ""),
    (PLAIN, "prompt", [5, -1]),
    (PLAIN, "prompt", [[10**6]]),
    (PLAIN, "prompt", ["x"] * 129),
]


def path_of(body):
    return "/v1/chat/completions" if "messages" in body else "/v1/completions"


@pytest.fixture(scope="module")
def server(bin_dir, tiny_model, tmp_path_factory):
    with serving(bin_dir, tmp_path_factory.mktemp("served"), tiny_model) as endpoint:
        yield endpoint


def test_models_health_and_metrics(server):
    [model] = server.client.models.list()
    assert (model.id, model.max_model_len) == ("m", 2048)
    assert server.client.models.retrieve("m") == model
    assert server.http.get("/health").text == "ok\n"
    with pytest.raises(openai.NotFoundError) as error:
        server.client.completions.create(**{**PLAIN, "model": "other"})
    assert error.value.code == "model_not_found"
    with pytest.raises(openai.NotFoundError, match="/v1/embeddings"):
        server.client.embeddings.create(model="m", input="Hi")
    before = server.metric("hone_api_prompt_tokens_total")
    server.client.completions.create(**PLAIN)
    assert server.metric("hone_api_prompt_tokens_total") == before + 2


@pytest.mark.parametrize(("body", "name", "value"), REFUSED, ids=[case[1] for case in REFUSED])
def test_a_parameter_is_refused_by_name(server, body, name, value):
    for extras in ({name: value}, {"extra_body": {name: value}}):
        response = server.http.post(path_of(body), json={**body, **extras})
        error = response.json()["error"]
        assert (response.status_code, error["type"], error["param"]) == (400, "invalid_request_error", name)
        assert error["code"] != "context_length_exceeded"


def test_parameters_that_change_nothing_pass(server):
    extras = {"frequency_penalty": 0.0, "min_p": 0, "logit_bias": {}, "tools": [], "tool_choice": "auto"}
    extras |= {"user": "u", "cache_salt": "s", "audio": None, "response_format": {"type": "text"}}
    plain, dressed = (
        server.client.chat.completions.create(**CHAT, seed=1, extra_body=e) for e in ({}, extras)
    )
    assert plain.choices == dressed.choices


def test_the_context_length(server):
    for options in ({"prompt": "x" * 2048}, {"prompt": "x" * 2000, "max_tokens": 49}):
        with pytest.raises(openai.BadRequestError, match="context length is 2048") as error:
            server.client.completions.create(model="m", **options, stream=True)
        assert error.value.code == "context_length_exceeded"
    messages = [{"role": "user", "content": "x" * 2040}]
    full = server.client.chat.completions.create(
        model="m", messages=messages, extra_body={"ignore_eos": True}
    )
    assert (full.usage.total_tokens, full.choices[0].finish_reason) == (2048, "length")


def test_bodies_that_are_broken_deep_or_large(server):
    def refusal(content):
        response = server.http.post("/v1/completions", content=content, headers=JSON)
        return response.status_code, response.json()["error"]["message"]

    for content, status, phrase in [
        (b"{", 400, "not valid JSON"),
        (b'{"prompt": "\xff"}', 400, "not valid JSON"),
        (b"[]", 400, "JSON object"),
        (b"[" * 100_000, 400, "limit of 64 levels"),
        (b" " * (4 << 20) + b"{}", 413, "limit of 4 MiB"),
    ]:
        code, message = refusal(content)
        assert code == status and phrase in message
    huge = {**PLAIN, "max_tokens": 2000, "n": 128, "logprobs": 20}
    assert "limit of 4194304" in refusal(json.dumps(huge))[1]


def test_a_value_of_any_type_is_served_or_refused(server):
    rng = random.Random(0)
    values = [
        None,
        True,
        -1,
        1,
        0.5,
        1e300,
        2**64,
        "",
        "none",
        [],
        [[]],
        [1],
        ["a"],
        {},
        {"a": {}},
        [{}],
        [TOOL],
    ]
    names = sorted(
        {name for _, name, _ in REFUSED} | {"model", "stream_options", "extra_body", "tool_choice"}
    )
    for _ in range(400):
        base = rng.choice([CHAT, PLAIN])
        body = {**base, rng.choice(names): rng.choice(values), "max_completion_tokens": 1}
        if base is CHAT and rng.random() < 0.5:
            key = rng.choice(["role", "content", "tool_calls", "function_call", "reasoning_content"])
            body["messages"] = [{"role": "assistant", "content": "", key: rng.choice(values)}]
        response = server.http.post(path_of(base), json=body)
        assert response.status_code in (200, 400, 404), body
        assert ("choices" if response.status_code == 200 else "error") in response.json()


def test_a_web_page_cannot_drive_it(server):
    form = server.http.post(
        "/v1/completions", content=json.dumps(PLAIN), headers={"Content-Type": "text/plain"}
    )
    assert form.status_code == 415
    preflight = server.http.options("/v1/completions")
    assert preflight.status_code == 404 and "access-control-allow-origin" not in preflight.headers
    for host, status in [
        ("page.test", 403),
        ("localhost.page.test:80", 403),
        ("localhost", 200),
        ("[::1]:1", 200),
    ]:
        assert server.http.post("/v1/completions", json=PLAIN, headers={"Host": host}).status_code == status


def test_a_token_is_demanded_once_it_is_set(bin_dir, tiny_model, tmp_path):
    with serving(bin_dir, tmp_path, tiny_model, token="sesame") as server:
        assert server.client.completions.create(**PLAIN).usage.prompt_tokens == 2
        for key in ("sesam", "sesamf", "sesame2"):
            with pytest.raises(openai.AuthenticationError):
                server.client.with_options(api_key=key).completions.create(**PLAIN)
        assert [server.http.get(path).status_code for path in ("/health", "/metrics")] == [200, 401]
        assert "sesame" not in server.program.stderr()


def test_requests_past_the_limit_and_clients_that_leave(bin_dir, tiny_model, tmp_path):
    with serving(bin_dir, tmp_path, tiny_model, "--max-requests", 2, *ROOMY) as server:
        stream = server.client.completions.create(**ENDLESS, stream=True)
        next(stream)
        body = json.dumps(ENDLESS)
        head = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as waiting:
            waiting.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            wait_until(lambda: server.metric("hone_api_open_requests") == 2, "the second request")
            with pytest.raises(openai.RateLimitError, match="limit of 2"):
                server.client.completions.create(**PLAIN)
        stream.close()
        wait_until(lambda: server.metric("hone_api_open_requests") == 0, "the requests to end")
        assert server.client.completions.create(**PLAIN).usage.prompt_tokens == 2
        wait_until(lambda: server.metric("hone_rollout_kv_usage_ratio") == 0, "the pages to be freed")
        assert server.metric("hone_rollout_sampled_tokens_total") < ENDLESS["max_tokens"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_open_requests_with_an_error(bin_dir, tiny_model, tmp_path, number):
    with serving(bin_dir, tmp_path, tiny_model, *ROOMY) as server:
        stream = server.client.completions.create(**ENDLESS, stream=True)
        next(stream)
        server.program.process.send_signal(number)
        with pytest.raises(openai.APIError, match="stop"):
            list(stream)
        assert server.program.wait() == 0


def test_what_stops_it_from_starting(hone, server, tiny_model, tmp_path):
    busy = hone("serve", tiny_model, "--port", server.http.base_url.port)
    assert busy.returncode == 1 and "is the port in use?" in busy.stderr
    assert_refused(hone("serve", tiny_model, "--port", 0, "--adapter", tmp_path), "--adapter")
    assert_refused(hone("serve", tiny_model, "--port", 0, "--chat-template", "{% if %}"), "--chat-template")
    # The folder holds no model, so nothing is bound whether or not the address passes.
    everywhere = ("serve", tmp_path, "--host", "0.0.0.0")
    assert_refused(hone(*everywhere, env={"HONE_TOKEN": ""}), "HONE_TOKEN", "--insecure")
    assert_refused(hone(*everywhere, env={"HONE_TOKEN": "sesame"}), "config.json")
    assert_refused(hone(*everywhere, "--insecure", env={"HONE_TOKEN": ""}), "config.json")
