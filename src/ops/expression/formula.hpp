// Turns an expression into the CUDA source of a functor. The source is written from the graph alone: it has none of the
// caller's text or names, and no extent or value of an input.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "heddle/atom/ownership.hpp"
#include "ops/expression/check.hpp"

namespace heddle::expression {

/// Which of a value's columns are meant. A gated functor treats the gate half and the up half as two matrices.
enum class Side { whole, gate, up };

/// What one of `FormulaArguments::matrices` holds.
struct MatrixSlot {
  bool is_output = false;
  int operand = 0;
  Side side = Side::whole;

  bool operator==(const MatrixSlot&) const = default;
};

/// A further output that is a reduction. The functor leaves partial results, and another kernel finishes them.
struct Reduction {
  int output = 0;
  Kept kept = Kept::each_col;
  bool is_halved = false;  ///< Whether the partial results have half of the product's columns.
  bool is_maximum = false;

  bool operator==(const Reduction&) const = default;
};

struct Formula {
  /// What follows the name in the definition of a struct: its base and members.
  std::string body;
  bool gated = false;
  int cost = 0;                   ///< About how many instructions a thread runs for each element of the result.
  int matrix_bits = 0;            ///< The bits that it reads and writes for each element, in matrices other than D.
  int registers = 0;              ///< An estimate of its extra registers, when a thread holds 32 elements at a time.
  std::vector<int> numbers = {};  ///< The input that each of `FormulaArguments::numbers` holds.
  std::vector<MatrixSlot> matrices = {};
  /// The matrices that a store may move by TMA, as indices of `matrices`, and the part of `registers` that is theirs.
  std::vector<int> tma_inputs = {};
  std::vector<int> tma_outputs = {};
  int tma_registers = 0;
  std::vector<Reduction> reductions = {};
  bool in_double = false;

  bool operator==(const Formula&) const = default;

  /// Source that includes what it needs, and defines the functor as `heddle::NAME`. Each partial result of a reduction
  /// combines so many rows of a column, or so many columns of a row.
  [[nodiscard]] std::string definition(std::string_view name, Coordinate partial = {1, 1}) const;
};

/// Throws an Error that gives the column, or else the operand's name.
Formula generate(const Signature& signature);
/// The same arithmetic and arguments, with every view read as a whole matrix of any strides. That is slower, but it is
/// one functor whichever extents happen to be 1.
Formula generate_for_any_shapes(const Signature& signature);

}  // namespace heddle::expression
