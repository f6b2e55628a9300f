add_library(heddle STATIC
  gemm.cpp gemm_ampere.cpp gemm_candidates.cpp gemm_cost.cpp gemm_hopper.cpp gemm_plan.cpp gemm_plan_text.cpp
  gemm_problem.cpp gemm_source.cpp views.cpp)
target_link_libraries(heddle PUBLIC heddle::headers heddle_runtime PRIVATE fmt::fmt-header-only)
