# Writing a phrase backwards, part one: SFT shows the model what is wanted. rl.yaml goes on from here.
#
#   python3 configs/reverse-text/make_phrases.py build/reverse-text
#   hone run configs/reverse-text/sft.yaml
algorithm: sft
epochs: 1
output_dir: ../../build/reverse-text/sft
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  seq_len: 128
  lora: {rank: 16}
data:
  path: ../../build/reverse-text/sft.jsonl
  system_prompt: Write it backwards.
optim: {lr: 1e-3}
eval:
  data: {path: ../../build/reverse-text/held_out.jsonl}
