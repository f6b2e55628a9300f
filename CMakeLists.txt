cmake_minimum_required(VERSION 3.22)
project(heddle VERSION 0.1.0 LANGUAGES CXX)

option(HEDDLE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow>")

add_library(heddle_headers INTERFACE)
add_library(heddle::headers ALIAS heddle_headers)
target_include_directories(heddle_headers INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(heddle_headers INTERFACE cxx_std_20)

if(HEDDLE_BUILD_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
endif()

# Every folder of src/ and tests/ describes its own targets.
file(GLOB folders CONFIGURE_DEPENDS src/*/CMakeLists.txt)
if(HEDDLE_BUILD_TESTS)
  file(GLOB test_folders CONFIGURE_DEPENDS tests/*/CMakeLists.txt)
endif()
foreach(list IN LISTS folders test_folders)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
