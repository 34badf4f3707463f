hone_library(transport DEPS absl::crc32c hone_base hone_proto)
