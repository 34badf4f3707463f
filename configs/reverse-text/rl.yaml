# Writing a phrase backwards, part two: RL on the adapter from sft.yaml. A near miss earns most of the reward.
#
#   hone run configs/reverse-text/rl.yaml
max_steps: 20
output_dir: ../../build/reverse-text/rl
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  seq_len: 128
  lora: {rank: 16, adapter_path: ../../build/reverse-text/sft/adapter}
data:
  path: ../../build/reverse-text/rl.jsonl
  system_prompt: Write it backwards.
rewards:
  - type: similarity
rollout: {prompts_per_step: 8, group_size: 8, max_tokens: 32, max_staleness: 0}
optim: {lr: 1e-4}
eval:
  data: {path: ../../build/reverse-text/held_out.jsonl}
