"""Each loss and the whole model's gradient against the formulas in PyTorch, on trees of episodes."""

import sys
from collections import defaultdict

import pytest
import torch
from parity.loss_cases import Trial, make_forest, path_ids, scored
from parity.oracles import FAMILIES, load
from support.runs import read_lines
from support.tiny_models import VOCAB, save_tiny_model

# Sample 5 branches twice below trained prefixes. Sample 9 is a chain, and goes on under a new prompt.
EPISODES = [
    *[(-1, 11, None), (0, 9, 5), (1, 7, 5), (2, 12, 5), (2, 1, 5), (1, 14, 5)],
    *[(0, 6, 9), (6, 3, None), (7, 13, 9), (0, 8, 2)],
    *[(-1, 17, None), (10, 10, 9), (10, 21, 3), (10, 1, 4), (10, 9, 6)],
]
# The micro-batch's tokens and the head's chunk: whole samples, and one path at a time.
CUTS = [(4096, 7), (1, 5)]
CLIP = {"type": "LOSS_TYPE_CLIP", "clip_low": 0.1, "clip_high": 0.15}
LOSSES = {
    "default": {"dppo_mask_low": 0.004, "dppo_mask_high": 0.002, "adv_tau": 1.5, "kl_tau": 0.1},
    "ipo": {"type": "LOSS_TYPE_IPO", "ipo_threshold": 0.003, "adv_tau": 1.5, "kl_tau": 0.1},
    "dapo": CLIP,
    "grpo": {**CLIP, "aggregate": "LOSS_SCOPE_SEQUENCE"},
    "gspo": {**CLIP, "aggregate": "LOSS_SCOPE_SEQUENCE", "ratio": "LOSS_SCOPE_SEQUENCE"},
}
STREAMS = ["logprobs", "old_logprobs", "advantages", "rl_weights", "ce_weights", "ref_kl_weights"]


def samples_of(trial, segments, teacher=None):
    """Each sample's streams, joined over its segments."""
    samples = defaultdict(lambda: defaultdict(list))
    for index, segment in enumerate(segments):
        if "sample" not in segment:
            continue
        streams, new = samples[segment["sample"]], scored(trial.model, segments, index)
        streams["new"].append(new)
        with torch.no_grad():
            streams["start"].append(scored(trial.start, segments, index))
            streams["teacher"].append(scored(teacher, segments, index, 1) if teacher else new * 0)
        for name in STREAMS:
            absent = new.detach() if name == "old_logprobs" else torch.zeros_like(new)
            streams[name].append(torch.tensor(segment[name]).float() if name in segment else absent)
    return [{name: torch.cat(parts) for name, parts in streams.items()} for streams in samples.values()]


def members(sample, weights):
    return {name: values[sample[weights] != 0] for name, values in sample.items()}


def rl_terms(s, spec):
    new, advantage = s["new"], s["advantages"]
    if spec.get("type") == "LOSS_TYPE_CLIP":
        delta = new - s["old_logprobs"]
        ratio = (delta.mean() if "ratio" in spec else delta).exp()
        clamped = ratio.clamp(1 - spec["clip_low"], 1 + spec["clip_high"])
        return -torch.min(ratio * advantage, clamped * advantage), clamped * advantage < ratio * advantage
    delta, rise = new - s["logprobs"], new.exp() - s["logprobs"].exp()
    if "ipo_threshold" in spec:
        dropped = rise.abs() > spec["ipo_threshold"]
    else:
        dropped = torch.where(advantage > 0, rise > spec["dppo_mask_high"], rise < -spec["dppo_mask_low"])
    return -(~dropped * spec["adv_tau"] * advantage * delta.exp()) + spec["kl_tau"] * delta**2, dropped


def rl_loss(samples, spec, terms_of=rl_terms):
    """The loss, the share of tokens dropped, and the mean KL to the reference."""
    losses, dropped, kls = [], [], []
    for s in (members(sample, "rl_weights") for sample in samples if sample["rl_weights"].any()):
        terms, out = terms_of(s, spec)
        gap = s["start"] - s["new"]
        kls.append((gap.exp() - gap - 1) * (s["new"] - s["old_logprobs"]).exp())
        losses.append(s["rl_weights"] * (terms + spec.get("reference_kl", 0) * kls[-1]))
        dropped.append(out.float())
    parts = torch.stack([x.mean() for x in losses]) if "aggregate" in spec else torch.cat(losses)
    return parts.mean(), torch.cat(dropped).mean().item(), torch.cat(kls).mean().item()


def joined(samples, weights):
    return members({name: torch.cat([s[name] for s in samples]) for name in samples[0]}, weights)


