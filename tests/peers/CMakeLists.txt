# Kernels that other people wrote, run on the emulator. They are slow to compile, so machine code is made only on request.
if(NOT TARGET heddle_cudart)
  return()
endif()
option(HEDDLE_PEERS_ON_GPU "Build the peers' programs for a GPU too" OFF)
find_path(HEDDLE_CUTLASS_INCLUDE_DIR cute/tensor.hpp
          HINTS ${PROJECT_SOURCE_DIR}/.deps/cutlass/cutlass_library/source/include)

function(heddle_add_peer name)
  if(HEDDLE_PEERS_ON_GPU)
    heddle_add_cuda_program(peer_${name} ${name}.cu ${ARGN})
    heddle_ship(peer_${name}_gpu tests/peer_${name}_gpu)
  else()
    heddle_add_cuda_program(peer_${name} ${name}.cu EMULATOR_ONLY ${ARGN})
  endif()
  heddle_register_test(peer_${name} peer_${name})
endfunction()

heddle_add_peer(cub)
heddle_add_peer(groups)
option(HEDDLE_LONG_TESTS "Build CUTLASS's Hopper kernels too, which take minutes to compile" OFF)
if(HEDDLE_LONG_TESTS)
  set(slow_to_compile cutlass_hopper)
endif()
foreach(name cute cutlass_ampere ${slow_to_compile})
  if(HEDDLE_CUTLASS_INCLUDE_DIR)
    heddle_add_peer(${name} OPTIONS -DNDEBUG --expt-relaxed-constexpr -isystem=${HEDDLE_CUTLASS_INCLUDE_DIR})
  else()
    heddle_register_test(peer_${name} sh -c "echo 'No CUTLASS headers: `make test` installs them' && exit 77")
  endif()
endforeach()

find_package(Python3 3.10 COMPONENTS Interpreter)
if(HEDDLE_CUTLASS_INCLUDE_DIR AND Python3_FOUND)
  add_subdirectory(blackwell)
  # The reader of CuTe source, against CuTe itself on the host.
  add_custom_target(
    check_against_cute
    COMMAND ${CMAKE_COMMAND} -E env HEDDLE=$<TARGET_FILE:heddle_cli> CXX=${CMAKE_CXX_COMPILER}
            CUTE_INCLUDES=${HEDDLE_CUTLASS_INCLUDE_DIR}:${HEDDLE_CUDA_INCLUDE_DIR}:${HEDDLE_CUDA_INCLUDE_DIR}/cccl
            ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/test_cute_source.py
    VERBATIM)
endif()
