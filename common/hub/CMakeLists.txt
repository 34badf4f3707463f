hone_library(hub DEPS hone_base nlohmann_json::nlohmann_json CURL::libcurl OpenSSL::Crypto re2::re2)
