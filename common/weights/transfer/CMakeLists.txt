hone_library(transfer TENSORS DEPS hone_collectives hone_service hone_weights hwy::hwy)