def teacher_loss(samples):
    s = joined(samples, "ref_kl_weights")
    delta, kept = s["new"] - s["logprobs"], s["new"].exp() - s["logprobs"].exp() >= -0.2
    gain = (s["teacher"] - s["new"]).detach()
    assert not kept.all()
    return (
        s["ref_kl_weights"] * (-(kept * gain * delta.exp()) + 0.001 * delta**2)
    ).mean(), gain.mean().item()


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_however_the_batch_is_cut(bin_dir, tmp_path, name):
    trial = Trial(bin_dir, tmp_path)
    segments = make_forest(trial.model, EPISODES, replies=True)
    segments[3]["rl_weights"] = [0.5 * weight for weight in segments[3]["rl_weights"]]
    segments[9]["rl_weights"] = [0] * 8  # truncated and masked, so in no denominator
    loss, dropped, _ = rl_loss(samples_of(trial, segments), LOSSES[name])
    assert 0.05 < dropped < 0.95
    expected = trial.torch_step(loss)
    for tokens, chunk in CUTS:
        (metrics,) = trial.run(segments, LOSSES[name], tokens=tokens, chunk=chunk)
        assert metrics["microBatches"] == (8 if tokens == 1 else 1)
        assert metrics["loss"] == pytest.approx(expected, rel=1e-4)
        assert metrics["maskedFraction"] == pytest.approx(dropped)
        assert trial.error() < 2e-4


def test_samples_with_no_advantage_count_but_cost_nothing(bin_dir, tmp_path):
    trial = Trial(bin_dir, tmp_path)
    segments = make_forest(trial.model, EPISODES, old=False)
    segments[12]["advantages"] = [0] * 21
    expected = trial.torch_step(rl_loss(samples_of(trial, segments), LOSSES["gspo"])[0])
    (metrics,) = trial.run(segments, LOSSES["gspo"])
    assert int(metrics["trainedTokens"]) == sum(n for _, n, sample in EPISODES if sample not in (None, 3))
    assert metrics["loss"] == pytest.approx(expected, rel=1e-4)
    assert trial.error() < 2e-4


@pytest.mark.parametrize(
    "adapter", [None, {}, {"use_dora": True}], ids=["frozen-copy", "starting-adapter", "starting-dora"]
)
def test_the_reference_stays_where_the_run_started(bin_dir, tmp_path, adapter):
    trial, spec = Trial(bin_dir, tmp_path, adapter), {**LOSSES["default"], "reference_kl": 2}
    segments = make_forest(trial.model, EPISODES, replies=True, old=False)
    for metrics in trial.run(segments, spec, steps=2, tokens=50, chunk=16):
        loss, _, kl = rl_loss(samples_of(trial, segments), spec)
        assert metrics["metrics"]["reference_kl"] == pytest.approx(kl, rel=1e-3, abs=1e-9)
        assert metrics["loss"] == pytest.approx(trial.torch_step(loss), rel=1e-4)
    assert kl > 1e-4
    assert trial.error() < 5e-4


@pytest.mark.parametrize("name", ["default", "gspo", None], ids=["default", "gspo", "distill"])
def test_each_component_has_its_own_count(bin_dir, tmp_path, name):
    trial = Trial(bin_dir, tmp_path)
    sizes = {"hidden_size": 96, "num_hidden_layers": 3, "vocab_size": len(VOCAB) + 28}
    teacher = load(save_tiny_model(tmp_path / "teacher", **FAMILIES["qwen2"], **sizes))
    segments = make_forest(trial.model, EPISODES, replies=True)
    for segment in (s for s in segments if "sample" in s):
        segment["ce_weights"] = [0.1 * (weight == 0) for weight in segment["rl_weights"]]
        if name is None or segment["sample"] in (3, 9):
            segment["ref_kl_weights"] = [2 * weight for weight in segment["rl_weights"]]
        if name is None or segment["sample"] == 3:
            segment["rl_weights"] = [0] * len(segment["token_ids"])
    segments[12]["logprobs"][0] = -0.1  # far likelier when it was sampled, so it is dropped
    samples, spec = samples_of(trial, segments, teacher), LOSSES.get(name, {})
    to_teacher, gain = teacher_loss(samples)
    nll = -joined(samples, "ce_weights")["new"].mean()
    expected = trial.torch_step((rl_loss(samples, spec)[0] if name else 0) + to_teacher + 0.1 * nll)
    for tokens, chunk in CUTS:
        (metrics,) = trial.run(segments, {**spec, "teacher": str(tmp_path / "teacher")}, 1, tokens, chunk)
        assert metrics["loss"] == pytest.approx(expected, rel=1e-4)
        assert metrics["metrics"]["ref_kl"] == pytest.approx(gain, rel=1e-4)
        assert metrics["metrics"]["nll"] == pytest.approx(nll.item(), rel=1e-4)
        assert trial.error() < 2e-4


