"""`hone serve` as a process, and a model whose replies are fixed by its weights."""

import contextlib
import itertools
import random
import re
import socket

import httpx
import openai
import torch
from support.examples import trl_template
from support.runs import Background, wait_until
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import bytes_to_unicode

TAGS = ["<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>"]


class Endpoint:
    def __init__(self, url, key="unused"):
        self.url, self.root = url, url.removesuffix("/v1")
        self.client = openai.OpenAI(
            base_url=url, api_key=key, max_retries=0, timeout=60, http_client=httpx.Client(trust_env=False)
        )
        self.http = httpx.Client(base_url=self.root, trust_env=False, timeout=60)

    def metric(self, name):
        return float(re.search(rf"^{name} (\S+)", self.http.get("/metrics").text, re.M)[1])


@contextlib.contextmanager
def serving(bin_dir, folder, model, *flags, token=""):
    command = [bin_dir / "hone", "serve", model, "--port", 0, "--served-name", "m", "--device", "cpu", *flags]
    program = Background(command, folder / "serve", {"HONE_TOKEN": token})
    try:
        wait_until(lambda: program.out.read_text() or program.process.poll() is not None, "the server")
        assert program.process.poll() is None, program.stderr()
        endpoint = Endpoint(program.out.read_text().strip(), token or "unused")
        endpoint.program = program
        yield endpoint
    finally:
        program.stop()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def cut_up(parts, vocab, rng):
    """A tag stays one token. Other text is cut anywhere, even inside a character, into new tokens."""
    letters = bytes_to_unicode()
    for part in parts:
        rest = part if part in TAGS else "".join(letters[byte] for byte in part.encode())
        while rest:
            size = len(rest) if part in TAGS else rng.randrange(2, 4)
            while size < len(rest) and (rest[:size] in vocab or len(rest) - size < 4):
                size += 1
            assert rest[:size] not in vocab
            vocab[rest[:size]] = len(vocab)
            yield vocab[rest[:size]]
            rest = rest[size:]


def save_scripted_model(folder, scripts):
    """Given Qwen3's template, it recites the script whose key, a character, is commonest in the prompt.

    Each token of a script predicts the next. One head with uniform attention counts the keys.
    """
    vocab = {piece: i for i, piece in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    rng = random.Random(0)
    chains = {key: list(cut_up(parts, vocab, rng)) for key, parts in scripts.items()}
    backend = Tokenizer(models.BPE(vocab, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(TAGS)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", chat_template=trl_template("qwen3")
    )
    tokenizer.save_pretrained(folder)

    size = len(tokenizer)
    hidden = (size + len(scripts) + 15) // 16 * 16
    shape = {"num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 16, "intermediate_size": 16}
    model = LlamaForCausalLM(
        LlamaConfig(vocab_size=size, hidden_size=hidden, bos_token_id=None, eos_token_id=None, **shape)
    )
    attention = model.model.layers[0].self_attn
    with torch.no_grad():
        for matrix in (parameter for parameter in model.parameters() if parameter.dim() == 2):
            matrix.zero_()
        model.model.embed_tokens.weight.copy_(torch.eye(size, hidden))
        for i, (key, chain) in enumerate(chains.items()):
            attention.v_proj.weight[i, vocab[key]] = hidden**-0.5
            attention.o_proj.weight[size + i, i] = 1
            for before, after in itertools.pairwise([size + i, *chain, tokenizer.eos_token_id]):
                model.lm_head.weight[after, before] = 1e4
    model.save_pretrained(folder)
    return tokenizer
