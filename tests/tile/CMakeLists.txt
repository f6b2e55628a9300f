heddle_add_test(tile_atom_test atom_test.cpp LIBRARIES test_device SHIP)
heddle_add_gpu_test(tile_test copy_test.cu fragment_test.cu)

if(HEDDLE_NVCC)
  heddle_register_test(one_barrier ${HEDDLE_NVCC} -std=c++20 -arch=sm_90 -I${PROJECT_SOURCE_DIR}/include -cubin -Xptxas=-v
                       ${CMAKE_CURRENT_SOURCE_DIR}/one_barrier.cu)
  set_tests_properties(one_barrier PROPERTIES PASS_REGULAR_EXPRESSION "used 1 barriers")
endif()
