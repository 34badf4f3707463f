import math

import pytest
from support.specs import write_spec
from support.user_code import Probe, write_module

SAMPLE = {"trainer": [-1, -2], "inference": [-1.5, -1.5], "old": [-1, -1], "advantages": [1, -2]}


@pytest.fixture
def compute(bin_dir, tmp_path):
    def run(source, samples=(SAMPLE,), **loss):
        write_module(tmp_path, source)
        spec = write_spec(tmp_path, loss={"type": "custom", "import_path": "mine.loss", **loss})
        with Probe(bin_dir, spec) as probe:
            assert "loss.import_path" in probe.fingerprints
            return probe.run([{"loss": samples}])[0]

    return run


def test_a_function_in_torch_gets_its_gradient(compute):
    source = """
        import hone

        @hone.torch_loss
        def loss(trainer_logprobs, inference_logprobs, ref_logprobs, advantages, loss_weights, scale):
            assert ref_logprobs is None
            ratio = (trainer_logprobs - inference_logprobs).exp()
            return -scale * (ratio * advantages * loss_weights).sum(), {"ratio": ratio}
    """
    whole, weighted = compute(source, [SAMPLE, {**SAMPLE, "weights": [0, 2]}], kwargs={"scale": 3})
    gradient = [-3 * math.exp(0.5), 6 * math.exp(-0.5)]
    assert whole["gradient"] == pytest.approx(gradient)
    assert whole["loss"] == pytest.approx(sum(gradient))
    assert whole["metrics"] == pytest.approx({"ratio": math.cosh(0.5)})
    assert weighted["gradient"] == pytest.approx([0, 2 * gradient[1]])


@pytest.mark.parametrize(
    ("result", "shown"),
    [("1 / 0", 'mine.py", line 1'), ("0, [1]", "length 1 for 2"), ("0, [0, 1e39]", "not finite")],
)
def test_a_bad_result_is_an_error(compute, result, shown):
    assert shown in compute(f"def loss(trainer_logprobs): return {result}")["error"]
