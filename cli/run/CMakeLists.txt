hone_library(cli_run DEPS hone_artifacts hone_data hone_service hone_sft hone_spec)
set_source_files_properties(local_workers.cc PROPERTIES
  COMPILE_DEFINITIONS HONE_FOR_GPUS=$<BOOL:${HONE_CUDA}>)
