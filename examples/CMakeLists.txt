# Each example is a whole program. NAME_gpu runs on a GPU; the test NAME runs the source through `heddle check`.
if(NOT HEDDLE_NVCC)
  return()
endif()
find_package(Python3 3.9 REQUIRED)

set(check_example ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/examples/check_example.py $<TARGET_FILE:heddle_cli>
                  ${HEDDLE_NVCC})
file(GLOB sources CONFIGURE_DEPENDS *.cu)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  # Blackwell's example runs only on the emulator, since the tests' GPU is a Hopper.
  if(name MATCHES "^blackwell")
    heddle_register_test(${name} ${check_example} ${source} --arch sm_100a)
    continue()
  endif()
  heddle_add_cuda_program(${name} ${source} GPU_ONLY OPTIONS -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
  heddle_register_test(${name}_gpu ${name}_gpu)
  set_tests_properties(${name}_gpu PROPERTIES LABELS gpu)
  heddle_ship(${name}_gpu tests/${name}_gpu)
  heddle_register_test(${name} ${check_example} ${source})
endforeach()
