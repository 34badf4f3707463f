hone_library(sampling DEPS hone_artifacts hone_data hone_rewards hone_text)
