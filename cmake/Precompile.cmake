# Parsing the standard library is half the work of compiling a small file, so its common headers are precompiled. A
# compiler cache does better still, and is defeated by them. scripts/lint checks the includes without them.
# A file with its own level of optimisation needs SKIP_PRECOMPILE_HEADERS, or clang refuses it.
set(CMAKE_PCH_WARN_INVALID OFF)

# heddle_precompile(TARGETS... [HEADERS ...])
function(heddle_precompile)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" HEADERS)
  foreach(target IN LISTS arg_UNPARSED_ARGUMENTS)
    if(TARGET ${target} AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
      target_precompile_headers(${target} PRIVATE <algorithm> <array> <functional> <map> <memory> <optional> <span>
                                <string> <unordered_map> <variant> <vector> ${arg_HEADERS})
    endif()
  endforeach()
endfunction()
