#include "batches.hpp"

#include <algorithm>
#include <utility>

namespace heddle::python {
namespace {

/// Well within what gemm takes as M.
constexpr std::int64_t most_rows = std::int64_t{1} << 30;

}  // namespace

Batches::Batches(std::span<const std::int64_t> shape, std::int64_t m, std::span<Operand> operands)
    : rank_(static_cast<int>(shape.size())) {
  if (rank_ == 0) return;
  std::ranges::copy(shape, extents_.begin());
  fold_into_rows(m, operands);
  join_axes(operands);
  auto* const longest = std::max_element(extents_.begin(), extents_.begin() + rank_);
  for (Operand& operand : operands) {
    const std::int64_t step = operand.steps[longest - extents_.begin()];
    if (step != 0 && *longest > 1) operand.matrix = operand.matrix.batched(*longest, step);
  }
  *longest = 1;
}

void Batches::fold_into_rows(std::int64_t m, std::span<Operand> operands) {
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    // A single row has no stride to keep to.
    const auto continues = [&](const Operand& operand) {
      const std::int64_t step = operand.steps[axis];
      return operand.has_m ? m == 1 || step == m * operand.matrix.row_stride : step == 0;
    };
    if (extents_[axis] == 1 || extents_[axis] > most_rows / m || !std::ranges::all_of(operands, continues)) continue;
    for (Operand& operand : operands) {
      if (!operand.has_m) continue;
      if (m == 1) operand.matrix.row_stride = operand.steps[axis];
      if (operand.matrix.row_stride != 0 || operand.matrix.rows > 1) operand.matrix.rows = m * extents_[axis];
    }
    m *= std::exchange(extents_[axis], 1);
    axis = rank_;  // An axis that was passed over may fit now.
  }
}

void Batches::join_axes(std::span<const Operand> operands) {
  for (int inner = 0; inner < rank_; ++inner) {
    for (int outer = 0; outer < rank_; ++outer) {
      const auto continues = [&](const Operand& each) {
        return each.steps[outer] == extents_[inner] * each.steps[inner];
      };
      if (outer == inner || extents_[inner] == 1 || extents_[outer] == 1) continue;
      if (!std::ranges::all_of(operands, continues)) continue;
      extents_[inner] *= std::exchange(extents_[outer], 1);
      outer = -1;
    }
  }
}

std::int64_t Batches::calls() const {
  std::int64_t count = 1;
  for (int axis = 0; axis < rank_; ++axis) count *= extents_[axis];
  return count;
}

bool Batches::repeats(const Operand& operand) const {
  for (int axis = 0; axis < rank_; ++axis) {
    if (extents_[axis] > 1 && operand.steps[axis] == 0) return true;
  }
  return false;
}

MatrixView Batches::view(const Operand& operand, std::int64_t call) const {
  std::int64_t offset = 0;
  for (int axis = rank_ - 1; axis >= 0 && call > 0; --axis) {
    offset += call % extents_[axis] * operand.steps[axis];
    call /= extents_[axis];
  }
  MatrixView moved = operand.matrix;
  moved.data = static_cast<std::byte*>(moved.data) + detail::bytes_of(moved.type, offset);
  return moved;
}

}  // namespace heddle::python
