hone_library(sft DEPS hone_loop)
