hone_library(weights TENSORS DEPS hone_model hone_spec nlohmann_json::nlohmann_json)
