// Runs the heddle program, for the tests of its commands.
#pragma once

#include <sys/wait.h>

#include <nlohmann/json.hpp>
#include <vector>

#include "support.hpp"

namespace heddle::test {

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

inline Outcome run_heddle(const std::string& arguments) {
  const ScratchFolder folder;
  const std::string command =
      "cd '" + folder.path().string() + "' && '" HEDDLE_PROGRAM "' " + arguments + " >out 2>err";
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor): as a user would.
  return {WEXITSTATUS(status), read(folder / "out"), read(folder / "err")};
}

inline nlohmann::json json_of(const std::string& arguments) {
  const Outcome outcome = run_heddle(arguments + " --json");
  EXPECT_EQ(outcome.err, "") << arguments;
  return nlohmann::json::parse(outcome.out);
}

/// Whether the arguments get status 2, no output, and a message with these words.
inline testing::AssertionResult refuses(const std::string& arguments, std::string_view words) {
  const Outcome outcome = run_heddle(arguments);
  if (outcome.status == 2 && outcome.out.empty()) return contains(outcome.err, words);
  return testing::AssertionFailure() << "status " << outcome.status << ": " << outcome.out << outcome.err;
}

inline std::vector<std::string> data_lines(const std::string& name) {
  std::istringstream file(read(HEDDLE_SOURCE_DIR "/tests/data/" + name));
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

}  // namespace heddle::test
