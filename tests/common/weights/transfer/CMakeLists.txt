hone_test(transfer TENSORS GLOBS *.cc DEPS hone_transfer)
