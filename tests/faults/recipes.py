"""The runs that the harness submits, and the clusters that it submits them to."""

import shutil
from dataclasses import dataclass

from support.runs import write_lines

STEPS = 90
EVAL_INTERVAL = 20
CHECKPOINT_INTERVAL = 11


@dataclass(frozen=True)
class Layout:
    programs: tuple[str, ...]
    placement: str
    # The runs of a wave are submitted together, and the next wave when all have ended.
    waves: tuple[tuple[str, ...], ...]
    ranks: int = 0  # of a trainer that is not among the programs

    @property
    def settings(self):
        return {"placement": self.placement, **({"parallel": {"trainers": self.ranks}} if self.ranks else {})}

    @property
    def tenants(self):
        return max(map(len, self.waves))


ALONE = (("grpo-sync",), ("sft-lora",), ("grpo-stale",), ("sft-full",), ("grpo-full",), ("grpo-stale-grpc",))
TOGETHER = (("sft-lora", "grpo-sync", "grpo-stale-grpc"), ("grpo-stale", "grpo-sync-grpc", "sft-lora"))
# Ranks round differently from the lone trainer that checks a stale run.
REPEATABLE = (("sft-full",), ("grpo-sync",), ("sft-lora",), ("grpo-full-nccl",))
LAYOUTS = {
    "colocated": Layout(("worker",), "colocated", (*ALONE, ("grpo-sync-grpc",))),
    "split": Layout(("trainer", "rollout", "rollout"), "split", ALONE),
    "colocated-tenants": Layout(("worker",), "colocated", TOGETHER),
    "split-tenants": Layout(("trainer", "trainer", "rollout", "rollout"), "split", TOGETHER),
    "ranks": Layout(("rollout",), "split", REPEATABLE, ranks=2),
}

SFT = {
    "algorithm": "sft",
    "batch_size": 5,
    "data": {"path": "chats.jsonl"},
    "eval": {"data": {"path": "held-out-chats.jsonl"}, "interval": EVAL_INTERVAL},
}
# A random model starts with a letter half of the time, so some groups have no signal and are dropped.
GRPO = {
    "data": {"path": "prompts.jsonl"},
    "rewards": [{"type": "regex", "pattern": "^[a-zA-Z]"}],
    "eval": {"data": {"path": "held-out-prompts.jsonl"}, "interval": EVAL_INTERVAL},
}
RANDOM = {**GRPO, "rewards": [{"type": "random"}]}
GRPC = {"rollout_transport": {"type": "grpc"}, "weight_broadcast": {"type": "filesystem"}}


def _rollout(staleness):
    return {"rollout": {"prompts_per_step": 3, "group_size": 4, "max_tokens": 4, "max_staleness": staleness}}


# Each with its adapter, or None to train all the weights.
RECIPES = {
    "sft-lora": (SFT, {"rank": 4, "dropout": 0.1}),
    "sft-full": ({**SFT, "rollout_transport": {"type": "grpc"}}, None),
    "grpo-sync": ({**GRPO, **_rollout(0)}, {"rank": 8}),
    "grpo-sync-grpc": ({**RANDOM, **_rollout(0), **GRPC}, {"rank": 4}),
    "grpo-full": ({**RANDOM, **_rollout(0)}, None),
    "grpo-full-nccl": ({**RANDOM, **_rollout(0), "weight_broadcast": {"type": "nccl"}}, None),
    "grpo-stale": ({**GRPO, **_rollout(1)}, {"rank": 8}),
    "grpo-stale-grpc": ({**RANDOM, **_rollout(3), **GRPC}, {"rank": 16}),
}


def spec_of(recipe, **changes):
    """Its paths are relative to the data root."""
    settings, lora = RECIPES[recipe]
    if "rollout" not in settings:
        changes.pop("placement", None)
    return {
        "name": recipe,
        "device": "cpu",
        "max_steps": STEPS,
        # How a batch is split changes the rounding, and by default it follows the free memory.
        "max_micro_batch_tokens": 512,
        "model": {"name": "model", "seq_len": 64, **({"lora": lora} if lora else {})},
        "optim": {"lr": 0.0005},
        "scheduler": {"type": "cosine", "warmup_steps": 4},
        "ckpt": {"interval": CHECKPOINT_INTERVAL},
        **settings,
        **changes,
    }


def samples(spec):
    return "rollout" in spec


def is_repeatable(spec):
    return not samples(spec) or spec["rollout"]["max_staleness"] == 0


def writes_snapshots(spec):
    if spec.get("weight_broadcast") == {"type": "nccl"}:
        return False
    return samples(spec) and (spec.get("placement") == "split" or "weight_broadcast" in spec)


def make_data_root(folder, model):
    shutil.copytree(model, folder / "model")
    prompts = [{"prompt": f"Count {'x' * (i % 5)}{i}"} for i in range(44)]
    chats = [
        {"messages": [{"role": "user", "content": f"Say {i}"}, {"role": "assistant", "content": f"{i} " * n}]}
        for i, n in enumerate([1, 2, 3, 4, 5, 6, 7] * 6)
    ]
    for name, rows in (("prompts", prompts), ("chats", chats)):
        write_lines(folder / f"{name}.jsonl", rows[:-4])
        write_lines(folder / f"held-out-{name}.jsonl", rows[-4:])
    return folder
