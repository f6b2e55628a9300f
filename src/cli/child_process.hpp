// Running a function in a forked child, whose crash or hang the program survives.
//
// Nothing is executed afresh, so this also works where the program is a Python extension. The caller must have no other
// thread and must not have started the CUDA driver, which does not work after a fork.
#pragma once

#include <functional>
#include <string>

#include "checker/process.hpp"
#include "cli/command.hpp"

namespace heddle::cli {

struct ChildResult {
  checker::Exit exit = {};
  bool timed_out = false;  ///< It was then killed, and `exit` says nothing.
  std::string output = {}, errors = {};
};

/// The action's status is the child's. An exception becomes a message, as it does for a command. The child is also
/// killed if the program ends first.
ChildResult run_in_child(const std::function<Status()>& action, int most_seconds);

}  // namespace heddle::cli
