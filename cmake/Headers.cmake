# Makes the CUDA files of whatever links this target C++20. It is installed too, since the way to say so depends on the
# consumer's CMake: before 3.25.2, that has no cuda_std_20 for nvcc.
function(heddle_require_cuda_20 target)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    set(property INTERFACE_COMPILE_OPTIONS)
    set(value $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
  else()
    set(property INTERFACE_COMPILE_FEATURES)
    set(value cuda_std_20)
  endif()
  set_property(TARGET ${target} APPEND PROPERTY ${property} $<BUILD_INTERFACE:${value}>)
endfunction()
