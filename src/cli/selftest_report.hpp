// What `heddle selftest` prints for people, and the report that it writes to be sent in.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "cli/selftest_run.hpp"

namespace heddle::cli::selftest {

struct FamilyResult {
  std::string name;
  bool whole = true;  ///< False if --case left out some of the cases that verify it.
  std::vector<Result> cases = {};

  /// That of the first case that did not pass.
  [[nodiscard]] Verdict verdict() const;
};

/// As a shell would take it.
std::string command_line(const Case& what);

void print_machine(const Machine& machine);
void print_case(const Result& result);
void print_families(const std::vector<FamilyResult>& families);

/// It has no path, and nothing else that names the user or the host.
nlohmann::ordered_json report_of(const Machine& machine, const std::vector<FamilyResult>& families);

}  // namespace heddle::cli::selftest
