// The options that give a command an epilogue: its expression, its named inputs and its further outputs.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "cli/gemm_inputs.hpp"

namespace heddle::cli {

/// An epilogue whose files have been read, but which has no place on a device yet.
struct EpilogueFiles {
  struct Input {
    std::string name;
    std::variant<double, GemmInput> value;
  };
  struct Output {
    std::string name;
    std::string path;
    harness::MatrixShape shape;
  };

  std::string expression;
  harness::MatrixShape result;
  std::vector<Input> inputs = {};
  std::vector<Output> outputs = {};

  /// The two functions give each input and each output its address. They are told a slot for it, from `first_slot` up.
  [[nodiscard]] Epilogue placed(
      unsigned first_slot, const std::function<ConstMatrixView(const GemmInput&, unsigned)>& place_input,
      const std::function<MatrixView(const harness::MatrixShape&, unsigned)>& place_output) const;
};

struct EpilogueOptions {
  std::optional<std::string> expression;
  std::vector<std::string> inputs, outputs;
  bool takes_images = false;  ///< Whether a file's leading dimensions together are its rows.

  void declare(Arguments& arguments);
  /// `product` is what the command would store with no epilogue, and `result_path` where. Errors name the option.
  [[nodiscard]] EpilogueFiles read(const harness::MatrixShape& product, const std::string& result_path) const;
};

}  // namespace heddle::cli
