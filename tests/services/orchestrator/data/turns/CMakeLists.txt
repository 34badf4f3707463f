hone_program(turns_probe SOURCES turns_probe.cc DEPS hone_data)
