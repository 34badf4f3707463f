hone_test(user_code GLOBS *_test.cc ../../../common/python/*.cc DEPS hone_rewards)
hone_program(user_code_probe SOURCES user_code_probe.cc DEPS hone_rewards)
target_compile_options(user_code_probe PRIVATE -Og)
