hone_library(images DEPS hone_base hone_hub hone_proto OpenSSL::Crypto PNG::PNG PkgConfig::Pictures)
