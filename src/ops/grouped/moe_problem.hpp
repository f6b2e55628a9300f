// A mixture-of-experts layer as the planner sees it: two grouped products, checked, and without their addresses.
#pragma once

#include "heddle/moe.hpp"
#include "ops/core/parts.hpp"
#include "ops/grouped/grouped.hpp"

namespace heddle::ops {

struct MoeCall {
  ConstMatrixView x;
  ConstMatrixView gate_up;
  ConstMatrixView down;
  IndexView experts;
  ConstMatrixView weights;
  MatrixView y;
  const MoeOptions& options;
  const PackedWeight* packed_gate_up = nullptr;  ///< With this, the view has only the extents and a type.
  const PackedWeight* packed_down = nullptr;

  [[nodiscard]] RightFactor first_factor() const {
    return packed_gate_up != nullptr ? RightFactor(*packed_gate_up) : gate_up;
  }
  [[nodiscard]] RightFactor second_factor() const { return packed_down != nullptr ? RightFactor(*packed_down) : down; }
};

/// For weights of which either may be packed.
MoeCall moe_call(const ConstMatrixView& x, const RightFactor& gate_up, const RightFactor& down,
                 const IndexView& experts, const ConstMatrixView& weights, const MatrixView& y,
                 const MoeOptions& options);

/// What the kernels of a layer leave for one another, at the start of the workspace.
struct MoeBuffers {
  MoeBuffers(const MoeCall& call, std::byte* workspace);

  RoutingArguments routing;
  MatrixView hidden;   ///< The activation, with a row for each slot.
  MatrixView results;  ///< The second product, likewise.
  int chunks = 0;
  std::size_t bytes = 0;
};

/// The calls of the two products. They refer to this object's own members, so it cannot be copied.
class MoeProducts {
 public:
  MoeProducts(const MoeCall& call, const MoeBuffers& buffers);
  MoeProducts(const MoeProducts&) = delete;
  MoeProducts& operator=(const MoeProducts&) = delete;
  ~MoeProducts() = default;

 private:
  Groups groups_;
  GemmOptions first_options_;
  GemmOptions second_options_;

 public:
  GemmCall first;
  GemmCall second;
};

struct MoeProblem {
  GemmProblem first;
  GemmProblem second;
  std::int64_t tokens = 0;
  std::int64_t top = 0;
  std::int64_t width = 0;  ///< The columns of Y.
  Type weights = Type::f32;
  Type result = Type::bf16;
  int chunks = 0;
  std::size_t buffer_bytes = 0;

  bool operator==(const MoeProblem&) const = default;

  [[nodiscard]] bool empty() const { return tokens == 0 || width == 0; }
};

/// Throws an Error that names the argument, if one is wrong.
MoeProblem describe(const MoeCall& call);
MoeProblem without_sizes(const MoeProblem& problem);
std::size_t hash_of(const MoeProblem& problem);
std::string tuning_key(const MoeProblem& problem);

/// Throws if the caller's workspace cannot serve a plan that needs this many bytes of it.
void check_workspace(std::size_t bytes, const MoeCall& call);

}  // namespace heddle::ops
