heddle_add_test(atom_test atom_test.cpp hardware_test.cpp commands_test.cpp LIBRARIES nlohmann_json::nlohmann_json)
target_compile_definitions(atom_test PRIVATE HEDDLE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                             HEDDLE_PROGRAM="$<TARGET_FILE:heddle_cli>")
add_dependencies(atom_test heddle_cli)
