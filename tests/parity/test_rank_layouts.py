"""Every layout of ranks trains what one rank does, in real processes."""

import functools
import itertools
import random

import pytest
from support.fake_orchestrator import run_spec
from support.rank_groups import Run, delivery, group_of  # noqa: F401
from support.runs import DEVICE
from support.tiny_models import save_tiny_model

# ruff: noqa: F811

STEPS = 10
TOLERANCE = 1e-5
ULYSSES = {"cp_style": "CONTEXT_STYLE_ULYSSES"}
KEPT = {"reshard_after_forward": False}
LAYOUTS = {
    "2-shards": (2, {}),
    "2-shards-kept": (2, KEPT),
    "2-shards-offloaded": (2, {"fsdp_cpu_offload": True}),
    "2-replicas": (2, {"dp_replicate": 2}),
    "2-ring": (2, {"cp": 2}),
    "2-ulysses": (2, {"cp": 2, **ULYSSES}),
    "4-shards": (4, {}),
    "4-replicas": (4, {"dp_replicate": 4}),
    "4-hybrid": (4, {"dp_replicate": 2}),
    "4-ring": (4, {"cp": 4}),
    "4-ulysses": (4, {"cp": 4, **ULYSSES}),
    "4-ring-pairs": (4, {"cp": 2}),
    "4-ulysses-pairs-replicas": (4, {"cp": 2, "dp_replicate": 4, **ULYSSES}),
    "4-everything": (4, {"cp": 2, "dp_replicate": 2, "fsdp_cpu_offload": True, **KEPT}),
}
CASES = [
    *itertools.product(LAYOUTS, ["sft", "grpo-lora"]),
    *itertools.product(["2-ring", "4-hybrid", "4-ulysses", "4-everything"], ["episodes-teacher"]),
]


def tokens(draw, most):
    return draw.choices(range(5, 90), k=draw.randint(1, most))


def examples(step):
    """Step 3 has one row for all the ranks, and step 7 one trained token at the end of many rows."""
    draw = random.Random(step)
    if step in (3, 7):
        length = 2 if step == 3 else 50
        return [{"token_ids": list(range(5, 5 + length)), "ce_weights": [0] * (length - 1) + [1]}]
    pairs = [(tokens(draw, 30), tokens(draw, 40)) for _ in range(draw.randint(5, 9))]
    return [{"token_ids": a + b, "ce_weights": [0] * len(a) + [1] * len(b)} for a, b in pairs]


def groups(step, turns=1, teacher=False):
    """Step 3 has one sample of one token, and step 7 a group with no advantage."""
    draw, segments = random.Random(step), []

    def add(parent, ids, **streams):
        segments.append({"parent": parent, "token_ids": ids, **streams})
        return len(segments) - 1

    def add_sample(parent, advantage, most, turns):
        sample = len(segments)
        for turn in range(turns):
            parent = add(parent, tokens(draw, 5)) if turn > 0 else parent
            ids = tokens(draw, most)
            each = {"advantages": advantage, "rl_weights": 1, **({"ref_kl_weights": 0.5} if teacher else {})}
            streams = {name: [value] * len(ids) for name, value in each.items()}
            parent = add(parent, ids, sample=sample, logprobs=[draw.gauss(-4.8, 0.2) for _ in ids], **streams)

    if step == 3:
        add_sample(add(-1, [7]), 1, most=1, turns=1)
    for group in range(0 if step == 3 else 3):
        prompt = add(-1, tokens(draw, 25))
        for _ in range(4):
            advantage = 0 if (step, group) == (7, 1) else draw.uniform(-1, 1)
            add_sample(prompt, advantage, most=15, turns=draw.randint(1, turns))
    return segments


