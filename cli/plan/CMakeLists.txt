hone_library(cli_plan DEPS hone_cli_run)
