if(NOT TARGET heddle_python)
  heddle_register_test(python sh -c "echo 'No nanobind or no Python headers: `make test` installs them' && exit 77")
  return()
endif()

heddle_add_test(python_batches_test batches_test.cpp ${PROJECT_SOURCE_DIR}/python/src/batches.cpp)
target_include_directories(python_batches_test PRIVATE ${PROJECT_SOURCE_DIR}/python/src)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
set(mock $<$<TARGET_EXISTS:heddle_mock_gpu>:${PROJECT_BINARY_DIR}/tests/runtime/libheddle_mock_gpu.so>)
set(run ${CMAKE_CURRENT_SOURCE_DIR}/run ${Python_EXECUTABLE} ${PROJECT_BINARY_DIR}/python)
heddle_register_test(python ${run} -k "not torch")
heddle_register_test(python_torch ${run} -k torch)
set_property(TEST python APPEND PROPERTY ENVIRONMENT MOCK_GPU=${mock})
