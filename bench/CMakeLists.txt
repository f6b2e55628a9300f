# scripts/measure runs the programs that are shipped below, and the scripts in Python.
configure_file(${PROJECT_SOURCE_DIR}/scripts/measure ${HEDDLE_GPU_TESTS_DIR}/measure COPYONLY)
add_custom_target(ship_bench COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}
                                     ${HEDDLE_GPU_TESTS_DIR}/bench)
add_dependencies(gpu-tests ship_bench)

add_executable(solver_speed solver.cpp)
target_link_libraries(solver_speed PRIVATE heddle_test_problems)

add_executable(compile_time compile_time.cpp)
target_link_libraries(compile_time PRIVATE heddle heddle_harness)

add_executable(call_overhead call_overhead.cpp)
target_link_libraries(call_overhead PRIVATE heddle heddle_harness)
heddle_link_standalone(call_overhead)
heddle_ship(call_overhead call_overhead)

add_executable(epilogue_speed epilogue_speed.cpp)
target_link_libraries(epilogue_speed PRIVATE heddle heddle_harness)
target_compile_options(epilogue_speed PRIVATE -O0)
heddle_link_standalone(epilogue_speed)
heddle_ship(epilogue_speed epilogue_speed)

add_executable(emulator_speed emulator_speed.cpp)
target_link_libraries(emulator_speed PRIVATE heddle heddle_harness heddle_emulated_device)
heddle_add_cuda_program(ordinary_kernels ordinary_kernels.cu EMULATOR_ONLY)

# tile_api.py counts this program's instructions, which means something only while its kernels are right.
heddle_add_cuda_program(mainloop mainloop.cu EMULATOR_ONLY)
if(TARGET mainloop)
  heddle_register_test(mainloop mainloop)
endif()

add_executable(chain_speed chain_speed.cpp)
target_link_libraries(chain_speed PRIVATE heddle heddle_harness)
target_compile_options(chain_speed PRIVATE -O0)
heddle_link_standalone(chain_speed)
heddle_ship(chain_speed chain_speed)

add_library(conv_plans MODULE conv_plans.cpp)
target_link_libraries(conv_plans PRIVATE heddle heddle_harness)
target_compile_options(conv_plans PRIVATE -O0)
# Its copy of the C++ library must not meet PyTorch's.
target_link_options(conv_plans PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
heddle_link_standalone(conv_plans)

add_executable(planning_time planning_time.cpp)
target_link_libraries(planning_time PRIVATE heddle heddle_harness fmt::fmt-header-only)
target_compile_options(planning_time PRIVATE -O0)
heddle_link_operations_first(planning_time)
heddle_link_standalone(planning_time)
heddle_ship(planning_time planning_time)
