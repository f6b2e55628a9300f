heddle_add_test(tile_atom_test atom_test.cpp LIBRARIES test_device SHIP)
heddle_add_gpu_test(tile_test atomic_test.cu collective_test.cu copy_test.cu fragment_test.cu gather_test.cu promotion_test.cu
                    tma_test.cu TOGETHER)
heddle_add_gpu_test(atomic_sm80_test atomic_test.cu ARCH 80)
heddle_add_gpu_test(tuning_aids_test tuning_aids_test.cu)
heddle_add_gpu_test(precondition_test precondition_test.cu OPTIONS -DHEDDLE_CHECKED)

if(HEDDLE_NVCC)
  heddle_add_cuda_program(tcgen05_test tcgen05_test.cu ARCH 100a EMULATOR_ONLY LIBRARIES GTest::gtest_main)
  heddle_register_test(tcgen05_test tcgen05_test)
  set_property(TEST tcgen05_test APPEND PROPERTY ENVIRONMENT HEDDLE_CHECK_ARCH=100)
  set_tests_properties(tcgen05_test PROPERTIES FAIL_REGULAR_EXPRESSION warning)
  heddle_register_test(too_few_threads heddle_cli check ${CMAKE_CURRENT_SOURCE_DIR}/too_few_threads.cu)
  set_tests_properties(too_few_threads PROPERTIES PASS_REGULAR_EXPRESSION "the block has every thread of this group")
  set_property(TEST too_few_threads APPEND PROPERTY ENVIRONMENT HEDDLE_NVCC=${HEDDLE_NVCC})
  heddle_register_test(one_barrier ${HEDDLE_NVCC} -std=c++20 -arch=sm_90 -I${PROJECT_SOURCE_DIR}/include -cubin -Xptxas=-v
                       ${CMAKE_CURRENT_SOURCE_DIR}/one_barrier.cu)
  set_tests_properties(one_barrier PROPERTIES PASS_REGULAR_EXPRESSION "used 1 barriers")
endif()
