hone_test(context TENSORS GLOBS *.cc ../compression/*.cc DEPS hone_compression hone_context)
