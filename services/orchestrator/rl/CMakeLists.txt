hone_library(rl DEPS hone_loop)
