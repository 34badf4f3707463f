hone_library(trainer TENSORS DEPS hone_artifacts hone_checkpoint hone_weights hone_loss hone_optim hone_service hone_transport)
hone_program(hone-trainer TENSORS DEPS hone_trainer)
