# `hardware` replays a GPU's recorded answers on the emulator. `hardware_gpu` records them; see docs/checker.md.
if(NOT TARGET heddle_cudart)
  return()
endif()

heddle_add_cuda_program(
  hardware answers.cpp forms.cpp main.cpp matrix.cpp mma.cpp numbers.cpp question.cpp references.cpp scalar.cpp
  tensor_model.cpp tma.cpp wgmma.cpp asynchronous.cu programs.cu LIBRARIES fmt::fmt-header-only)
target_compile_options(hardware_objects PRIVATE -O0)
heddle_compile_together(hardware_objects all *.cpp)
heddle_ship(hardware_gpu hardware)

foreach(family integer float half convert approximate warp atomic matrix_move mma wgmma sparse rounding tma program)
  heddle_register_test(hardware_${family} hardware replay ${family} ${CMAKE_CURRENT_SOURCE_DIR}/sm_90/${family}.answers)
endforeach()
