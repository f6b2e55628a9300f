heddle_add_test(harness_test files_test.cpp kernels_test.cpp numbers_test.cpp LIBRARIES heddle_harness)
