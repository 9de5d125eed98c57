find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE ${binding_sources})
batchtree_group_by_room(_core ${binding_sources})
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/python)
target_include_directories(_core SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(_core PRIVATE batchtree fmt::fmt)
target_compile_definitions(_core PRIVATE BATCHTREE_VERSION="${PROJECT_VERSION}")
target_compile_options(_core PRIVATE ${batchtree_warnings} $<$<CONFIG:Release>:-O2>)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Any other symbol could take the place of one in torch, JAX or Pillow, or be replaced by theirs.
  target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()

nanobind_add_stub(core_stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core
                  INCLUDE_PRIVATE)

install(TARGETS _core LIBRARY DESTINATION batchtree)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION batchtree)
