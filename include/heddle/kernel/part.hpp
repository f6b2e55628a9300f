// What the parts of a kernel say to one another and to the host.
//
// A kernel is a skeleton, which holds the roles and the barriers, and four kinds of part:
//
//   schedule   which output tiles and ranges of K a block takes
//   loader     what a pipeline stage holds of one operand, and how it is filled
//   mainloop   how stages become an accumulator
//   store      where the accumulator goes, through the epilogue
//
// Each part has a configuration, which is its template argument, and arguments, which are its bytes in the kernel's
// parameters. Both are plain structs in a .hpp file, so that the planner can fill them in. A configuration's `needs()`
// gives its share of an SM, and its `check()` says why it cannot work, if it cannot. docs/parts.md has the interfaces.
#pragma once

#include "heddle/atom/element.hpp"
#include "heddle/layout/error.hpp"

namespace heddle {

/// An element of a batch of matrices, or a tile of one.
struct Place {
  int row = 0;
  int col = 0;
  int batch = 0;
};

/// Where a job must stop short of the matrices' ends, as the jobs of one group of a grouped product do. A schedule that
/// leaves a field alone pays nothing for it, because the tests of it then fold away.
struct Bounds {
  static constexpr int none = -1;

  int end_row = none;  ///< Rows of D from this one on are neither read nor written.
  int end_col = none;
  int first_k = 0;  ///< The job's k-tiles are counted from this element.
  int end_k = none;
};

/// What one job reads of A or of B, each of which has K as its columns.
struct OperandRange {
  int row = 0;
  int batch = 0;
  int first_k_tile = 0;
  int k_tiles = 0;
  int end_row = Bounds::none;  ///< Rows from this one on must load as zeros, and so must K from `end_k` on.
  int first_k = 0;
  int end_k = Bounds::none;
};

/// One output tile and a range of its k-tiles, as a schedule hands them to a block.
struct Job {
  static constexpr u32 no_slot = ~0U;

  Place corner;  ///< The tile's first element in D.
  int first_k_tile = 0;
  int k_tiles = 0;
  u32 slot = no_slot;  ///< If other blocks take the rest of K, the tile of the workspace for this partial accumulator.
  Bounds bounds = {};

  /// What the job reads of A.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr OperandRange of_a() const {
    return {corner.row, corner.batch, first_k_tile, k_tiles, bounds.end_row, bounds.first_k, bounds.end_k};
  }
  /// What the job reads of B.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr OperandRange of_b() const {
    return {corner.col, corner.batch, first_k_tile, k_tiles, bounds.end_col, bounds.first_k, bounds.end_k};
  }
};

/// Which share of a block's tile one warp or warpgroup accumulates.
struct GroupPosition {
  int index = 0;  ///< The group's number among those that multiply.
  int row = 0;    ///< The accumulators above this one.
  int col = 0;    ///< The accumulators to its left.
  int slice = 0;  ///< Its slice of each k-tile, under sliced-K.
};

namespace detail {

/// A place in D, with the bounds of its job. It is a type of its own because programs unpack a Place's three fields.
struct BoundedPlace : Place {
  int end_row;
  int end_col;

  HEDDLE_HOST_DEVICE constexpr BoundedPlace(Place at = {}, int rows = Bounds::none, int cols = Bounds::none)
      : Place(at), end_row(rows), end_col(cols) {}
  HEDDLE_HOST_DEVICE constexpr explicit BoundedPlace(const Job& job)
      : BoundedPlace(job.corner, job.bounds.end_row, job.bounds.end_col) {}

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr BoundedPlace moved(int down, int right) const {
    return {{row + down, col + right, batch}, end_row, end_col};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr BoundedPlace transposed() const {
    return {{col, row, batch}, end_col, end_row};
  }
};

/// What a job reads of A, with the first column of its tile, which decides the channels of a grouped convolution. It
/// too is a type of its own, because programs may unpack an OperandRange.
struct RangeOfA : OperandRange {
  int col = 0;

  HEDDLE_HOST_DEVICE constexpr RangeOfA(const OperandRange& range) : OperandRange(range) {}
  HEDDLE_HOST_DEVICE constexpr explicit RangeOfA(const Job& job) : OperandRange(job.of_a()), col(job.corner.col) {}
};

HEDDLE_HOST_DEVICE constexpr i64 bounded(i64 extent, int end) { return end == Bounds::none ? extent : end; }

/// A matrix of integers of 32 or 64 bits.
struct IndexArgument {
  const void* data = nullptr;
  i64 row_stride = 0;
  i64 col_stride = 0;
  bool wide = false;

  HEDDLE_HOST_DEVICE i64 operator()(i64 row, i64 col = 0) const {
    const i64 offset = row * row_stride + col * col_stride;
    return wide ? static_cast<const i64*>(data)[offset] : static_cast<const int*>(data)[offset];
  }
};

/// A part's share of an SM. The registers are those of each thread, beyond what the skeleton itself takes.
struct Needs {
  int stage_bytes = 0;         ///< Shared memory in each pipeline stage.
  int shared_bytes = 0;        ///< Shared memory beside the stages.
  int reused_bytes = 0;        ///< Shared memory that takes the place of the stages once the mainloop has ended.
  int producer_registers = 0;  ///< Registers of the threads that load, in a warp-specialised kernel.
  int mainloop_registers = 0;  ///< Registers that are live throughout the mainloop, accumulators included.
  int store_registers = 0;     ///< Registers that are live only during a store, and that the epilogue can reuse.

  HEDDLE_HOST_DEVICE constexpr Needs operator+(const Needs& other) const {
    return {stage_bytes + other.stage_bytes,
            shared_bytes + other.shared_bytes,
            greater(reused_bytes, other.reused_bytes),
            producer_registers + other.producer_registers,
            mainloop_registers + other.mainloop_registers,
            greater(store_registers, other.store_registers)};
  }
};

/// A batch of matrices whose type and order the kernel knows. One that serves the whole batch has a batch stride of 0.
struct MatrixArgument {
  void* data = nullptr;
  i64 rows = 0;
  i64 cols = 0;
  i64 row_stride = 0;
  i64 col_stride = 0;
  i64 batch_stride = 0;
};

/// The type in which tensor cores add up products of this type.
HEDDLE_HOST_DEVICE constexpr Type accumulator_type(Type operand) {
  return is_integer(operand) ? Type::s32 : operand == Type::f64 ? Type::f64 : Type::f32;
}

}  // namespace detail
}  // namespace heddle
