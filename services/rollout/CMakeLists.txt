hone_library(rollout TENSORS DEPS hone_weights hone_rollout_http hone_service)
hone_program(hone-rollout TENSORS DEPS hone_rollout)
