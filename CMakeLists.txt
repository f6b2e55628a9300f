cmake_minimum_required(VERSION 3.22)
project(heddle VERSION 0.1.0 LANGUAGES CXX)

option(HEDDLE_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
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

add_library(heddle_headers INTERFACE)
add_library(heddle::headers ALIAS heddle_headers)
target_include_directories(heddle_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(heddle_headers INTERFACE cxx_std_20)

include(cmake/Embed.cmake)
include(cmake/Cuda.cmake)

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

heddle_add_folders(src/*)
if(HEDDLE_BUILD_TESTS)
  include(cmake/Tests.cmake)
  heddle_add_folders(tests/* examples bench)
  heddle_ship(heddle_cli heddle)
  configure_file(bench/suite.tsv ${HEDDLE_GPU_TESTS_DIR}/suite.tsv COPYONLY)
endif()
