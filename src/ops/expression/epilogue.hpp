// From a caller's epilogue to the functor that a kernel runs, and to that functor's arguments. Any operation can use
// it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "heddle/epilogue.hpp"
#include "heddle/kernel/epilogue/formula.hpp"
#include "ops/core/kernel_source.hpp"
#include "ops/core/views.hpp"
#include "ops/expression/formula.hpp"

namespace heddle::ops {

/// An epilogue, some of whose inputs may be part of what `acc` means.
struct ScaledEpilogue {
  Epilogue epilogue;
  expression::Accumulator accumulator = {};
};

/// The product that an epilogue finishes.
struct EpilogueUse {
  const char* role = "epilogue";  ///< What errors call the epilogue.
  std::int64_t cols = 0;
  Type sum = Type::f32;
  ConstMatrixView result = {};  ///< Only its type and extents matter.
  std::int64_t groups = 0;      ///< In a grouped product, an input may be a batch of this many, whatever the result is.
  bool interleaved = false;     ///< Whether the gate is the even columns.
};

/// An expression that has been matched with its operands.
struct FusedEpilogue : expression::Formula {
  std::string key = {};  ///< The expression and what its operands are, in one line, for the tuning file.
  const FusedEpilogue* for_any_shapes = nullptr;  ///< What a stand-in runs.

  bool operator==(const FusedEpilogue&) const = default;

  /// The functor, as a type of this name.
  [[nodiscard]] PartSource source(const char* name, Coordinate partial = {1, 1}) const {
    return {definition(name, partial), name};
  }
};

/// What can be told of an expression without its operands.
struct ExpressionOutline {
  bool gated = false;
  std::vector<std::string> reductions = {};  ///< The names that are given a reduction.

  [[nodiscard]] bool reduces(const std::string& output) const { return std::ranges::count(reductions, output) > 0; }
};

/// Throws if it does not parse. A thread parses each expression once, and the reference lasts until its next call.
const ExpressionOutline& outline_of(const std::string& expression);

/// Checks everything but addresses. Equal epilogues are one object, which lasts as long as the process, so its address
/// can key a cache of plans. A call that has been made before parses nothing.
const FusedEpilogue& fused_epilogue(const ScaledEpilogue& scaled, const EpilogueUse& use);

/// Calls `visit(name in quotes, view)` for each input in device memory and each further output.
void for_each_view(const Epilogue& epilogue, const std::function<void(const char*, const ConstMatrixView&)>& visit);

/// Checks the addresses of all that, and that no output, `result` included, overlaps anything that it may not.
void check_memory(const Epilogue& epilogue, const ConstMatrixView& result);
/// Throws if a further output overlaps this other operand.
void check_clear_of_outputs(const Epilogue& epilogue, const char* name, const ConstMatrixView& operand);

/// The caller's view, or the half of it, that a slot of the functor holds.
ConstMatrixView view_in(const expression::MatrixSlot& slot, const Epilogue& epilogue, bool interleaved = false);

/// The bytes of the functor, to pass as the parameter of a kernel whose product has these extents.
FormulaArguments arguments_for(const expression::Formula& formula, const Epilogue& epilogue, std::int64_t rows,
                               std::int64_t cols, bool interleaved = false);

}  // namespace heddle::ops
