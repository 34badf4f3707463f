# SFT on GSM8K's worked answers. Each line of the data has a `question` and an `answer`.
#
#   hone run configs/gsm8k-sft.yaml data.path=train.jsonl eval.data.path=test.jsonl
algorithm: sft
epochs: 1
model:
  name: Qwen/Qwen3-0.6B
  lora: {rank: 16}
data: {path: gsm8k/train.jsonl}
scheduler: {type: cosine, warmup_ratio: 0.03}
eval:
  data: {path: gsm8k/test.jsonl, max_samples: 200}
  interval: 100
