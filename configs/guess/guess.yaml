# A guessing game of three turns, small enough for a CPU. The game makes its own tasks.
# It needs a Python with grpcio and protobuf.
#
#   hone run configs/guess/guess.yaml
name: guess
max_steps: 30
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  seq_len: 256
  lora: {rank: 16}
environments:
  - import_path: game.GuessingGame
    kwargs: {largest: 7, tries: 3}
rollout: {prompts_per_step: 8, group_size: 4, max_tokens: 2, max_staleness: 0}
optim: {lr: 2e-4}
eval:
  data: {max_samples: 50}
