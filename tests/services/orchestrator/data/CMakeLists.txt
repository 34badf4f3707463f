hone_test(inputs GLOBS *.cc ../../../common/hub/*.cc ../../../common/spec/*.cc DEPS hone_data)
