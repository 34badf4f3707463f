hone_library(spec DEPS
  hone_base hone_hub hone_proto hone_text
  nlohmann_json::nlohmann_json re2::re2 utf8_range::utf8_validity yaml-cpp::yaml-cpp)
hone_embed(catalog.json catalog.cc)
