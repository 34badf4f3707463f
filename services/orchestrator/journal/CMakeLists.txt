hone_library(journal DEPS hone_artifacts hone_sampling ${SQLite3_LIBRARIES})
target_include_directories(hone_journal SYSTEM PRIVATE ${SQLite3_INCLUDE_DIRS})