def recipe(name, models, folder):
    """A spec, and its batch for each step."""
    model, teacher = models
    # Adam turns the rounding of a gradient near zero into a share of the rate, so its rates are usual ones.
    optim = {"sft": {"lr": 2e-5}, "grpo-lora": {"lr": 2e-4}}.get(
        name, {"type": "OPTIMIZER_TYPE_SGD", "lr": 0.02}
    )
    common = {"optim": optim, "matmul_precision": "MATMUL_PRECISION_HIGHEST"}
    if name == "sft":
        spec, batches = run_spec(model, folder, None, algorithm="ALGORITHM_SFT", **common), examples
        spec["model"]["fused_lm_head_token_chunk_size"] = 16
    elif name == "grpo-lora":
        adapter = {"alpha": 4, "dropout": 0.1, "init": "LORA_INIT_RANDOM"}
        spec, batches = run_spec(model, folder, adapter, loss={"reference_kl": 0.1}, **common), groups
        spec["model"]["ac"] = {"mode": "RECOMPUTE_MODE_FULL", "offload": {}}
    else:
        loss = {"type": "LOSS_TYPE_CLIP", "ratio": "LOSS_SCOPE_SEQUENCE"}
        spec = run_spec(model, folder, None, loss={**loss, "teacher": str(teacher)}, **common)
        spec["algorithm"] = "ALGORITHM_DISTILL"
        batches = functools.partial(groups, turns=3, teacher=True)
    spec["model"]["dtype"] = "DTYPE_FLOAT32"
    return {**spec, "max_micro_batch_tokens": 128}, batches


@pytest.fixture(scope="module")
def train(group_of, tmp_path_factory):
    # Four ranks divide neither model's heads, and get parts of two of the first one's KV heads.
    shapes = [("qwen3", 9, 3), ("llama", 2, 1)]
    models = [
        save_tiny_model(
            tmp_path_factory.mktemp(family),
            family,
            num_attention_heads=q,
            num_key_value_heads=kv,
            hidden_size=72,
            tie_word_embeddings=family == "qwen3",
        )
        for family, q, kv in shapes
    ]

    @functools.cache
    def train(name, layout=None):
        ranks, parallel = LAYOUTS[layout] if layout else (1, {})
        folder = tmp_path_factory.mktemp("run")
        spec, batches = recipe(name, models, folder)
        with Run(group_of(ranks), {**spec, "parallel": parallel}) as run:
            steps = [run.train(step, batches(step)) for step in range(1, STEPS + 1)]
            unseen = {"delivery": delivery(STEPS + 1, batches(STEPS + 1))}
            scores = (
                [run.ask(evaluate_batch=unseen).loss]
                if name == "sft"
                else run.ask(score_batch=unseen).logprobs
            )
            return steps, list(scores), run.weights(folder / "result")

    return train


@pytest.mark.parametrize(("layout", "name"), CASES)
def test_a_layout_trains_what_one_rank_does(train, layout, name, record_property):
    expected_steps, expected_scores, expected_weights = train(name)
    steps, scores, weights = train(name, layout)
    for step, expected in zip(steps, expected_steps, strict=True):
        assert step.rank_sent_bytes > 0
        assert expected.grad_norm > 0
        assert step.trained_tokens == expected.trained_tokens
        for metric in ("loss", "grad_norm", "entropy", "masked_fraction"):
            assert getattr(step, metric) == pytest.approx(getattr(expected, metric), rel=TOLERANCE), metric
        # These come from small differences between log-probs of about -5.
        others, wanted = ({**each.metrics, "mismatch_kl": each.mismatch_kl} for each in (step, expected))
        assert others == pytest.approx(wanted, rel=TOLERANCE, abs=TOLERANCE)
    assert scores == pytest.approx(expected_scores, rel=TOLERANCE)
    assert weights.keys() == expected_weights.keys()
    errors = {key: ((weights[key] - x).norm() / x.norm()).item() for key, x in expected_weights.items()}
    record_property("weights_error", max(errors.values()))
    for metric in ("loss", "grad_norm"):
        ratios = [getattr(a, metric) / getattr(b, metric) for a, b in zip(steps, expected_steps, strict=True)]
        record_property(f"{metric}_error", max(abs(ratio - 1) for ratio in ratios))
    assert max(errors.values()) < TOLERANCE, max(errors, key=errors.get)


def test_layouts_agree_in_the_devices_own_type(group_of, tiny_model, tmp_path):
    """On a GPU that is bf16 and the fused kernels, where DoRA's magnitudes stay in fp32."""

    def train(ranks, parallel):
        adapter = {"use_dora": True, "alpha": 4, "init": "LORA_INIT_RANDOM"}
        spec = run_spec(tiny_model, tmp_path, adapter, optim={"lr": 2e-4}, parallel=parallel)
        with Run(group_of(ranks), spec) as run:
            return [run.train(step, groups(step)).grad_norm for step in (1, 2, 3, 4)]

    expected = train(1, {})
    for layout in ("2-shards", "2-shards-offloaded", "2-ring", "2-ulysses"):
        assert train(*LAYOUTS[layout]) == pytest.approx(
            expected, rel=TOLERANCE if DEVICE == "cpu" else 0.1
        ), layout
