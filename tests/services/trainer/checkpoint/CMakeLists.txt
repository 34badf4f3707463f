hone_test(checkpoint TENSORS GLOBS *.cc DEPS hone_checkpoint)
