hone_library(runs DEPS hone_hub hone_journal hone_rl hone_sft hone_spec hone_workers)
