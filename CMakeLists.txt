cmake_minimum_required(VERSION 3.22)
project(
  heddle
  VERSION 0.2.0
  DESCRIPTION "Tensor-core kernels that derive their own data movement"
  LANGUAGES CXX)

option(HEDDLE_BUILD_LIBRARY "Provide heddle::heddle, and not only heddle::headers" ON)
option(HEDDLE_BUILD_CLI "Build the heddle command" ${PROJECT_IS_TOP_LEVEL})
option(HEDDLE_BUILD_TESTS "Build the tests, examples and benchmarks" OFF)
option(HEDDLE_INSTALL "Generate the rules for cmake --install and CPack" ${PROJECT_IS_TOP_LEVEL})
option(HEDDLE_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Debug, Release or RelWithDebInfo" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# GCC's plain -Wshadow takes a scoped enumerator such as Type::u8 for a shadow of the type u8.
add_compile_options(-Wall -Wextra $<IF:$<CXX_COMPILER_ID:GNU>,-Wshadow=local,-Wshadow> $<$<BOOL:${HEDDLE_WERROR}>:-Werror>)

# The program then needs only the C library of the machine that it is copied to.
function(heddle_link_standalone target)
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc)
endfunction()

# Every folder describes its own targets.
function(heddle_add_folders)
  foreach(pattern IN LISTS ARGN)
    file(GLOB lists CONFIGURE_DEPENDS ${pattern}/CMakeLists.txt)
    foreach(list IN LISTS lists)
      cmake_path(GET list PARENT_PATH folder)
      add_subdirectory(${folder})
    endforeach()
  endforeach()
endfunction()

include(cmake/Check.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)
include(cmake/Headers.cmake)
include(cmake/Precompile.cmake)

add_library(heddle_headers INTERFACE)
add_library(heddle::headers ALIAS heddle_headers)
target_include_directories(heddle_headers INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(heddle_headers INTERFACE cxx_std_20)
heddle_require_cuda_20(heddle_headers)

# scikit-build-core sets SKBUILD when it builds the Python package, which contains the command.
if(HEDDLE_BUILD_TESTS OR SKBUILD OR (HEDDLE_BUILD_LIBRARY AND HEDDLE_BUILD_CLI))
  include(cmake/Cuda.cmake)
  heddle_require(fmt CLI11 nlohmann_json)
  heddle_add_folders(src/*)
elseif(HEDDLE_BUILD_LIBRARY)
  heddle_require(fmt)
  add_subdirectory(src/runtime EXCLUDE_FROM_ALL)
  add_subdirectory(src/ops EXCLUDE_FROM_ALL)
endif()
heddle_precompile(heddle heddle_analysis heddle_checker heddle_commands heddle_cudart heddle_draw heddle_emulator heddle_harness heddle_runtime)

# One archive for callers, who see nothing of src/.
if(TARGET heddle)
  add_library(heddle_library STATIC $<TARGET_OBJECTS:heddle> $<TARGET_OBJECTS:heddle_runtime>)
  add_library(heddle::heddle ALIAS heddle_library)
  # Not Threads::Threads, which a project in CUDA alone cannot find.
  target_link_libraries(heddle_library PUBLIC heddle::headers PRIVATE pthread ${CMAKE_DL_LIBS})
  set_target_properties(heddle_library PROPERTIES OUTPUT_NAME heddle EXPORT_NAME heddle LINKER_LANGUAGE CXX
                                                  ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  if(NOT HEDDLE_INSTALL)
    set_target_properties(heddle_library PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endif()

if(HEDDLE_BUILD_TESTS OR SKBUILD)
  # The python3 on the PATH, for which scripts/setup installs.
  set(Python_FIND_UNVERSIONED_NAMES FIRST)
  set(Python3_FIND_UNVERSIONED_NAMES FIRST)
  heddle_add_folders(python)
endif()
if(HEDDLE_INSTALL AND NOT SKBUILD)
  include(cmake/Install.cmake)
endif()
if(HEDDLE_BUILD_TESTS)
  include(cmake/Tests.cmake)
  heddle_add_folders(tests/* examples bench tools/*)
  heddle_ship(heddle_cli heddle)
  configure_file(bench/suite.tsv ${HEDDLE_GPU_TESTS_DIR}/suite.tsv COPYONLY)
endif()
