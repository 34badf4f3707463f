hone_program(reply_probe SOURCES reply_probe.cc DEPS hone_text)
target_compile_options(reply_probe PRIVATE -Og)
