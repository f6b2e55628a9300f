# find_package(heddle) gives heddle::headers for kernel authors, and heddle::heddle for callers of its operations.
if(NOT TARGET heddle::headers)
  include(${CMAKE_CURRENT_LIST_DIR}/heddle-targets.cmake)
  include(${CMAKE_CURRENT_LIST_DIR}/Headers.cmake)
  heddle_require_cuda_20(heddle::headers)
endif()
