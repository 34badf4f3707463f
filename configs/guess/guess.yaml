# A guessing game of three turns, small enough for a CPU. The game makes its own tasks.
#
#   hone run configs/guess/guess.yaml
name: guess
max_steps: 40
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  seq_len: 256
  lora: {rank: 16}
environments:
  - import_path: game.GuessingGame
    kwargs: {largest: 7}
    max_turns: 3
rollout: {prompts_per_step: 4, group_size: 8, max_tokens: 3, max_staleness: 0}
optim: {lr: 3e-4}
