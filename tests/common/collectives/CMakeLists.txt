hone_test(collectives TENSORS GLOBS *.cc DEPS hone_collectives)
