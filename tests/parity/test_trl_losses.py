"""`loss.type: clip` against the loss that TRL's own GRPOTrainer computes on padded rows."""

import datasets
import pytest
import torch
import trl
from parity.loss_cases import TEMPERATURE, Trial, make_forest, scored
from support.tiny_models import character_tokenizer
from torch.nn.utils.rnn import pad_sequence

GROUPS = [(-1, 9, None), (0, 1, 0), (0, 14, 1), (0, 6, 2), (-1, 15, None), (4, 11, 3), (4, 3, 4), (4, 20, 5)]
SEQUENCE = "LOSS_SCOPE_SEQUENCE"
# hone's settings, and TRL's.
RECIPES = {
    "grpo": ({"aggregate": SEQUENCE, "reference_kl": 0.5}, {"loss_type": "grpo", "beta": 0.5}),
    "dapo": ({"clip_high": 0.28}, {"loss_type": "dapo", "epsilon_high": 0.28}),
    "gspo": (
        {"aggregate": SEQUENCE, "ratio": SEQUENCE, "clip_low": 0.1, "clip_high": 0.12, "reference_kl": 0.5},
        {
            "loss_type": "grpo",
            "importance_sampling_level": "sequence",
            "epsilon": 0.1,
            "epsilon_high": 0.12,
            "beta": 0.5,
        },
    ),
}


def trl_inputs(trial, segments):
    rows = [index for index, segment in enumerate(segments) if "sample" in segment]

    def padded(values, side="right"):
        return pad_sequence([torch.as_tensor(x) for x in values], batch_first=True, padding_side=side)

    prompts = [segments[segments[row]["parent"]]["token_ids"] for row in rows]
    completions = [segments[row]["token_ids"] for row in rows]
    with torch.no_grad():
        inputs = {
            "prompt_ids": padded(prompts, "left"),
            "prompt_mask": padded([[1] * len(ids) for ids in prompts], "left"),
            "completion_ids": padded(completions),
            "completion_mask": padded([[1] * len(ids) for ids in completions]),
            "tool_mask": padded([segments[row]["rl_weights"] for row in rows]).int(),
            "advantages": torch.tensor([segments[row]["advantages"][0] for row in rows]),
            "ref_per_token_logps": padded([scored(trial.start, segments, row) for row in rows]),
        }
    if "old_logprobs" in segments[1]:
        inputs["old_per_token_logps"] = padded([segments[row]["old_logprobs"] for row in rows])
    return inputs | {"num_items_in_batch": inputs["tool_mask"].sum()}


@pytest.mark.parametrize("old", [False, True], ids=["first-step", "later-step"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_two_steps_match_trl(bin_dir, tmp_path, recipe, old):
    ours, theirs = RECIPES[recipe]
    trial = Trial(bin_dir, tmp_path)
    segments = make_forest(trial.model, GROUPS, seed=1, replies=True, old=old)
    settings = trl.GRPOConfig(
        str(tmp_path / "trl"),
        temperature=TEMPERATURE,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        report_to=[],
        **theirs,
    )
    oracle = trl.GRPOTrainer(
        trial.model,
        lambda completions, **_: [0.0] * len(completions),
        settings,
        datasets.Dataset.from_list([{"prompt": "x"}]),
        processing_class=character_tokenizer(),
    )
    inputs, logged = trl_inputs(trial, segments), oracle._metrics["eval"]
    for metrics in trial.run(segments, {"type": "LOSS_TYPE_CLIP", **ours}, steps=2, tokens=30, chunk=8):
        expected = trial.torch_step(oracle.compute_loss(trial.model, inputs))
        assert metrics["loss"] == pytest.approx(expected, rel=1e-4, abs=1e-6)
        assert metrics["entropy"] == pytest.approx(logged["entropy"][-1], rel=1e-4)
        if "beta" in theirs:
            assert metrics["metrics"]["reference_kl"] == pytest.approx(logged["kl"][-1], rel=1e-3, abs=1e-7)
        if recipe != "gspo":  # there TRL counts samples, and hone their tokens
            for side in ("low", "high"):
                share = logged[f"clip_ratio/{side}_mean"][-1]
                assert metrics["metrics"][f"clipped_{side}"] == pytest.approx(share)
    assert (sum(logged["clip_ratio/region_mean"]) > 0) == old
    assert trial.error() < 5e-4
