hone_test(orchestration GLOBS *.cc ../../../common/service/*.cc DEPS hone_cli_run hone_rl hone_workers)
