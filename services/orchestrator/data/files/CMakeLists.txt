hone_library(data_files DEPS hone_base hone_hub hone_spec absl::crc32c simdjson::simdjson Arrow::arrow_shared Parquet::parquet_shared)
