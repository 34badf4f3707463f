hone_program(hone DEPS hone_cli_plan hone_cli_remote hone_cli_run hone_inspect CLI11::CLI11)
target_compile_definitions(hone PRIVATE HONE_VERSION="${PROJECT_VERSION}")
# CLI11 is slow to optimise, and runs once. Not -O0: the linker would give the whole program this
# file's slow copies of std::string's functions.
target_compile_options(hone PRIVATE -Og)
