hone_library(rl DEPS hone_artifacts hone_data hone_rewards hone_text hone_transport)
