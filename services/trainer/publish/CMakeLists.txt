hone_library(publish TENSORS DEPS hone_parallel hone_transfer)
