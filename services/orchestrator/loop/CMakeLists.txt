hone_library(loop DEPS hone_artifacts hone_data hone_transport)