CUSTOM = """
def squared_mean(trainer_logprobs, old_logprobs, advantages, loss_weights, scale):
    mean = sum(new - old for new, old in zip(trainer_logprobs, old_logprobs)) / len(advantages)
    weight = scale * sum(w * a for w, a in zip(loss_weights, advantages))
    gradient = [2 * weight * mean / len(advantages)] * len(advantages)
    return weight * mean**2, gradient, {"tokens": len(advantages)}
"""


@pytest.mark.parametrize("aggregate", [{}, {"aggregate": "LOSS_SCOPE_SEQUENCE"}], ids=["token", "sequence"])
def test_a_custom_loss_sees_each_sample_whole(bin_dir, tmp_path, monkeypatch, aggregate):
    monkeypatch.setenv("HONE_PYTHON", sys.executable)
    (tmp_path / "own.py").write_text(CUSTOM)
    trial = Trial(bin_dir, tmp_path)
    segments = make_forest(trial.model, EPISODES, replies=True)
    segments[3]["rl_weights"] = [0.5 * weight for weight in segments[3]["rl_weights"]]
    samples = samples_of(trial, segments)

    def terms(s, _):
        return 3 * s["advantages"] * (s["new"] - s["old_logprobs"]).mean() ** 2, s["new"] * 0

    expected = trial.torch_step(rl_loss(samples, aggregate, terms)[0])
    spec = {"type": "LOSS_TYPE_CUSTOM", "import_path": "own.squared_mean", "kwargs": {"json": '{"scale": 3}'}}
    for tokens, chunk in CUTS:
        (metrics,) = trial.run(segments, spec | aggregate, 1, tokens, chunk, python={"path": [str(tmp_path)]})
        assert metrics["loss"] == pytest.approx(expected, rel=1e-4)
        assert metrics["metrics"]["loss/tokens"] == len(joined(samples, "rl_weights")["new"]) / len(samples)
        assert trial.error() < 2e-4


def test_a_batch_that_is_all_masked_changes_nothing(bin_dir, tmp_path):
    trial = Trial(bin_dir, tmp_path)
    segments = make_forest(trial.model, [(-1, 5, None), (0, 4, 0), (0, 8, 1)])
    for segment in segments[1:]:
        segment["rl_weights"] = [0] * len(segment["token_ids"])
    (metrics,) = trial.run(segments, {**LOSSES["gspo"], "reference_kl": 0.1}, token_export=True)
    assert {float(value) for value in metrics.values()} == {0}
    assert (tmp_path / "token_exports/step_1/rank_0.jsonl").read_text() == ""


def test_the_export_has_each_path_and_trains_each_token_once(bin_dir, tmp_path):
    trial = Trial(bin_dir, tmp_path)
    segments = make_forest(trial.model, EPISODES, replies=True)
    segments[1]["environment"] = "game"
    (metrics,) = trial.run(segments, LOSSES["default"], tokens=50, token_export=True)
    lines = read_lines(tmp_path / "token_exports/step_1/rank_0.jsonl")
    leaves = [3, 4, 5, 8, 9, 11, 12, 13, 14]
    assert [line["token_ids"] for line in lines] == [path_ids(segments, leaf) for leaf in leaves]
    assert [line["sample"] for line in lines] == [0, 0, 0, 1, 2, 1, 3, 4, 5]
    assert [line["env_name"] for line in lines[2:4]] == ["game", None]
    assert {line["micro_step"] for line in lines} == set(range(metrics["microBatches"]))

    def column(name):
        return torch.tensor(
            [x for line in lines for x, kept in zip(line[name], line["loss_mask"], strict=True) if kept]
        )

    samples = [{**segment, "sample": 0} if "sample" in segment else segment for segment in segments]
    s = members(samples_of(trial, samples)[0], "rl_weights")
    new = s["new"] = s["new"].detach().requires_grad_()
    terms, dropped = rl_terms(s, LOSSES["default"])
    terms.mean().backward()
    delta = new - s["logprobs"]
    expected = {
        "trainer_logprobs": new,
        "inference_logprobs": s["logprobs"],
        "advantages": s["advantages"],
        "log_importance_ratio": delta,
        "importance_ratio": delta.exp(),
        "mismatch_kl": delta.exp() - delta - 1,
        "prob_delta": new.exp() - s["logprobs"].exp(),
        "is_masked": dropped,
        "is_masked_high": dropped & (s["advantages"] > 0),
        "is_masked_low": dropped & (s["advantages"] < 0),
        "rl_weights": s["rl_weights"],
        "loss": terms / len(terms),
        "loss_gradient": new.grad,
    }
    for name, values in expected.items():
        torch.testing.assert_close(column(name), values.detach(), atol=1e-4, rtol=1e-4, msg=name)
    assert column("entropy").mean().item() == pytest.approx(metrics["entropy"], rel=1e-5)
    first = lines[0]
    assert first["position_ids"] == list(range(len(first["token_ids"])))
    assert set(first["trainer_logprobs"][:11] + first["ce_weights"]) == {None}
