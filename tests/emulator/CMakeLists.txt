file(GLOB sources CONFIGURE_DEPENDS *.cpp)
heddle_add_test(emulator_test ${sources} LIBRARIES heddle_emulator)
target_compile_definitions(emulator_test PRIVATE HEDDLE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
