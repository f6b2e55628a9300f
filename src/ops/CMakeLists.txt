# An expression or a plan's words are parsed once, so this code need not be fast.
set(expression expression/check.cpp expression/formula.cpp expression/functions.cpp expression/program.cpp)
set_source_files_properties(${expression} chain_text.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

add_library(heddle STATIC
  chain.cpp chain_fit.cpp chain_plan.cpp chain_problem.cpp chain_text.cpp
  conv.cpp images.cpp
  gemm.cpp gemm_ampere.cpp gemm_candidates.cpp gemm_cost.cpp gemm_hopper.cpp gemm_plan.cpp gemm_plan_text.cpp
  gemm_problem.cpp gemm_source.cpp launch.cpp tuning.cpp views.cpp epilogue.cpp ${expression})
target_link_libraries(heddle PUBLIC heddle::headers heddle_runtime PRIVATE fmt::fmt-header-only)
