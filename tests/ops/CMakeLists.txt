# Tests that use test_device run on a GPU if there is one, and otherwise on the emulator.
add_library(test_device STATIC test_device.cpp)
target_include_directories(test_device PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_device PUBLIC heddle_emulated_device heddle_harness GTest::gtest)

# On a GPU the reference products are large.
add_library(gemm_rig STATIC gemm_case.cpp gemm_tables.cpp gemm_trial.cpp)
target_link_libraries(gemm_rig PUBLIC heddle test_device)
target_compile_options(gemm_rig PRIVATE -O0)
set_source_files_properties(gemm_trial.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ftree-vectorize;-ffp-contract=off")
heddle_add_test(gemm_test gemm_test.cpp gemm_arguments_test.cpp gemm_split_k_test.cpp gemm_sweep_test.cpp
                tuning_test.cpp LIBRARIES gemm_rig SHIP)
heddle_add_test(epilogue_test epilogue_test.cpp epilogue_reductions_test.cpp LIBRARIES gemm_rig SHIP)
heddle_add_test(sm100_test sm100_test.cpp LIBRARIES gemm_rig SHIP)
heddle_add_test(conv_test conv_test.cpp LIBRARIES heddle test_device SHIP)
heddle_add_test(grouped_test grouped_test.cpp list_test.cpp moe_test.cpp LIBRARIES heddle test_device SHIP)
heddle_add_test(packed_test packed_test.cpp LIBRARIES heddle test_device SHIP)
heddle_add_test(attention_test attention_test.cpp LIBRARIES heddle test_device SHIP)
heddle_add_test(gemm_plan_test gemm_plan_test.cpp LIBRARIES heddle)
heddle_add_test(chain_test chain_test.cpp LIBRARIES heddle heddle_harness test_device SHIP)

add_library(test_layer STATIC layer.cpp)
target_include_directories(test_layer PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_layer PUBLIC heddle heddle_harness)
target_compile_options(test_layer PRIVATE -O0)
heddle_add_test(planned_kernels_test planned_kernels_test.cpp LIBRARIES test_layer)
set_tests_properties(planned_kernels_test PROPERTIES PROCESSORS 2)
heddle_add_test(stand_in_test stand_in_test.cpp LIBRARIES test_layer test_device SHIP)
heddle_add_test(blackwell_test blackwell_test.cpp LIBRARIES gemm_rig test_layer SHIP)
heddle_add_test(blackwell_kernels_test blackwell_kernels_test.cpp LIBRARIES gemm_rig test_layer)
target_compile_definitions(blackwell_kernels_test
                           PRIVATE HEDDLE_BLACKWELL_FORMS="${PROJECT_SOURCE_DIR}/tests/peers/blackwell/forms.txt")
heddle_add_test(any_size_test any_size_test.cpp LIBRARIES test_layer)

heddle_add_gpu_test(own_parts_test own_parts_test.cu)

# The mock GPU needs NVIDIA's headers.
if(HEDDLE_NVCC)
  heddle_add_test(dispatch_test dispatch_test.cpp LIBRARIES test_layer heddle_mock_gpu)
  set_property(TEST dispatch_test APPEND PROPERTY ENVIRONMENT HEDDLE_DRIVER=$<TARGET_FILE:heddle_mock_gpu>
                                                  HEDDLE_NVRTC_OPTIONS=-lineinfo HEDDLE_LOG=compile)
endif()
