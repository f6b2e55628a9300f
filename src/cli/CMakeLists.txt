# Each command's file registers it. The Python package has the commands too, for its console script.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(heddle_commands OBJECT ${sources})
target_link_libraries(heddle_commands PUBLIC heddle heddle_analysis heddle_checker heddle_draw heddle_emulated_device heddle_harness)
target_link_libraries(heddle_commands PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json fmt::fmt-header-only)
# Commands only read arguments and print, and their headers take three times as long to optimise as to compile.
target_compile_options(heddle_commands PRIVATE -O0)
heddle_compile_together(heddle_commands tiles analysis_options.cpp atom.cpp banks.cpp draw.cpp eval.cpp
                        explain.cpp json.cpp line_reader.cpp option_names.cpp partition.cpp solve.cpp tile_output.cpp)
heddle_compile_together(heddle_commands products bench_chart.cpp bench_report.cpp chart_results.cpp bench.cpp
                        bench_run.cpp chart.cpp precompile.cpp tune.cpp workload.cpp)
heddle_compile_together(heddle_commands operations attention.cpp chain.cpp conv.cpp gemm.cpp gemm_inputs.cpp gemm_operation.cpp
                        grouped.cpp grouped_sizes.cpp moe.cpp operation.cpp operation_report.cpp operation_run.cpp
                        quantized.cpp)
heddle_compile_together(heddle_commands checks check.cpp check_build.cpp check_kernel.cpp check_libraries.cpp
                        check_report.cpp check_selection.cpp)
heddle_compile_together(heddle_commands selftest child_process.cpp selftest*.cpp)
set_source_files_properties(program.cpp PROPERTIES COMPILE_DEFINITIONS HEDDLE_VERSION="${PROJECT_VERSION}")

add_executable(heddle_cli main.cpp)
set_target_properties(heddle_cli PROPERTIES OUTPUT_NAME heddle EXPORT_NAME cli)
add_executable(heddle::cli ALIAS heddle_cli)
target_link_libraries(heddle_cli PRIVATE heddle_commands)
heddle_link_standalone(heddle_cli)
heddle_link_operations_first(heddle_cli)

# `heddle check` carries the stand-in CUDA runtime inside the program.
if(HEDDLE_CUDA_INCLUDE_DIR)
  set(stand_in ${PROJECT_BINARY_DIR}/lib/libheddle_cudart.so)
  add_dependencies(heddle_commands heddle_cudart)
  set_source_files_properties(check_runtime.cpp PROPERTIES OBJECT_DEPENDS ${stand_in} COMPILE_DEFINITIONS
                                                           HEDDLE_STAND_IN="${stand_in}")
endif()
