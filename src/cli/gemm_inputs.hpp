// What `heddle gemm` multiplies: the matrices that its arguments name, read and checked.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.hpp"
#include "cli/placement.hpp"

namespace heddle::cli {

/// Every leading dimension is tight, as a caller's would be.
struct GemmInputs {
  harness::Problem problem;
  double beta = 0;
  InputMatrix a, b;
  std::optional<InputMatrix> c = {}, a_scale = {}, b_scale = {};
  bool has_batch_dimension = false;  ///< Whether the files that are saved have one.
  std::int64_t biases = 1;           ///< How many rows --bias makes. A grouped product has one for each group.
};

harness::MatrixShape result_shape(const harness::Problem& problem);
/// With a C like D unless beta is 0.
GemmInputs random_inputs(const harness::Problem& problem, double beta);

/// The types that `--type` takes where a product may have microscales, and the type of such a name.
std::vector<std::string> operand_type_names();
Type operand_type(const std::string& word);
/// Random scales for A or for B, by a word: `rows` or `columns`, or the type of microscales. Nothing for another word.
std::optional<InputMatrix> random_scales(const std::string& word, bool of_b, const harness::Problem& problem);

struct GemmInputOptions {
  std::vector<std::string> operands;
  std::string type, b_type, out_type, c_path, a_order, b_order, a_scale, b_scale;
  std::optional<double> beta;
  std::optional<std::int64_t> batch;
  bool has_groups = false;  ///< Whether the batch is the number of groups, which the command finds out for itself.

  void declare(Arguments& arguments);
  /// Errors name the file or the option.
  [[nodiscard]] GemmInputs read() const;
};

}  // namespace heddle::cli
