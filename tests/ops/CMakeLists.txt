# Tests that use test_device run on a GPU if there is one, and otherwise on the emulator.
add_library(test_device STATIC test_device.cpp)
target_include_directories(test_device PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_device PUBLIC heddle_emulated_device GTest::gtest)

heddle_add_test(gemm_test gemm_test.cpp LIBRARIES heddle test_device SHIP)
target_compile_options(gemm_test PRIVATE -O1) # On a GPU its reference products are large.
heddle_add_test(gemm_plan_test gemm_plan_test.cpp LIBRARIES heddle)
