"""Several runs at once on one base model, each against the same run by itself."""

import re
import urllib.request

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.runs import DEVICE, addresses, wait_until
from support.service import Service, grpo_spec, sft_spec

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="in bf16 the batch's shape changes the samples")

STEPS = 12
OWN_SETTINGS = [
    {"model.lora.rank": 2, "optim.max_norm": 0.01, "seed": 1},
    {"model.lora.rank": 4, "model.lora.dropout": 0.1, "optim.type": "sgd", "scheduler.type": "cosine"},
    {"model.lora.use_dora": True, "optim.type": "muon", "optim.max_norm": 0, "scheduler.warmup_steps": 3},
    {"model.lora.rank": 16, "optim.type": "lion", "scheduler.type": "linear", "model.seq_len": 48},
]
SFT = [{}, {"batch_size": 2}, {"model.lora.modules_to_save": ["lm_head"]}, {"packing": False}]
GRPO = [
    {"loss.type": "clip", "rollout.temperature": 0.7},
    {"loss.type": "ipo", "rollout.max_tokens": 9},
    {"loss.reference_kl": 0.1, "model.lora.target_modules": ["q_proj", "down_proj"]},
    {"loss.aggregate": "sequence", "model.lora.modules_to_save": ["lm_head"]},
]


def four(spec, extras):
    return [
        (spec(max_steps=STEPS), {**own, **extra}) for own, extra in zip(OWN_SETTINGS, extras, strict=True)
    ]


@pytest.fixture
def service(bin_dir, tmp_path, tiny_model):
    with Service(bin_dir, tmp_path, tiny_model, "--max-concurrent-runs", 4) as running:
        yield running


def outcome(service, run):
    ended = service.client.wait(run, timeout=90)
    assert (ended.state, ended.recoveries) == ("succeeded", 0), ended.error
    steps = [(line["loss"], line["lr"], line["grad_norm"]) for line in service.trace(run, "step")]
    return steps, load_file(service.run_folder(run) / "adapter" / "adapter_model.safetensors")


def assert_as_alone(service, runs, jobs):
    together = [outcome(service, run) for run in runs]
    for (steps, weights), job in zip(together, jobs, strict=True):
        expected_steps, expected = outcome(service, service.client.submit(*job))
        assert len(steps) == STEPS and steps == expected_steps
        assert any(x.any() for name, x in weights.items() if "lora_B" in name)
        np.testing.assert_equal(weights, expected)


def metric(worker, name):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{addresses(worker.err)[1]}/metrics", timeout=10) as response:
        return float(re.search(rf"^{name} (\S+)", response.read().decode(), re.M)[1])


def assert_overlapped(service, runs):
    """None had its last step before every one had its first."""
    first, last = ([service.trace(run, "step")[i]["time"] for run in runs] for i in (0, -1))
    assert max(first) < min(last)


def test_four_sft_runs_end_as_they_would_alone(service):
    jobs = four(sft_spec, SFT)
    runs = [service.client.submit(*job) for job in jobs]
    service.worker(program="hone-trainer")
    assert_as_alone(service, runs, jobs)
    assert_overlapped(service, runs)


@pytest.mark.parametrize("programs", [["hone-worker"], ["hone-trainer", "hone-rollout"]])
def test_four_grpo_runs_share_decode_steps_and_end_as_they_would_alone(service, programs):
    jobs = four(grpo_spec, GRPO)
    runs = [service.client.submit(*job) for job in jobs]
    *_, sampler = [service.worker(program=program) for program in programs]
    assert_as_alone(service, runs, jobs)
    assert metric(sampler, "hone_rollout_shared_decode_steps_total") > 0


def test_a_run_that_fails_or_is_cancelled_touches_no_other(service):
    jobs = [four(grpo_spec, GRPO)[0], four(sft_spec, SFT)[1]]
    doomed = service.client.submit(grpo_spec(), {"optim.lr": 1e30, "optim.max_norm": 0})
    endless = service.client.submit(grpo_spec(max_steps=10**6))
    runs = [service.client.submit(*job) for job in jobs]
    worker = service.worker()
    assert "not finite" in service.client.wait(doomed, timeout=90).error
    wait_until(lambda: service.client.get(endless).step > 2, "the endless run's steps")
    service.client.cancel(endless)
    assert service.client.wait(endless, timeout=90).state == "cancelled"
    assert_as_alone(service, runs, jobs)
    assert worker.stderr().count("registered with") == 2


def test_a_worker_takes_other_models_and_full_fine_tunes_one_after_another(service):
    jobs = [{}, {"model.lora": None}, {"model.debug.num_layers": 1}, {"model.quantization": "nf4"}, {}]
    runs = [service.client.submit(grpo_spec(), overrides) for overrides in jobs]
    service.worker()
    ended = [service.client.wait(run, timeout=90) for run in runs]
    assert [(run.state, run.recoveries) for run in ended] == [("succeeded", 0)] * len(jobs)
    entropies = [service.trace(run, "step")[0]["entropy"] for run in runs]
    assert entropies[0] == entropies[4] and len({entropies[0], entropies[2], entropies[3]}) == 3
    assert (service.run_folder(runs[1]) / "model" / "model.safetensors").exists()
