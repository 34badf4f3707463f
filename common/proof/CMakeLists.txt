hone_library(proof DEPS hone_api_common hone_artifacts hone_spec)
