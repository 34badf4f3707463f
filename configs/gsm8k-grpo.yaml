# The GRPO recipe on GSM8K: a clipped ratio, a mean over each sample, and a KL to the starting policy.
#
#   hone run configs/gsm8k-grpo.yaml data.path=train.jsonl eval.data.path=test.jsonl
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
rollout: {prompts_per_step: 32, group_size: 8, max_tokens: 512, max_staleness: 0}
advantage: {scale: group, filters: []}
loss: {type: clip, aggregate: sequence, reference_kl: 0.04}
optim: {lr: 1e-5}
eval:
  data: {path: gsm8k/test.jsonl}
  interval: 20
