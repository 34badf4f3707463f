hone_library(workers DEPS hone_service hone_spec)
