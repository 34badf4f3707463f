hone_library(report DEPS hone_artifacts hone_spec)
hone_embed(report.css report.cc)
