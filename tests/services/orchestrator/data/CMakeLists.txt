hone_test(inputs GLOBS *.cc files/*.cc ../../../common/hub/*.cc ../../../common/spec/*.cc DEPS hone_data)
