# Tests that use test_device run on a GPU if there is one, and otherwise on the emulator.
add_library(test_device STATIC test_device.cpp)
target_include_directories(test_device PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_device PUBLIC heddle_emulated_device heddle_harness GTest::gtest)

# On a GPU the reference products are large.
add_library(gemm_rig STATIC gemm_case.cpp gemm_tables.cpp gemm_trial.cpp)
target_link_libraries(gemm_rig PUBLIC heddle test_device)
target_compile_options(gemm_rig PRIVATE -O0)
set_source_files_properties(gemm_trial.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ftree-vectorize;-ffp-contract=off")
heddle_add_test(gemm_test gemm_test.cpp gemm_arguments_test.cpp gemm_sharing_test.cpp gemm_sweep_test.cpp
                tuning_test.cpp LIBRARIES gemm_rig SHIP)
heddle_add_test(epilogue_test epilogue_test.cpp LIBRARIES gemm_rig SHIP)
heddle_add_test(conv_test conv_test.cpp LIBRARIES heddle test_device SHIP)
heddle_add_test(gemm_plan_test gemm_plan_test.cpp LIBRARIES heddle)
heddle_add_test(planned_kernels_test planned_kernels_test.cpp LIBRARIES heddle heddle_harness)
set_tests_properties(planned_kernels_test PROPERTIES PROCESSORS 2)
heddle_add_test(chain_test chain_test.cpp LIBRARIES heddle heddle_harness test_device SHIP)
