# Cargo builds in CARGO_TARGET_DIR, which checkouts may share, so the archive is copied out of it.
find_program(CARGO cargo REQUIRED)
set(cargo_target ${CMAKE_CURRENT_BINARY_DIR}/cargo)
if(DEFINED ENV{CARGO_TARGET_DIR})
  set(cargo_target $ENV{CARGO_TARGET_DIR})
endif()
set(archive ${CMAKE_CURRENT_BINARY_DIR}/libhone_text_rust.a)
file(GLOB crate CONFIGURE_DEPENDS rust/Cargo.* rust/src/*.rs)
add_custom_command(OUTPUT ${archive} DEPENDS ${crate}
  COMMAND ${CARGO} build --release --locked --quiet --target-dir ${cargo_target}
  COMMAND ${CMAKE_COMMAND} -E copy ${cargo_target}/release/libhone_text_rust.a ${archive}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/rust
  COMMENT "Building the tokenizers and minijinja crates")
add_custom_target(hone_text_cargo DEPENDS ${archive})

# As an imported library it holds up only links, so the C++ files compile while Cargo works.
add_library(hone_text_rust STATIC IMPORTED GLOBAL)
set_target_properties(hone_text_rust PROPERTIES IMPORTED_LOCATION ${archive})
target_link_libraries(hone_text_rust INTERFACE Threads::Threads ${CMAKE_DL_LIBS} m rt)

hone_library(text DEPS
  hone_base hone_text_rust nlohmann_json::nlohmann_json re2::re2 simdjson::simdjson)
