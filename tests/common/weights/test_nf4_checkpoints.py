"""Quantized checkpoints that hone cannot read."""

import json
import random
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.nf4_models import load_nf4, save_nf4
from support.specs import assert_refused, write_jsonl

MATRIX = "model.layers.1.mlp.up_proj.weight"
STATE = f"{MATRIX}.quant_state.bitsandbytes__nf4"


@pytest.fixture(scope="module")
def saved(tiny_model, tmp_path_factory):
    return save_nf4(load_nf4(tiny_model), tiny_model, tmp_path_factory.mktemp("nf4") / "model")


@pytest.fixture
def model(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


@pytest.fixture
def score(hone, saved, model, tmp_path):
    """Scores with the tensors in `changes` replaced, or removed where they are None."""
    samples = write_jsonl(tmp_path / "samples.jsonl", [{"token_ids": [5, 6]}])

    def run(changes=None):
        tensors = {**load_file(saved / "model.safetensors"), **(changes or {})}
        save_file({name: t for name, t in tensors.items() if t is not None}, model / "model.safetensors")
        return hone("score", model, samples)

    return run


@pytest.fixture(scope="module")
def state(saved):
    return bytes(load_file(saved / "model.safetensors")[STATE].tolist())


def as_tensor(text):
    return torch.tensor(list(text), dtype=torch.uint8)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"bnb_4bit_quant_type": "fp4"}, "bnb_4bit_quant_type is 'fp4'"),
        ({"bnb_4bit_quant_type": None}, "bnb_4bit_quant_type is 'fp4'"),
        ({"load_in_4bit": False, "load_in_8bit": True}, "load_in_8bit"),
        ({"quant_method": "gptq"}, "quant_method is 'gptq'"),
        ({"load_in_4bit": "yes"}, "load_in_4bit must be true or false"),
    ],
)
def test_other_kinds_of_quantization_are_refused(model, score, change, phrase):
    config = json.loads((model / "config.json").read_text())
    config["quantization_config"].update(change)
    (model / "config.json").write_text(json.dumps(config))
    assert_refused(score(), "config.json", "quantization_config", phrase)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"quant_type": "fp4"}, "only nf4"),
        ({"blocksize": 0}, "blocksize"),
        ({"blocksize": 48}, "power of two"),
        ({"blocksize": 128}, f"{MATRIX}.absmax"),
        ({"nested_blocksize": -1}, "nested_blocksize"),
        ({"nested_offset": 1e300}, "nested_offset"),
        ({"shape": [2**40, 2**40]}, "shape"),
        ({"shape": [1, 1]}, "U8 [1]"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(score, state, change, phrase):
    text = json.dumps({**json.loads(state), **change}).encode()
    assert_refused(score({STATE: as_tensor(text)}), "model.safetensors", STATE, phrase)


def test_tensors_that_do_not_fit_are_refused(score, state, saved):
    scales = f"{MATRIX}.nested_absmax"
    assert_refused(score({scales: None}), scales, "missing")
    assert_refused(score({scales: load_file(saved / "model.safetensors")[scales] / 0}), scales, "NaN")
    assert_refused(score({f"{MATRIX}.nested_quant_map": torch.zeros(16)}), "F32 [256]")
    assert_refused(score({STATE: None}), f"{MATRIX}.absmax")
    assert_refused(score({STATE: as_tensor(b"[" * 5000)}), "at most 4096 bytes")
    stored = json.loads(state)
    text = json.dumps({**stored, "shape": [2, stored["shape"][0] * stored["shape"][1] // 2]}).encode()
    assert_refused(score({STATE: as_tensor(text)}), MATRIX, "its config calls for")


def test_a_damaged_state_is_read_or_refused(score, state):
    rng = random.Random(0)
    for _ in range(10):
        text = bytearray(state)
        text[rng.randrange(len(text))] = rng.choice(b'\xff\0"[9-')
        result = score({STATE: as_tensor(text[: rng.choice([0, 40, *[len(text)] * 6])])})
        assert result.returncode == 0 or (result.returncode == 2 and MATRIX in result.stderr), result.stderr
