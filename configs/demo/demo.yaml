# `make demo`: a small model learns to answer with just the field that it is asked for.
name: demo
max_steps: 20
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 16}
data:
  path: ../../build/demo/train.jsonl  # written by make_data.py
  system_prompt: Answer with one word or number.
  prompt_template: "{record}\n\n{field}?"  # a full question makes a right sample six times rarer
rewards:
  - {name: strict, type: exact}
rollout: {prompts_per_step: 8, group_size: 8, max_tokens: 12, max_staleness: 0}
optim: {lr: 2e-4}
eval:
  data: {path: ../../build/demo/held_out.jsonl}
  max_tokens: 24
  rewards:
    - {name: strict, type: exact}
    - {name: lenient, type: regex, pattern: '(?i)\b{answer}\b', weight: 0}
