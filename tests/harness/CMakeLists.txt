heddle_add_test(harness_test compile_ahead_test.cpp files_test.cpp numbers_test.cpp verify_test.cpp
                LIBRARIES heddle_harness heddle_emulated_device)
