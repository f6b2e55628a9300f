// The commands as a whole, for the program and for the Python module.
#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"

namespace heddle::cli {

/// Runs the command line that follows the program's name. A failure becomes one message on standard error.
Status run_program(std::vector<std::string> words);

/// What a command would print with --json. A failure is thrown.
std::string query(const std::string& name, std::vector<std::string> words);

}  // namespace heddle::cli
