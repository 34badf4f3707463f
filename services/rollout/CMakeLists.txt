hone_library(rollout TENSORS DEPS hone_weights hone_service)
hone_program(hone-rollout TENSORS DEPS hone_rollout)
