# How tests are added. Each binary is one CTest test, and keeps its compiled kernels in the build folder.
enable_testing()
find_package(GTest REQUIRED)

# `gpu-tests` fills a folder that can be copied to a machine with a GPU.
set(HEDDLE_GPU_TESTS_DIR ${PROJECT_BINARY_DIR}/gpu-tests)
add_custom_target(gpu-tests)
configure_file(${PROJECT_SOURCE_DIR}/scripts/run-gpu-tests ${HEDDLE_GPU_TESTS_DIR}/run COPYONLY)

# heddle_ship(TARGET PATH) puts a stripped copy of a program at PATH in that folder. `run` runs those under tests/.
function(heddle_ship target path)
  set(copy ${HEDDLE_GPU_TESTS_DIR}/${path})
  cmake_path(GET copy PARENT_PATH folder)
  add_custom_target(
    ship_${target}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND ${CMAKE_STRIP} $<TARGET_FILE:${target}> -o ${copy}
    VERBATIM)
  add_dependencies(gpu-tests ship_${target})
endfunction()

# `make quick` runs the tests with the label `quick`, which take seconds each and need no nvcc. Those in plain C++ are
# also what `make sanitize-quick` runs.
set(heddle_quick_tests
    analysis_test device_test draw_test emulator_test fuzz_seeds_test gemm_plan_test harness_test layout_test
    python_batches_test check_skips cli_test_epilogue cli_test_input cli_test_main draw_pictures includes released_python)
add_custom_target(quick-host-tests)
add_custom_target(quick-tests)
add_dependencies(quick-tests quick-host-tests heddle_cli)
if(TARGET heddle_python)
  add_dependencies(quick-tests heddle_python)
endif()

# CTest starts these first. A new build has no record of times, and could leave one to run alone at the end.
set(heddle_slow_tests attention_test chain_test conv_test epilogue_test gemm_test grouped_test planned_kernels_test python python_torch)

# heddle_register_test(NAME COMMAND...): status 77 is a skip.
function(heddle_register_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT $<IF:$<CONFIG:Sanitize>,7200,1800> ENVIRONMENT
                                          HEDDLE_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
  if(name IN_LIST heddle_quick_tests)
    set_property(TEST ${name} APPEND PROPERTY LABELS quick)
  elseif(name IN_LIST heddle_slow_tests)
    set_tests_properties(${name} PROPERTIES COST 1000)
  endif()
endfunction()

# A program, so that its precompiled headers have the options of the tests that share them.
file(CONFIGURE OUTPUT test_headers.cpp CONTENT "")
add_executable(heddle_test_headers EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/test_headers.cpp)
target_link_libraries(heddle_test_headers PRIVATE GTest::gtest_main)
target_compile_options(heddle_test_headers PRIVATE -O0)
heddle_precompile(heddle_test_headers HEADERS <gtest/gtest.h>)

# `host-tests` builds the tests in plain C++, which have the label `host`.
add_custom_target(host-tests)

# heddle_add_test(NAME SOURCES... [LIBRARIES ...] [SHIP]): GoogleTest in plain C++. SHIP adds it to the GPU tests.
function(heddle_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SHIP" "" "LIBRARIES")
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE heddle::headers ${arg_LIBRARIES} GTest::gtest_main)
  # Optimising GoogleTest's macros takes longer than running them.
  target_compile_options(${name} PRIVATE -O0)
  # So does reading its headers for each file, so a program's files are compiled as one.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(${name} REUSE_FROM heddle_test_headers)
  endif()
  heddle_register_test(${name} ${name})
  set_property(TEST ${name} APPEND PROPERTY LABELS host)
  add_dependencies(host-tests ${name})
  if(name IN_LIST heddle_quick_tests)
    add_dependencies(quick-host-tests ${name})
  endif()
  if(arg_SHIP)
    heddle_link_standalone(${name})
    heddle_ship(${name} tests/${name})
  endif()
endfunction()

if(HEDDLE_NVCC)
  add_library(heddle_gpu_test_main STATIC ${PROJECT_SOURCE_DIR}/tests/gpu_test_main.cpp)
  target_include_directories(heddle_gpu_test_main SYSTEM PRIVATE ${HEDDLE_CUDA_INCLUDE_DIR})
  target_link_libraries(heddle_gpu_test_main PUBLIC GTest::gtest)
endif()

# heddle_add_gpu_test(NAME SOURCES... [the options of heddle_add_cuda_program]): GoogleTest in CUDA, with no main.
# NAME runs on the emulator. NAME_gpu runs on a GPU, and reports a skip without one.
function(heddle_add_gpu_test name)
  if(NOT HEDDLE_NVCC)
    return()
  endif()
  heddle_add_cuda_program(${name} ${ARGN} LIBRARIES heddle_gpu_test_main)
  if(TARGET ${name})
    heddle_register_test(${name} ${name})
  endif()
  if(TARGET ${name}_gpu)
    heddle_register_test(${name}_gpu ${name}_gpu)
    set_tests_properties(${name}_gpu PROPERTIES LABELS gpu)
    heddle_ship(${name}_gpu tests/${name}_gpu)
  endif()
endfunction()
