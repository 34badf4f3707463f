hone_library(artifacts DEPS hone_base hone_proto nlohmann_json::nlohmann_json OpenSSL::Crypto)
target_compile_definitions(hone_artifacts PRIVATE HONE_VERSION="${PROJECT_VERSION}")
