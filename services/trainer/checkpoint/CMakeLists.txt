hone_library(checkpoint TENSORS DEPS hone_artifacts hone_weights)
