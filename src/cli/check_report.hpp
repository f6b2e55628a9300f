// The report of `heddle check`: read from the stand-in runtime, completed, and summed up for people.
#pragma once

#include <filesystem>
#include <string>

#include "cli/check_build.hpp"
#include "cli/check_process.hpp"
#include "cli/json.hpp"

namespace heddle::cli {

/// Adds how the program ended and the source lines of faults in runtime calls, and takes out temporary paths.
Json read_report(const std::filesystem::path& file, const BuiltProgram& program, Exit exit);

/// Faults and warnings with their source lines, the costliest accesses, and a verdict.
std::string summary_of(const Json& report);

}  // namespace heddle::cli
