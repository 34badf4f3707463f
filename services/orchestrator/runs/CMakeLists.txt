hone_library(runs DEPS hone_rl hone_sft hone_spec hone_workers ${SQLite3_LIBRARIES})
target_include_directories(hone_runs SYSTEM PRIVATE ${SQLite3_INCLUDE_DIRS})
