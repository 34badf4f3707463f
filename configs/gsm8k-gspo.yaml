# The GSPO recipe on GSM8K: one ratio for each sample, which moves little and so is clipped tightly.
#
#   hone run configs/gsm8k-gspo.yaml data.path=train.jsonl eval.data.path=test.jsonl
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
rollout: {prompts_per_step: 16, steps_per_batch: 4, group_size: 8, max_tokens: 512, max_staleness: 0}
advantage: {scale: group}
loss: {type: clip, ratio: sequence, aggregate: sequence, clip_low: 3e-4, clip_high: 4e-4}
optim: {lr: 1e-5}
eval:
  data: {path: gsm8k/test.jsonl}
  interval: 20
