hone_library(data_files DEPS
  hone_base hone_hub hone_images hone_proto hone_text absl::hash yaml-cpp::yaml-cpp simdjson::simdjson Arrow::arrow_shared Parquet::parquet_shared)
