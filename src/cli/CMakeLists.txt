find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(fmt REQUIRED)

# Everything in this folder is part of the program; a command's file registers it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(heddle_cli ${sources})
set_target_properties(heddle_cli PROPERTIES OUTPUT_NAME heddle)
target_include_directories(heddle_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(heddle_cli PRIVATE heddle_runtime CLI11::CLI11 nlohmann_json::nlohmann_json fmt::fmt-header-only)
# Commands only read arguments and print, and their headers take three times as long to optimise as to compile.
target_compile_options(heddle_cli PRIVATE -O0)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS HEDDLE_VERSION="${PROJECT_VERSION}")
heddle_link_standalone(heddle_cli)
