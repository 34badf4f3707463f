"""Ranks that share out the experts train what one rank does, in real processes."""

import functools

import pytest
from parity.test_rank_layouts import TOLERANCE, examples, groups
from support.fake_orchestrator import run_spec
from support.rank_groups import Run, group_of  # noqa: F401
from support.tiny_families import save_tiny_family

# ruff: noqa: F811

LAYOUTS = {
    "2-auto": (2, {}),
    "4-auto": (4, {}),
    "4-pairs": (4, {"ep": 2}),
    "4-replicas": (4, {"dp_replicate": 2, "fsdp_cpu_offload": True}),
    "4-gathered": (4, {"ep": 1}),
    "4-ring": (4, {"cp": 2}),
}
CASES = [
    *((layout, "qwen3_moe", "sft") for layout in LAYOUTS),
    *((layout, "qwen3_5_moe", "grpo-lora") for layout in ("2-auto", "4-auto", "4-pairs")),
    *(("4-pairs", "glm_moe_dsa", name) for name in ("muon", "adafactor")),
]


def recipe(name, model, folder):
    if name == "grpo-lora":
        adapter = {"alpha": 4, "init": "LORA_INIT_RANDOM"}
        spec = run_spec(model, folder, adapter, loss={"reference_kl": 0.1}, optim={"lr": 2e-4})
        spec["model"]["ac"] = {"mode": "RECOMPUTE_MODE_FULL", "offload": {}}
    elif name == "sft":
        spec = run_spec(model, folder, None, algorithm="ALGORITHM_SFT", optim={"lr": 2e-5})
    else:
        optim = {"type": f"OPTIMIZER_TYPE_{name.upper()}", "lr": 2e-5}
        spec = run_spec(model, folder, None, loss={"reference_kl": 0.1}, optim=optim)
    spec["model"]["dtype"] = "DTYPE_FLOAT32"
    spec |= {"max_micro_batch_tokens": 128, "matmul_precision": "MATMUL_PRECISION_HIGHEST"}
    return spec, examples if name == "sft" else groups


@pytest.fixture(scope="module")
def train(group_of, tmp_path_factory):
    model_of = functools.cache(lambda family: save_tiny_family(tmp_path_factory.mktemp(family), family))

    @functools.cache
    def train(family, name, layout=None):
        """In step 3 all ranks but one have no sample, and most experts no token."""
        ranks, parallel = LAYOUTS[layout] if layout else (1, {})
        spec, batches = recipe(name, model_of(family), folder := tmp_path_factory.mktemp("run"))
        with Run(group_of(ranks), {**spec, "parallel": parallel}) as run:
            return [run.train(step, batches(step)) for step in range(1, 6)], run.weights(folder / "result")

    return train


@pytest.mark.parametrize(("layout", "family", "name"), CASES)
def test_a_layout_of_experts_trains_what_one_rank_does(train, layout, family, name):
    expected_steps, expected_weights = train(family, name)
    steps, weights = train(family, name, layout)
    for step, expected in zip(steps, expected_steps, strict=True):
        assert expected.grad_norm > 0
        assert (step.loss, step.grad_norm) == pytest.approx(
            (expected.loss, expected.grad_norm), rel=TOLERANCE
        )
        # A ring routes its fillers too, and a group that is dealt to two ranks has its prompt on both.
        if "ring" not in layout and name == "sft":
            assert step.metrics["max_vio"] == pytest.approx(expected.metrics["max_vio"])
    assert weights.keys() == expected_weights.keys()
    errors = {key: ((weights[key] - x).norm() / x.norm()).item() for key, x in expected_weights.items()}
    print(f"relative error: {max(errors.values()):.2g}")
    assert max(errors.values()) < TOLERANCE, max(errors, key=errors.get)


def test_sharing_out_the_experts_sends_less_than_gathering_them(train):
    shared, gathered = (train("qwen3_moe", "sft", layout)[0][2] for layout in ("4-auto", "4-gathered"))
    assert shared.rank_sent_bytes < 0.6 * gathered.rank_sent_bytes
