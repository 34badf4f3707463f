hone_library(cli_run DEPS hone_artifacts hone_data hone_service hone_sft hone_spec)
