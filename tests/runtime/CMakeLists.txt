heddle_add_test(runtime_test compiler_test.cpp LIBRARIES heddle_runtime)
target_compile_definitions(runtime_test PRIVATE HEDDLE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

heddle_add_gpu_test(toolchain_test toolchain_test.cu)
