hone_library(api_common DEPS hone_base OpenSSL::Crypto)
