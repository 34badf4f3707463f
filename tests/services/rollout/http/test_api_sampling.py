"""What the API samples and scores, against transformers and PEFT."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from parity.oracles import all_logprobs, load, with_random_adapter
from support.serving import serving
from transformers import AutoTokenizer

MESSAGES = [{"role": "user", "content": "Count to 3"}]
IDS = {"return_token_ids": True}
LONG = {"ignore_eos": True, **IDS}


@pytest.fixture(scope="module")
def client(bin_dir, tiny_model, tmp_path_factory):
    with serving(bin_dir, tmp_path_factory.mktemp("served"), tiny_model) as server:
        yield server.client


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return AutoTokenizer.from_pretrained(tiny_model)


@pytest.fixture(scope="module")
def oracle(tiny_model):
    return load(tiny_model).requires_grad_(False)


def assert_greedy_chat_matches(client, model, tokenizer):
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False)
    ids = model.generate(input_ids=torch.tensor([prompt]), max_new_tokens=20, do_sample=False)[0].tolist()
    response = client.chat.completions.create(
        model="m",
        messages=MESSAGES,
        temperature=0,
        max_tokens=20,
        logprobs=True,
        top_logprobs=3,
        extra_body=IDS,
    )
    [choice] = response.choices
    assert response.prompt_token_ids + choice.token_ids == ids
    assert choice.message.content == tokenizer.decode(choice.token_ids, skip_special_tokens=True)
    expected = all_logprobs(model, ids)[len(prompt) - 1 :].topk(3)
    for entry, values, top in zip(choice.logprobs.content, *expected, strict=True):
        assert entry.logprob == pytest.approx(values[0].item(), abs=1e-4)
        assert [other.token for other in entry.top_logprobs] == tokenizer.convert_ids_to_tokens(top)
        assert [other.logprob for other in entry.top_logprobs] == pytest.approx(values.tolist(), abs=1e-4)


def test_greedy_chat(client, oracle, tokenizer):
    assert_greedy_chat_matches(client, oracle, tokenizer)


def test_an_adapter_comes_with_its_own_template(bin_dir, tiny_model, tmp_path):
    adapted = with_random_adapter(load(tiny_model)).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    tokenizer.chat_template = "Adapted: " + tokenizer.chat_template
    tokenizer.save_pretrained(tmp_path / "adapter")
    with serving(bin_dir, tmp_path, tiny_model, "--adapter", tmp_path / "adapter") as server:
        assert_greedy_chat_matches(server.client, adapted, tokenizer)


@pytest.mark.parametrize(("top_p", "top_k"), [(1, -1), (1, 3), (0.2, 0)])
def test_samples_keep_to_top_p_and_top_k(client, oracle, top_p, top_k):
    options = {"temperature": 0.7, "top_p": top_p, "n": 8, "seed": 1, "logprobs": 0}
    response = client.completions.create(
        model="m", prompt="Hi", **options, extra_body={"top_k": top_k, **LONG}
    )
    ranks, likelier = [], []
    for choice in response.choices:
        rows = all_logprobs(oracle, choice.prompt_token_ids + choice.token_ids, 0.7)[1:]
        chosen = rows.gather(1, torch.tensor(choice.token_ids)[:, None])
        assert choice.logprobs.token_logprobs == pytest.approx(chosen[:, 0].tolist(), abs=1e-4)
        ranks += (rows > chosen).sum(1).tolist()
        likelier += (rows.exp() * (rows > chosen)).sum(1).tolist()
    assert response.usage.completion_tokens == len(ranks) == 8 * 16
    assert max(ranks) == 2 if top_k == 3 else max(ranks) > 2
    assert top_k == 3 or top_p * 0.7 < max(likelier) < top_p


def test_a_seed_fixes_the_samples_whatever_else_runs(client):
    def sample(seed):
        response = client.completions.create(model="m", prompt="Hi", n=3, seed=seed, extra_body=LONG)
        assert [choice.index for choice in response.choices] == [0, 1, 2]
        return [tuple(choice.token_ids) for choice in response.choices]

    alone = sample(-7)
    with ThreadPoolExecutor(32) as pool:
        results = list(pool.map(sample, [-7, 8, None, None] * 8))
    assert results[::4] == [alone] * 8
    assert len({ids for result in results for ids in result}) == 3 * (2 + 16)


def test_prompts_as_text_or_ids_and_several_at_once(client, tokenizer):
    def texts(prompt, **options):
        response = client.completions.create(model="m", prompt=prompt, seed=3, n=2, **options)
        if not options:
            return [choice.text for choice in response.choices]
        pieces = [chunk.choices[0] for chunk in response]
        assert sum(piece.finish_reason is not None for piece in pieces) == 4
        return ["".join(piece.text for piece in pieces if piece.index == i) for i in range(4)]

    prompts = ["One", "Two, longer"]
    expected = texts(prompts[0]) + texts(tokenizer.encode(prompts[1]))
    assert texts(prompts) == texts(prompts, stream=True) == expected
    assert texts([tokenizer.encode(prompt) for prompt in prompts]) == expected


@pytest.mark.parametrize("max_tokens", [0, 2])
def test_echo_scores_the_prompt(client, oracle, tokenizer, max_tokens):
    options = {"max_tokens": max_tokens, "temperature": 0, "logprobs": 1, "echo": True, "extra_body": LONG}
    [choice] = client.completions.create(model="m", prompt="Score me", **options).choices
    ids = tokenizer.encode("Score me") + choice.token_ids
    rows = all_logprobs(oracle, ids)
    assert (len(ids), choice.finish_reason) == (8 + max_tokens, "length")
    assert choice.text == tokenizer.decode(ids, skip_special_tokens=True)
    assert choice.logprobs.tokens == tokenizer.convert_ids_to_tokens(ids)
    assert choice.logprobs.text_offset[:8] == list(range(8))
    assert choice.logprobs.token_logprobs[0] is choice.logprobs.top_logprobs[0] is None
    expected = rows[range(len(rows)), ids[1:]].tolist()
    assert choice.logprobs.token_logprobs[1:] == pytest.approx(expected, abs=1e-4)
    best = [max(top.values()) for top in choice.logprobs.top_logprobs[1:]]
    assert best == pytest.approx(rows.max(1).values.tolist(), abs=1e-4)


def test_a_stop_token_is_counted_but_not_shown(client, tokenizer):
    options = {"model": "m", "prompt": "Hi", "seed": 5}
    ids = client.completions.create(**options, extra_body=LONG).choices[0].token_ids
    end = ids.index(ids[6])
    extras = {**LONG, "stop_token_ids": [ids[6]], "return_tokens_as_token_ids": True}
    [choice] = client.completions.create(**options, logprobs=0, extra_body=extras).choices
    assert (choice.token_ids, choice.finish_reason) == (ids[: end + 1], "stop")
    assert choice.text == tokenizer.decode(ids[:end], skip_special_tokens=True)
    assert choice.logprobs.tokens == [f"token_id:{token}" for token in choice.token_ids]


def test_defaults_come_from_the_model(bin_dir, tiny_model, tmp_path, client):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    config = {
        "do_sample": True,
        "temperature": 0.3,
        "top_k": 5,
        "max_new_tokens": 9,
        "repetition_penalty": 1.1,
    }
    (model / "generation_config.json").write_text(json.dumps(config))

    def sample(through, extras=None, **options):
        options |= {"model": "m", "messages": MESSAGES, "seed": 2, "extra_body": {**LONG, **(extras or {})}}
        return through.chat.completions.create(**options).choices[0].token_ids

    with serving(bin_dir, tmp_path, model) as server:
        assert sample(server.client) == sample(client, {"top_k": 5}, temperature=0.3, max_tokens=9)
        assert sample(server.client, {"top_k": -1}, temperature=1) == sample(client, max_tokens=9)
        assert "repetition_penalty is not applied" in server.program.stderr()
