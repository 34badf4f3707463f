# None of these opens a socket, so they also run under ThreadSanitizer.
hone_test(orchestration GLOBS *.cc ../runs/*.cc ../workers/*.cc ../journal/*.cc
  ../../../cli/run/*.cc DEPS hone_cli_run hone_runs)
hone_test(worker_link GLOBS ../../../common/service/*.cc DEPS hone_workers)
