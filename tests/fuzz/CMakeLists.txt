# Every build replays the seeds. With HEDDLE_FUZZ, which scripts/fuzz sets, each target is also a libFuzzer program.
heddle_add_test(fuzz_seeds_test seeds_test.cpp chart.cpp epilogue.cpp fat_binary.cpp layout.cpp npy.cpp plan.cpp ptx.cpp
                selftest.cpp source.cpp suite.cpp suppressions.cpp ${PROJECT_SOURCE_DIR}/src/emulator/cudart/fat_binary.cpp
                LIBRARIES heddle_analysis heddle_checker heddle_harness heddle_emulator fmt::fmt-header-only nlohmann_json::nlohmann_json)
# The reader of results is a small part of the commands, which the sanitizers' quick build can then leave out.
foreach(name bench_chart chart_results json)
  target_sources(fuzz_seeds_test PRIVATE ${PROJECT_SOURCE_DIR}/src/cli/${name}.cpp)
endforeach()
set_target_properties(fuzz_seeds_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0) # One file is faster.
target_compile_definitions(fuzz_seeds_test PRIVATE HEDDLE_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")

if(NOT HEDDLE_FUZZ)
  return()
endif()

# add_fuzzer(NAME [PATTERNS under src/...] [LIBRARIES ...]). A parser that is a small part of a large library is
# compiled apart.
function(add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LIBRARIES)
  set(sources "")
  foreach(pattern IN LISTS arg_UNPARSED_ARGUMENTS)
    file(GLOB found CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${pattern}.cpp)
    list(APPEND sources ${found})
  endforeach()
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL main.cpp ${name}.cpp ${sources})
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(fuzz_${name} PRIVATE HEDDLE_FUZZ_TARGET=${name})
  target_link_libraries(fuzz_${name} PRIVATE heddle::headers fmt::fmt-header-only ${arg_LIBRARIES} -fsanitize=fuzzer)
endfunction()

set(evaluator analysis/cute/* analysis/atoms analysis/expression analysis/functions analysis/message analysis/modes
              analysis/shapes analysis/value runtime/text)
add_fuzzer(layout ${evaluator})
add_fuzzer(source ${evaluator})
add_fuzzer(epilogue LIBRARIES heddle)
add_fuzzer(ptx LIBRARIES heddle_emulator)
add_fuzzer(npy harness/npy harness/file_format harness/problem runtime/file runtime/text)
set(suite harness/suite harness/spreadsheet harness/file_format harness/problem runtime/file runtime/text)
add_fuzzer(suite ${suite})
add_fuzzer(chart cli/chart_results cli/bench_chart cli/json draw/user_text ${suite} LIBRARIES nlohmann_json::nlohmann_json)
add_fuzzer(plan LIBRARIES heddle)
add_fuzzer(selftest LIBRARIES heddle)
add_fuzzer(suppressions LIBRARIES heddle_checker)
add_fuzzer(fat_binary emulator/cudart/fat_binary LIBRARIES heddle_emulator ${CMAKE_DL_LIBS})
