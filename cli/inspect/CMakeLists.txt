hone_library(inspect DEPS hone_artifacts hone_data hone_hub hone_proof hone_report hone_rewards hone_spec hone_text)
