hone_library(artifacts DEPS hone_base hone_hub hone_proto nlohmann_json::nlohmann_json absl::crc32c)
target_compile_definitions(hone_artifacts PRIVATE HONE_VERSION="${PROJECT_VERSION}")
