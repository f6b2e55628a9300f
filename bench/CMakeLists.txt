add_executable(solver_speed solver.cpp)
target_link_libraries(solver_speed PRIVATE heddle_test_problems)

if(NOT TARGET heddle)
  return()
endif()
add_executable(compile_time compile_time.cpp)
target_link_libraries(compile_time PRIVATE heddle heddle_harness)

add_executable(call_overhead call_overhead.cpp)
target_link_libraries(call_overhead PRIVATE heddle heddle_harness)
heddle_link_standalone(call_overhead)
heddle_ship(call_overhead call_overhead)
