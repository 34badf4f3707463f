# The DAPO recipe on GSM8K: more room to rise than to fall, a mean over all tokens, no truncated
# completions, and new prompts in place of groups with no signal.
#
#   hone run configs/gsm8k-dapo.yaml data.path=train.jsonl eval.data.path=test.jsonl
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
rollout:
  prompts_per_step: 16
  steps_per_batch: 4
  group_size: 8
  max_tokens: 512
  max_staleness: 0
  mask_truncated: true
advantage: {scale: group, refill: true}
loss: {type: clip, clip_low: 0.2, clip_high: 0.28}
optim: {lr: 1e-5}
eval:
  data: {path: gsm8k/test.jsonl}
  interval: 20
