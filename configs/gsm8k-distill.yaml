# Distillation on GSM8K: a larger model scores each token that the student samples. The reward is
# only watched.
#
#   hone run configs/gsm8k-distill.yaml data.path=train.jsonl eval.data.path=test.jsonl
algorithm: distill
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
rollout: {prompts_per_step: 64, group_size: 4, max_tokens: 512}
loss: {teacher: Qwen/Qwen3-4B}
optim: {lr: 1e-4}
eval:
  data: {path: gsm8k/test.jsonl}
  interval: 20
