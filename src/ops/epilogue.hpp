// From a caller's epilogue to the functor that a kernel runs, and to that functor's arguments. Any operation can use
// it.
#pragma once

#include <cstdint>
#include <functional>

#include "heddle/epilogue.hpp"
#include "heddle/kernel/formula_epilogue.hpp"
#include "ops/expression/formula.hpp"
#include "ops/views.hpp"

namespace heddle::ops {

/// An epilogue, some of whose inputs may be part of what `acc` means.
struct ScaledEpilogue {
  Epilogue epilogue;
  expression::Accumulator accumulator = {};
};

/// The product that an epilogue finishes.
struct EpilogueSite {
  const char* role = "epilogue";  ///< What errors call the epilogue.
  std::int64_t cols = 0;
  Type sum = Type::f32;
  ConstMatrixView result = {};  ///< Only its type and extents matter.
};

/// Checks everything but addresses. Equal formulas are one object, which lasts as long as the process, so its address
/// can key a cache of plans. A call that has been made before parses nothing.
const expression::Formula& formula_for(const ScaledEpilogue& scaled, const EpilogueSite& site);

/// Calls `visit(name in quotes, view)` for each input in device memory and each further output.
void for_each_view(const Epilogue& epilogue, const std::function<void(const char*, const ConstMatrixView&)>& visit);

/// Checks the addresses of all that, and that no output, `result` included, overlaps anything that it may not.
void check_memory(const Epilogue& epilogue, const ConstMatrixView& result);
/// Throws if a further output overlaps this other operand.
void check_clear_of_outputs(const Epilogue& epilogue, const char* name, const ConstMatrixView& operand);

/// The bytes of the functor, to pass as a kernel's parameter.
FormulaArguments arguments_for(const expression::Formula& formula, const Epilogue& epilogue);

}  // namespace heddle::ops
