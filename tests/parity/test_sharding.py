"""What a sharded trainer must do as one rank does, beyond the layouts of test_rank_layouts.py."""

import json
import random
import resource

import psutil
import pytest
from support.fake_orchestrator import orchestrator, run_spec, start_worker  # noqa: F401
from support.nf4_models import load_nf4, save_nf4
from support.rank_groups import Run, delivery, group_of  # noqa: F401
from support.ranks import FakeRanks
from support.runs import DEVICE
from support.tiny_models import save_tiny_model

# ruff: noqa: F811

on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="it limits or measures the host's memory")
RANDOM = {"init": "LORA_INIT_RANDOM", "alpha": 4}
CUSTOM = """
def squared_mean(trainer_logprobs, advantages):
    mean, weight = sum(trainer_logprobs) / len(advantages), sum(advantages)
    longer = {"long": len(advantages)} if len(advantages) > 12 else {}
    return weight * mean**2, [2 * weight * mean / len(advantages)] * len(advantages), {"mean": mean, **longer}
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has every kind of bias, and matrices that end within a block of 8-bit moments."""
    sizes = {"hidden_size": 88, "intermediate_size": 404, "num_hidden_layers": 3}
    return save_tiny_model(tmp_path_factory.mktemp("model"), attention_bias=True, mlp_bias=True, **sizes)


