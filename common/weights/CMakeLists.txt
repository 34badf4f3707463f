hone_library(weights TENSORS DEPS hone_model hone_proto nlohmann_json::nlohmann_json)
