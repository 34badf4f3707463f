# RL with a tool. The episode goes on while the model calls it, and its last reply is scored.
#
#   python3 configs/calculator/make_sums.py build/calculator
#   hone run configs/calculator/calculator.yaml
name: calculator
max_steps: 50
model:
  name: Qwen/Qwen3-0.6B
  seq_len: 1024
  lora: {rank: 16}
data:
  path: ../../build/calculator/train.jsonl
  prompt_template: '{question} Put the final answer in \boxed{}.'
environments:
  - tools: [calculator.calculate]
    max_turns: 4
rewards:
  - type: math
rollout: {prompts_per_step: 8, group_size: 8, max_tokens: 128}
optim: {lr: 5e-5}
eval:
  data: {path: ../../build/calculator/held_out.jsonl}
  interval: 10
