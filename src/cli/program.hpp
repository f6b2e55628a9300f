// The commands as a whole, for the program and for the Python package's console script.
#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"

namespace heddle::cli {

/// Runs the command line that follows the program's name. A failure becomes one message on standard error.
Status run_program(std::vector<std::string> words);

/// Runs any other action as if it were a command, and flushes its output.
Status reporting_failure(const std::function<Status()>& action);

}  // namespace heddle::cli
