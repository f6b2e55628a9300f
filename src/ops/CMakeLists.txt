# An expression is parsed once, so that code need not be fast.
file(GLOB expression CONFIGURE_DEPENDS expression/*.cpp)
list(FILTER expression EXCLUDE REGEX "/epilogue\\.cpp$")
set_source_files_properties(${expression} PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(heddle STATIC ${sources})
target_link_libraries(heddle PUBLIC heddle::headers heddle_runtime PRIVATE fmt::fmt-header-only)
target_compile_options(heddle PRIVATE $<$<CONFIG:Release>:-O2>)
set_source_files_properties(core/selftest_record.cpp PROPERTIES COMPILE_DEFINITIONS HEDDLE_VERSION="${PROJECT_VERSION}")
heddle_compile_together(heddle core core/*.cpp EXCEPT core/selftest_record.cpp)
heddle_compile_together(heddle chain chain/*.cpp)
heddle_compile_together(heddle conv conv/*.cpp)
heddle_compile_together(heddle grouped grouped/*.cpp)
heddle_compile_together(heddle attention attention/*.cpp)
# The families' files use the same names for the same steps.
heddle_compile_together(heddle gemm gemm/*.cpp EXCEPT gemm/sm80_*.cpp gemm/sm100_*.cpp)
heddle_compile_together(heddle sm100 gemm/sm100_*.cpp)
heddle_compile_together(heddle sm80 gemm/sm80_*.cpp)
