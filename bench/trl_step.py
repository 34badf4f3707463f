"""Times TRL's GRPOTrainer on a shape and workload of `hone bench`, and prints seconds per step."""

import argparse
import itertools
import os
import random
import statistics
import tempfile
import time

from shapes import SHAPES, WORKLOADS, Shape, Workload

# Nothing is downloaded, and TRL then reports no usage. It must be set before the imports below.
os.environ["HF_HUB_OFFLINE"] = "1"

import datasets
import peft
import tokenizers
import torch
import transformers
import trl


def time_steps(shape: Shape, work: Workload, micro_batch: int, steps: int, folder: str) -> float:
    gpu = torch.cuda.is_available()
    words = [f"t{index}" for index in range(shape.vocab_size)]
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip(words, itertools.count())), "t0"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="t0", eos_token="t1")
    config = transformers.AutoConfig.for_model(**shape.config(), tie_word_embeddings=True)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16" if gpu else "float32")

    random.seed(0)
    rows = [{"prompt": " ".join(random.choices(words[2:], k=work.prompt_tokens))} for _ in range(256)]
    # The reward is called once a step, so the gaps between its calls are whole steps.
    calls: list[float] = []

    def reward(completions: list[str], **_: object) -> list[float]:
        calls.append(time.perf_counter())
        return [random.random() for _ in completions]

    settings = trl.GRPOConfig(
        folder,
        max_steps=steps + 1,
        num_generations=work.group_size,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=work.prompts * work.group_size // micro_batch,
        max_completion_length=work.completion_tokens,
        generation_kwargs={"min_new_tokens": work.completion_tokens},
        beta=0.0,
        gradient_checkpointing=False,
        bf16=gpu,
        use_cpu=not gpu,
        disable_tqdm=True,
        logging_strategy="no",
        save_strategy="no",
        report_to=[],
    )
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear")
    data = datasets.Dataset.from_list(rows)
    trl.GRPOTrainer(model, reward, settings, data, processing_class=tokenizer, peft_config=lora).train()
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(calls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--micro-batch", type=int, default=8, help="completions in one backward pass")
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(time_steps(SHAPES[args.shape], WORKLOADS[args.workload], args.micro_batch, args.steps, folder))


if __name__ == "__main__":
    main()
