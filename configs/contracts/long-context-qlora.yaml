# hone verify RUN_DIR --contract configs/contracts/long-context-qlora.yaml
format_version: 1
require:
  runtime.device_type: cuda
  runtime.supports_bfloat16: true
  training.precision: bfloat16
  training.optimizer: paged_adamw_8bit
  training.recomputation: [full, selective]
  training.seq_len: {at_least: 8192}
kinds: [language]
# Each list holds for an adapter that trains anything of that kind.
target_modules:
  language: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]
  vision: [qkv, attn.proj, linear_fc1, linear_fc2]
  head: [lm_head]
