// The products that `bench`, `tune` and `precompile` work on: a suite or one shape, and how gemm is called on them.
#pragma once

#include <string>
#include <vector>

#include "cli/gemm_operation.hpp"
#include "harness/suite.hpp"

namespace heddle::cli {

struct Workload {
  std::string input;
  std::vector<std::string> groups, shapes;
  std::string type, a_order, b_order;

  std::string b_type, out_type, a_scale, b_scale;
  std::int64_t batch = 1;
  double beta = 0;
  GemmVariant variant;

  void declare(Arguments& arguments, const std::vector<std::string>& types = harness::input_type_names());
  /// The same, with the options that make a call more than D = A * B.
  void declare_with_variants(Arguments& arguments);

  [[nodiscard]] std::vector<harness::SuiteRow> read(harness::RangesOfM ranges = harness::RangesOfM::refused) const;
  /// With random inputs, tight leading dimensions and aligned addresses.
  [[nodiscard]] std::shared_ptr<const Operation> operation(const harness::Problem& problem) const;
};

}  // namespace heddle::cli
