"""Trains with TRL's GRPOTrainer as a resolved spec of bench/learning.py says, and prints the curve."""

import argparse
import json
import os
import re
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

# hone has downloaded the model, and TRL then reports no usage. It must be set before the imports below.
os.environ["HF_HUB_OFFLINE"] = "1"

import datasets
import peft
import transformers
import trl


def read_prompts(data: dict[str, Any]) -> datasets.Dataset:
    def conversation(row: dict[str, str]) -> list[dict[str, str]]:
        question = re.sub(r"\{(\w+)\}", lambda column: row[column[1]], data["prompt_template"])
        return [{"role": "system", "content": data["system_prompt"]}, {"role": "user", "content": question}]

    rows = map(json.loads, Path(data["path"]).read_text().splitlines())
    return datasets.Dataset.from_list(
        [{"prompt": conversation(row), "answer": row["answer"]} for row in rows]
    )


def settings_of(spec: dict[str, Any], micro_batch: int, folder: str) -> trl.GRPOConfig:
    rollout, loss, optim = spec["rollout"], spec["loss"], spec["optim"]
    return trl.GRPOConfig(
        folder,
        seed=spec["seed"],
        max_steps=spec["max_steps"],
        shuffle_dataset=False,
        num_generations=rollout["group_size"],
        max_completion_length=rollout["max_tokens"],
        temperature=rollout["temperature"],
        scale_rewards=spec["advantage"]["scale"],
        loss_type="dapo",
        epsilon=loss["clip_low"],
        epsilon_high=loss["clip_high"],
        beta=loss["reference_kl"],
        learning_rate=optim["lr"],
        lr_scheduler_type="constant",
        weight_decay=optim["weight_decay"],
        max_grad_norm=optim["max_norm"],
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=rollout["prompts_per_step"] * rollout["group_size"] // micro_batch,
        # Both are on by default, and slow on a CPU with no bf16 units.
        gradient_checkpointing=False,
        bf16=False,
        use_cpu=True,
        disable_tqdm=True,
        logging_strategy="no",
        save_strategy="no",
        report_to=[],
    )


def train(spec: dict[str, Any], micro_batch: int, folder: str) -> dict[str, list[float]]:
    rewards: list[float] = []
    times: list[float] = []

    def exact(completions: list[list[dict[str, str]]], answer: list[str], **_: object) -> list[float]:
        pairs = zip(completions, answer, strict=True)
        scores = [float(reply[0]["content"].strip() == right) for reply, right in pairs]
        rewards.append(statistics.mean(scores))
        return scores

    def note_time(*_: object, **__: object) -> None:
        times.append(time.perf_counter())

    clock = transformers.TrainerCallback()
    clock.on_train_begin = clock.on_step_end = note_time
    lora = spec["model"]["lora"]
    adapter = peft.LoraConfig(
        task_type="CAUSAL_LM", r=lora["rank"], lora_alpha=lora["alpha"], target_modules="all-linear"
    )
    transformers.set_seed(spec["seed"])
    model = transformers.AutoModelForCausalLM.from_pretrained(spec["model"]["name"], dtype="float32")
    settings = settings_of(spec, micro_batch, folder)
    prompts = read_prompts(spec["data"])
    trl.GRPOTrainer(model, exact, settings, prompts, peft_config=adapter, callbacks=[clock]).train()
    return {"rewards": rewards, "seconds": [moment - times[0] for moment in times[1:]]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", type=Path, help="what `hone config --json` prints")
    parser.add_argument("--micro-batch", type=int, default=8, help="completions in one backward pass")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(train(json.loads(args.spec.read_text()), args.micro_batch, folder)))


if __name__ == "__main__":
    main()
