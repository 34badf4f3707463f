hone_program(optimizer_probe TENSORS SOURCES optimizer_probe.cc DEPS hone_optim hone_weights)
hone_test(optim TENSORS GLOBS *_test.cc DEPS hone_optim)
