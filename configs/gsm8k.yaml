# GRPO on GSM8K, for one GPU. Each line of the data has a `question` and an `answer`.
#
#   hone run configs/gsm8k.yaml data.path=train.jsonl eval.data.path=test.jsonl
name: gsm8k
algorithm: grpo
max_steps: 100
model:
  name: Qwen/Qwen3-0.6B
  lora: {rank: 16}
data:
  path: gsm8k/train.jsonl
  prompt_template: '{question} Put the final answer in \boxed{}.'
  answer_column: answer
rewards:
  - type: math
rollout: {prompts_per_step: 32, group_size: 8, max_tokens: 512}
optim: {lr: 1e-5}
eval:
  data: {path: gsm8k/test.jsonl}
  interval: 25
