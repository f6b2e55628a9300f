file(GLOB sources CONFIGURE_DEPENDS *.cpp)
heddle_add_test(emulator_test ${sources} LIBRARIES heddle_emulator)
