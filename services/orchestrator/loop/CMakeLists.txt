hone_library(loop DEPS hone_sampling hone_transport)
