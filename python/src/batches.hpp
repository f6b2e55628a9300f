// Batches of any number of dimensions, as few calls that have one batch stride each.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "heddle/gemm.hpp"

namespace heddle::python {

inline constexpr int max_batch_rank = 16;

/// One array's matrices. It moves by `steps[axis]` elements along each axis of the batch, and by 0 where it repeats.
struct Operand {
  MatrixView matrix;
  std::array<std::int64_t, max_batch_rank> steps = {};
  bool has_m = true;  ///< Whether its rows are the result's. If so, `matrix.rows` is M, or 1 with a stride of 0.
};

class Batches {
 public:
  /// Folds into M whatever axes go on where the rows end, and into one another those whose strides allow it. The
  /// longest axis that is left becomes the operands' batch, and the others are looped over. No extent may be 0.
  Batches(std::span<const std::int64_t> shape, std::int64_t m, std::span<Operand> operands);

  [[nodiscard]] std::int64_t calls() const;
  /// Whether several calls get the same matrices of this operand.
  [[nodiscard]] bool repeats(const Operand& operand) const;
  [[nodiscard]] MatrixView view(const Operand& operand, std::int64_t call) const;

 private:
  void fold_into_rows(std::int64_t m, std::span<Operand> operands);
  void join_axes(std::span<const Operand> operands);

  int rank_;
  std::array<std::int64_t, max_batch_rank> extents_;  ///< 1 for an axis that is no longer looped over.
};

}  // namespace heddle::python
