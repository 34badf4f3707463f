hone_test(api GLOBS *.cc DEPS hone_api)
