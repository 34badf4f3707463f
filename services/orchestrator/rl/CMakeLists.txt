hone_library(rl DEPS hone_loop hone_rewards hone_text)
