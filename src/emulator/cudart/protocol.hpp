// The environment variables through which `heddle check` steers the stand-in runtime inside the checked program.
#pragma once

namespace heddle::cudart {

// A file that the runtime keeps up to date with the report, as JSON. When it is not set, the runtime prints each
// fault as it is found, and makes the program's exit status 1 after a fault and 2 after something it cannot run.
inline constexpr const char* report_variable = "HEDDLE_CHECK_REPORT";
// If this is set, each process adds a dot and its id to that file's name, and gives its executable in `program_field`.
inline constexpr const char* per_process_variable = "HEDDLE_CHECK_EACH_PROCESS";
inline constexpr const char* program_field = "program";
inline constexpr const char* arch_variable = "HEDDLE_CHECK_ARCH";          // as in Options::arch
inline constexpr const char* sm_count_variable = "HEDDLE_CHECK_SM_COUNT";  // 0: the architecture's usual number
inline constexpr const char* checks_variable = "HEDDLE_CHECK_RACES";       // 0 turns the slow checks off

// The fields of emulator::Selection, and the number of host threads. Empty or 0 means all.
inline constexpr const char* kernels_variable = "HEDDLE_CHECK_KERNELS";
inline constexpr const char* skipped_kernels_variable = "HEDDLE_CHECK_SKIP_KERNELS";
inline constexpr char name_separator = ';';  // a template's name may hold commas and spaces
inline constexpr const char* launches_variable = "HEDDLE_CHECK_MAX_LAUNCHES";
inline constexpr const char* repeats_variable = "HEDDLE_CHECK_MAX_REPEATS";
inline constexpr const char* blocks_variable = "HEDDLE_CHECK_SAMPLE_BLOCKS";
inline constexpr const char* threads_variable = "HEDDLE_CHECK_THREADS";

// The runtime cannot look up the program's lines. For the line of a copy, say, its report has the file "<call 3>" and
// the line 0, and this field gives each such name's stack, as offsets into the program's file. `heddle check` resolves
// them.
inline constexpr const char* call_sites_field = "call_sites";

}  // namespace heddle::cudart
