heddle_add_test(check_mutation mutation_test.cpp LIBRARIES heddle heddle_harness heddle_emulated_device)

if(NOT TARGET heddle_cudart)
  return()
endif()
find_package(Python3 3.10 REQUIRED)

heddle_add_gpu_test(check_runtime runtime.cu)

heddle_add_cuda_program(corpus corpus_main.cpp accesses.cu copies.cu multiplies.cu threads.cu)
heddle_register_test(check_corpus ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_corpus.py $<TARGET_FILE:corpus>)
heddle_ship(corpus_gpu tests/corpus_gpu)

heddle_register_test(check_command ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_command.py
                     $<TARGET_FILE:heddle_cli> ${HEDDLE_NVCC})
