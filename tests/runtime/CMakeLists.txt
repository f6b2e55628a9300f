heddle_add_test(runtime_test cache_test.cpp compiler_test.cpp LIBRARIES heddle_runtime)
target_compile_definitions(runtime_test PRIVATE HEDDLE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

if(HEDDLE_NVCC)
  target_sources(runtime_test PRIVATE declarations_test.cpp)
  target_include_directories(runtime_test SYSTEM PRIVATE ${HEDDLE_CUDA_INCLUDE_DIR})
endif()

heddle_add_gpu_test(toolchain_test toolchain_test.cu)
