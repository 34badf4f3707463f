hone_library(base DEPS absl::status absl::statusor absl::strings absl::str_format absl::time absl::cleanup Threads::Threads)
