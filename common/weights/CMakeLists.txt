hone_library(weights TENSORS DEPS hone_artifacts hone_model hone_spec nlohmann_json::nlohmann_json)
