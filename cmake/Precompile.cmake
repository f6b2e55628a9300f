# Parsing the standard library is half the work of compiling a small file, so its common headers are precompiled. A
# compiler cache does better still, and is defeated by them.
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

# heddle_compile_together(TARGET GROUP PATTERNS... [EXCEPT PATTERNS...])
# Files that share their headers spend most of their time on the same templates, so they are compiled as one. The names
# in their anonymous namespaces must then differ.
function(heddle_compile_together target group)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" EXCEPT)
  file(GLOB sources CONFIGURE_DEPENDS ${arg_UNPARSED_ARGUMENTS})
  if(arg_EXCEPT)
    file(GLOB apart CONFIGURE_DEPENDS ${arg_EXCEPT})
    list(REMOVE_ITEM sources ${apart})
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
endfunction()

# heddle_link_operations_first(TARGET)
# The linker keeps the first copy that it meets of each template and inline function. In a program with files that are
# not optimised, the planner would otherwise run their slow copies of std::string and the like.
function(heddle_link_operations_first target)
  target_link_options(${target} PRIVATE "LINKER:--whole-archive,$<TARGET_FILE:heddle>,--no-whole-archive")
endfunction()
