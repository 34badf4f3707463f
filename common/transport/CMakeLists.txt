hone_library(transport DEPS hone_base hone_proto)
