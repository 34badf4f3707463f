# Writes package_files.cc, which holds the modules in the folder PACKAGE.
file(GLOB modules RELATIVE ${PACKAGE} ${PACKAGE}/*.py)
foreach(module IN LISTS modules)
  file(READ ${PACKAGE}/${module} text)
  string(APPEND entries "{\"${module}\", R\"module(${text})module\"},\n")
endforeach()
file(WRITE package_files.cc "#include \"common/python/package_files.h\"\n"
  "std::vector<hone::PackageFile> hone::PackageFiles() { return {\n${entries}}; }\n")
