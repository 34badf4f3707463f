hone_library(runs DEPS hone_hub hone_journal hone_proof hone_python hone_report hone_rl hone_sft hone_spec hone_workers)
