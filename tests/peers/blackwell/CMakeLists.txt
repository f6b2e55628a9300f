# CUTLASS's kernels for Blackwell. Each takes up to a minute to compile, so only one tutorial is always built.
set(cutlass ${HEDDLE_CUTLASS_INCLUDE_DIR}/..)
add_custom_target(blackwell_peers)

function(heddle_add_blackwell_peer name source arch)
  heddle_add_cuda_program(
    peer_${name} ${source} EMULATOR_ONLY ARCH ${arch}a
    OPTIONS -DNDEBUG --expt-relaxed-constexpr -w -isystem=${cutlass}/include -isystem=${cutlass}/tools/util/include)
  set(check ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/check.py ${arch} $<TARGET_FILE:peer_${name}> ${ARGN})
  if(HEDDLE_LONG_TESTS OR name STREQUAL "sm100_tutorial_4")
    heddle_register_test(peer_${name} ${check})
  else()
    set_target_properties(peer_${name} peer_${name}_objects PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
  add_custom_target(check_${name} COMMAND ${check} VERBATIM)
  add_dependencies(check_${name} peer_${name})
  add_dependencies(blackwell_peers check_${name})
endfunction()

foreach(number RANGE 1 5)
  file(GLOB source ${cutlass}/examples/cute/tutorial/blackwell/0${number}_*.cu)
  if(source)
    # This product just fills the largest of their clusters. The one that always runs gets a single k-tile, to be quick.
    heddle_add_blackwell_peer(sm100_tutorial_${number} ${source} 100 512 1024 $<IF:$<EQUAL:${number},4>,64,192>)
  endif()
endforeach()
foreach(name copies dense layouts pairs scaled sparse stream_k)
  heddle_add_blackwell_peer(sm100_${name} sm100_${name}.cu 100)
endforeach()
heddle_add_blackwell_peer(sm120_scaled sm120_scaled.cu 120)
