hone_program(hone-worker TENSORS DEPS hone_trainer hone_rollout)
