file(GLOB sources CONFIGURE_DEPENDS *.cpp ptx/*.cpp core/*.cpp check/*.cpp isa/*.cpp isa/blackwell/*.cpp)
add_library(heddle_emulator STATIC ${sources})
find_package(Threads REQUIRED)
target_link_libraries(heddle_emulator PRIVATE Threads::Threads)
target_include_directories(heddle_emulator PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_include_directories(heddle_emulator SYSTEM PRIVATE
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
# Each PTX operation rounds once, in the mode that it names. An interpreter is useless unoptimised, but under
# the sanitizers more than -O1 takes too long to compile.
target_compile_options(heddle_emulator PRIVATE "$<$<NOT:$<CONFIG:Sanitize>>:-O2;-ftree-vectorize;$<$<CXX_COMPILER_ID:GNU>:-fpeel-loops>>" -ffp-contract=off
                                               -fno-math-errno -Wno-psabi)
heddle_compile_together(heddle_emulator machine *.cpp ptx/*.cpp EXCEPT support.cpp ptx/term.cpp)
heddle_compile_together(heddle_emulator core core/*.cpp)
heddle_compile_together(heddle_emulator check check/*.cpp)
heddle_compile_together(heddle_emulator blackwell isa/blackwell/*.cpp)

add_subdirectory(cudart)
