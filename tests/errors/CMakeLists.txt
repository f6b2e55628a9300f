if(NOT HEDDLE_NVCC)
  return()
endif()
find_package(Python3 3.9 REQUIRED)

foreach(topic copies products hopper blackwell)
  foreach(compiler nvcc nvrtc)
    heddle_register_test(errors_${topic}_${compiler} ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_errors.py
                         ${HEDDLE_NVCC} ${compiler} ${CMAKE_CURRENT_SOURCE_DIR}/${topic}.cu)
  endforeach()
endforeach()

# NVRTC compiles no host code, and so has no launch_gemm.
heddle_register_test(errors_gemm_parts_nvcc ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_errors.py ${HEDDLE_NVCC}
                     nvcc ${CMAKE_CURRENT_SOURCE_DIR}/gemm_parts.cu)

heddle_register_test(compile_cost ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_compile_cost.py ${HEDDLE_NVCC}
                     ${PROJECT_SOURCE_DIR}/examples/tma_pipeline.cu ${PROJECT_SOURCE_DIR}/include)