def groups(step, count=3, size=4, longest=12):
    """A sample is two branches, so that it can lie in two micro-batches."""
    draw, segments = random.Random(step), []
    for _ in range(count):
        prompt = len(segments)
        segments.append({"token_ids": draw.choices(range(5, 90), k=draw.randint(1, longest))})
        for branch in range(size):
            ids = draw.choices(range(5, 90), k=draw.randint(longest // 2, longest))
            streams = {"logprobs": -4.8, "advantages": draw.uniform(-1, 1), "rl_weights": 1}
            streams = {name: [value] * len(ids) for name, value in streams.items()}
            segments.append({"parent": prompt, "token_ids": ids, "sample": prompt + branch // 2, **streams})
    return segments


def spec_of(model, folder, lora=None, model_settings=(), **settings):
    spec = run_spec(model, folder, lora, **{"optim": {"lr": 0.001}, "max_micro_batch_tokens": 64, **settings})
    spec["model"] |= {"dtype": "DTYPE_FLOAT32", **dict(model_settings)}
    return {**spec, "matmul_precision": "MATMUL_PRECISION_HIGHEST"}


def train(ranks, spec, folder, batches=groups):
    with Run(ranks, spec) as run:
        return [run.train(step, batches(step)) for step in range(1, 4)], run.weights(folder)


def assert_alike(actual, expected, tolerance=1e-5):
    for step, wanted in zip(actual[0], expected[0], strict=True):
        assert (step.loss, step.grad_norm) == pytest.approx(
            (wanted.loss, wanted.grad_norm), rel=tolerance, abs=1e-6, nan_ok=True
        )
        assert dict(step.metrics) == pytest.approx(dict(wanted.metrics), rel=tolerance, abs=1e-6)
    assert actual[1].keys() == expected[1].keys()
    for name, wanted in expected[1].items():
        assert (actual[1][name].float() - wanted.float()).norm() <= tolerance * wanted.float().norm(), name


@pytest.fixture
def compare(group_of, tmp_path):
    def compare(spec, ranks=4, parallel=(), tolerance=1e-5, batches=groups):
        expected = train(group_of(1), spec, tmp_path / "one", batches)
        actual = train(group_of(ranks), {**spec, "parallel": dict(parallel)}, tmp_path / "many", batches)
        assert_alike(actual, expected, tolerance)
        return actual[0]

    return compare


OPTIMIZERS = ["ADAMW", "ADAMW_8BIT", "PAGED_ADAMW_8BIT", "SGD", "SIGN_SGD", "LION", "MUON", "ADAFACTOR"]


@pytest.mark.parametrize("masters", ["FLOAT32", "BFLOAT16"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_takes_the_steps_of_one_rank(compare, model, tmp_path, optimizer, masters):
    """With one sample the gradient has one rank's bits, so no sign or rounding can fall otherwise."""
    optim = {"type": f"OPTIMIZER_TYPE_{optimizer}", "lr": 0.01, "max_norm": 0}
    spec = spec_of(model, tmp_path, None, {"optimization_dtype": f"STORAGE_DTYPE_{masters}"}, optim=optim)
    # 8-bit moments have a kernel for whole blocks and one for the rest, which differ in the last bit.
    tolerance = 1e-4 if "8BIT" in optimizer else 1e-5
    compare(spec, tolerance=tolerance, batches=lambda step: groups(step, count=1, size=1, longest=40))


@pytest.mark.parametrize("optimizer", ["ADAMW_8BIT", "MUON", "ADAFACTOR"])
@pytest.mark.parametrize("ranks", [1, 4])
def test_an_adapter_with_offload_clipping_and_two_rates(compare, model, tmp_path, optimizer, ranks):
    lora = {**RANDOM, "rank": 47, "loraplus_lr_ratio": 2}
    optim = {"type": f"OPTIMIZER_TYPE_{optimizer}", "lr": 0.0001, "max_norm": 0.01}
    compare(spec_of(model, tmp_path, lora, optim=optim), ranks, {"fsdp_cpu_offload": True})


ADAPTERS = {
    "dora": {"use_dora": True, "dropout": 0.1},
    "dora-random": {"use_dora": True, **RANDOM},
    "some-modules": {"target_modules": ["layers.1.self_attn.v_proj"], **RANDOM},
    "saved-modules": {
        "target_modules": ["q_proj", "down_proj"],
        "modules_to_save": ["embed_tokens", "lm_head", "v_proj", "input_layernorm"],
        "bias": "LORA_BIAS_LORA_ONLY",
        **RANDOM,
    },
}


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_every_kind_of_adapter_and_its_reference(compare, model, tmp_path, adapter):
    settings = {"loss": {"reference_kl": 0.1}, "optim": {"type": "OPTIMIZER_TYPE_SGD", "lr": 0.1}}
    recompute = {"ac": {"mode": "RECOMPUTE_MODE_FULL"}}
    steps = compare(spec_of(model, tmp_path, ADAPTERS[adapter], recompute, **settings))
    assert steps[-1].metrics["reference_kl"] > 0


@pytest.mark.skipif(DEVICE != "cuda", reason="a CPU computes in fp32")
@pytest.mark.parametrize("lora", [None, RANDOM, {"use_dora": True}], ids=["full", "lora", "dora"])
@pytest.mark.parametrize(
    "parallel",
    [{}, {"fsdp_cpu_offload": True}, {"cp": 2}, {"cp": 2, "cp_style": "CONTEXT_STYLE_ULYSSES"}],
    ids=["shards", "offloaded", "ring", "ulysses"],
)
def test_the_kernels_for_bf16(group_of, tiny_model, tmp_path, lora, parallel):
    spec = spec_of(tiny_model, tmp_path, lora, {"dtype": "DTYPE_BFLOAT16"}, optim={"lr": 1e-5})
    expected_steps, expected = train(group_of(1), spec, tmp_path / "one")
    steps, weights = train(group_of(2), {**spec, "parallel": parallel}, tmp_path / "two")
    norms = [step.grad_norm for step in steps]
    assert norms == pytest.approx([step.grad_norm for step in expected_steps], rel=0.05)
    # Where rounding turns a gradient's sign, three steps go apart by twice the rate each.
    for name, wanted in expected.items():
        assert (weights[name] - wanted).abs().max() < 1e-4, name


@pytest.mark.parametrize("stored", [False, True], ids=["quantized", "stored"])
def test_a_base_in_nf4(compare, model, tmp_path, stored):
    if stored:
        skipped = ["lm_head", "model.layers.1.self_attn.k_proj"]
        model = save_nf4(load_nf4(model, llm_int8_skip_modules=skipped), model, tmp_path / "nf4")
    compare(spec_of(model, tmp_path, {"use_dora": True, **RANDOM}, {"quantization": "QUANTIZATION_NF4"}))


@pytest.mark.parametrize("parallel", [{}, {"cp": 2}], ids=["shards", "cp"])
def test_a_custom_loss_and_the_exported_tokens(group_of, model, tmp_path, parallel):
    (tmp_path / "own.py").write_text(CUSTOM)
    loss = {"type": "LOSS_TYPE_CUSTOM", "import_path": "own.squared_mean", "reference_kl": 0.1}
    settings = {"loss": loss, "python": {"path": [str(tmp_path)]}, "token_export": True}
    settings |= {"optim": {"type": "OPTIMIZER_TYPE_SGD", "lr": 0.1}, "max_micro_batch_tokens": 24}
    results, exports = {}, {}
    for ranks in (1, 4):
        folder = tmp_path / str(ranks)
        spec = spec_of(model, folder, **settings, parallel=parallel if ranks > 1 else {})
        results[ranks] = train(group_of(ranks), spec, folder / "result")
        lines = (folder / "token_exports" / "step_3" / "rank_0.jsonl").read_text().splitlines()
        exports[ranks] = [json.loads(line) for line in lines]
    assert_alike(results[4], results[1])
    assert {"loss/mean", "loss/long", "reference_kl"} <= set(results[4][0][0].metrics)
    assert len(exports[1]) == 12
    for line, expected in zip(exports[4], exports[1], strict=True):
        for column in ("token_ids", "trainer_logprobs", "entropy", "reference_logprobs", "loss_gradient"):
            assert line[column] == pytest.approx(expected[column], rel=1e-4, abs=1e-7)


@pytest.mark.parametrize("parallel", [{}, {"dp_replicate": 2}], ids=["shards", "hybrid"])
def test_a_gradient_that_is_not_finite_on_one_rank_is_skipped_on_all(compare, model, tmp_path, parallel):
    def batches(step):
        segments = groups(step)
        if step == 2:
            segments[-1]["advantages"] = ["NaN"] * len(segments[-1]["advantages"])
        return segments

    spec = spec_of(model, tmp_path, optim={"type": "OPTIMIZER_TYPE_SGD", "lr": 0.1})
    steps = compare(spec, parallel=parallel, batches=batches)
    assert [step.grad_norm > 0 for step in steps] == [True, False, True]


@pytest.mark.parametrize("parallel", [{}, {"dp_replicate": 4}], ids=["shards", "replicas"])
def test_gradients_in_bf16_take_half_the_bytes(group_of, model, tmp_path, parallel):
    steps = {}
    for kind in ("FLOAT32", "BFLOAT16"):
        spec = spec_of(model, tmp_path, None, {"reduce_dtype": f"STORAGE_DTYPE_{kind}"}, parallel=parallel)
        with Run(group_of(4), spec) as run:
            steps[kind] = run.train(1, groups(1))
    wide, narrow = steps.values()
    assert narrow.grad_norm == pytest.approx(wide.grad_norm, rel=1e-2)
    assert narrow.grad_norm != wide.grad_norm
    # Shards also gather the weights, up to twice.
    assert narrow.rank_sent_bytes / wide.rank_sent_bytes < (0.51 if parallel else 0.84)


def wide_model(model, folder, **sizes):
    """With `debug.random_init`, a config is a whole model."""
    folder.mkdir()
    config = json.loads((model / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, **sizes}))
    return folder


def resident(worker):
    usage = psutil.Process(worker.process.pid).memory_info()
    return usage.rss - usage.shared


@on_cpu
@pytest.mark.parametrize("lora", [None, {}], ids=["full", "lora"])
def test_one_of_four_ranks_holds_a_quarter(orchestrator, start_worker, model, tmp_path, lora):
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 16 if lora is None else 64}
    random_init = {"debug": {"random_init": True}}
    spec = spec_of(wide_model(model, tmp_path / "wide", **sizes), tmp_path, lora, random_init)
    held, grown = {}, {}
    for count in (1, 4):
        ranks = FakeRanks(start_worker, orchestrator, count)
        with Run(ranks, spec_of(model, tmp_path)) as run:  # the libraries' own memory
            run.train(1, [])
        idle = [resident(worker) for worker in ranks.workers]
        with Run(ranks, spec) as run:
            run.train(1, [])
            grown[count] = max(
                resident(worker) - before for worker, before in zip(ranks.workers, idle, strict=True)
            )
            gauges = ranks.workers[0].metrics()
        held[count] = sum(
            gauges[f"hone_trainer_run_{part}_bytes{{a}}"] for part in ("parameter", "optimizer")
        )
    assert held[1] == pytest.approx(grown[1], rel=0.1)
    assert held[4] < 0.26 * held[1]
    assert grown[4] < 0.3 * grown[1]


def short_of_memory(orchestrator, start_worker, model, tmp_path, parallel):
    """Two ranks, of which the second has no room for a whole micro-batch of the batch that it gives."""
    wide = wide_model(model, tmp_path / "wide", intermediate_size=4096, num_hidden_layers=2)
    settings = {"max_micro_batch_tokens": 8192, "optim": {"type": "OPTIMIZER_TYPE_SGD", "lr": 0.1}}
    spec = spec_of(wide, tmp_path, None, {"debug": {"random_init": True}}, parallel=parallel, **settings)
    ranks = FakeRanks(start_worker, orchestrator, 2)
    run = Run(ranks, spec)
    run.train(1, groups(1))
    process = psutil.Process(ranks.workers[1].process.pid)
    process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + (100 << 20), resource.RLIM_INFINITY))
    return run, {**spec, "parallel": {}}, groups(2, count=16, size=8, longest=32)


@on_cpu
def test_all_ranks_halve_when_one_runs_out_of_memory(group_of, orchestrator, start_worker, model, tmp_path):
    run, spec, large = short_of_memory(orchestrator, start_worker, model, tmp_path, {})
    halved = run.train(2, large)
    assert 0 < halved.micro_batch_tokens < 1000
    retries = [worker.metrics()["hone_trainer_out_of_memory_retries_total"] for worker in run.ranks.workers]
    assert retries[0] == retries[1] > 0
    with Run(group_of(1), spec) as alone:
        alone.train(1, groups(1))
        expected = [alone.train(2, large)], alone.weights(tmp_path / "one")
    assert_alike(([halved], run.weights(tmp_path / "two")), expected)


@on_cpu
def test_ranks_that_share_a_micro_batch_ask_to_start_again_with_half(
    orchestrator, start_worker, model, tmp_path
):
    run, _, large = short_of_memory(orchestrator, start_worker, model, tmp_path, {"cp": 2})
    run.ranks.send("a", run.attempt, train_batch={"delivery": delivery(2, large)})
    failure = run.ranks.next_event().failure
    assert failure.transient and not failure.peer_lost
    assert 1000 < failure.micro_batch_tokens < 2000
