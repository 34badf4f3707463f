"""Prints the seconds that TRL's SFTTrainer takes on a CPU for the steps after its first."""

import argparse
import json
import tempfile
import time
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, TrainerCallback
from trl import SFTConfig, SFTTrainer


class Clock(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.ends.append(time.perf_counter())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", help="JSON Lines of prompt and completion")
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--lora", action="store_true")
    parser.add_argument("--settings", type=json.loads, default={}, help="more of SFTConfig, as JSON")
    args = parser.parse_args()

    settings = {"per_device_train_batch_size": 1, **args.settings}
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        config = SFTConfig(
            folder,
            gradient_accumulation_steps=args.batch_size // settings["per_device_train_batch_size"],
            num_train_epochs=1,
            train_sampling_strategy="sequential",
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            optim="adamw_torch_fused",
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            **settings,
        )
        SFTTrainer(
            AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32),
            config,
            train_dataset=Dataset.from_json(args.data, cache_dir=folder),
            peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear") if args.lora else None,
            callbacks=[clock],
        ).train()
    print(clock.ends[-1] - clock.ends[0])


if __name__ == "__main__":
    main()
