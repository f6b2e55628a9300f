#include "ops/core/views.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

namespace heddle::ops {
namespace {

/// A dimension, with the size of its stride in bytes. One of extent 1 has none.
struct Dimension {
  std::int64_t extent = 1;
  std::int64_t step = 0;
  bool backwards = false;

  [[nodiscard]] std::int64_t reach() const { return (extent - 1) * step; }
};

std::array<Dimension, 3> dimensions(const ConstMatrixView& view) {
  const auto of = [&](std::int64_t extent, std::int64_t stride) {
    return extent == 1 ? Dimension{} : Dimension{extent, std::abs(stride) * element_bytes(view), stride < 0};
  };
  return {of(view.rows, view.row_stride), of(view.cols, view.col_stride), of(view.batch, view.batch_stride)};
}

/// The bytes that a view spans. With a period, steps of whole periods are left out.
Span span(const ConstMatrixView& view, std::int64_t period = 0) {
  Span all{reinterpret_cast<std::uintptr_t>(view.data), static_cast<std::uintptr_t>(element_bytes(view))};
  for (const Dimension& dimension : dimensions(view)) {
    if (dimension.backwards) all.first -= static_cast<std::uintptr_t>(dimension.reach());
    if (period == 0 || dimension.step % period != 0) all.bytes += static_cast<std::uintptr_t>(dimension.reach());
  }
  return all;
}

}  // namespace

Text size_of(const ConstMatrixView& view) { return text(i64{view.rows}, 'x', i64{view.cols}); }

void check_extents_and_type(const char* name, const ConstMatrixView& view) {
  const auto in_range = [](std::int64_t extent) { return extent >= 0 && extent <= max_extent; };
  if (!in_range(view.rows) || !in_range(view.cols)) {
    throw Error(text(name, " is ", size_of(view), ", but extents go from 0 to ", i64{max_extent}));
  }
  if (!in_range(view.batch)) {
    throw Error(text(name, " has a batch of ", i64{view.batch}, ", but extents go from 0 to ", i64{max_extent}));
  }
  if (static_cast<unsigned>(view.type) >= type_count) throw Error(text(name, " has no valid type"));
  if (bits(view.type) < 8 || view.type == Type::u32 || view.type == Type::e8m0)
    throw Error(text(name, " is ", view.type, ", which is not supported"));
}

void check_scales(const char* name, const ConstMatrixView& view) {
  ConstMatrixView extents = view;
  if (view.type == Type::e8m0) extents.type = Type::u8;
  check_extents_and_type(name, extents);
  if (view.type != Type::f32 && bits(view.type) != 16 && view.type != Type::e8m0)
    throw Error(text(name, " is ", view.type, ", but must be f32, f16, bf16 or e8m0"));
}

void check_memory(const char* name, const ConstMatrixView& view) {
  if (view.data == nullptr) throw Error(text(name, " is ", size_of(view), " but its pointer is null"));
  if (reinterpret_cast<std::uintptr_t>(view.data) % element_bytes(view) != 0) {
    throw Error(text(name, "'s pointer is not aligned to its elements"));
  }
  for (const auto& [extent, stride] : {std::array{view.rows, view.row_stride}, std::array{view.cols, view.col_stride},
                                       std::array{view.batch, view.batch_stride}}) {
    if (extent == 1 || (stride >= 0 && stride < std::int64_t{1} << 25)) continue;
    const std::int64_t limit =
        std::min((std::int64_t{1} << 56) / extent, (std::int64_t{1} << 40) / element_bytes(view));
    if (stride >= limit || stride <= -limit)
      throw Error(text(name, "'s stride of ", i64{stride}, " elements is too large"));
  }
}

Order order_of(const ConstMatrixView& view) {
  const bool by_rows = has_order(view, Order::row), by_cols = has_order(view, Order::col);
  if (by_rows && by_cols) return alignment(view, Order::col) > alignment(view, Order::row) ? Order::col : Order::row;
  return by_rows ? Order::row : by_cols ? Order::col : Order::any;
}

int alignment(const ConstMatrixView& view, Order order) {
  if (order == Order::any) return static_cast<int>(element_bytes(view));
  std::uintptr_t offsets = reinterpret_cast<std::uintptr_t>(view.data) | 16U;
  const auto include = [&](std::int64_t stride, std::int64_t least) {
    offsets |= static_cast<std::uintptr_t>(stride * element_bytes(view)) | (stride < least ? 8U : 0U);
  };
  if (line_length(view, opposite(order)) > 1) include(pitch(view, order), line_length(view, order));
  if (view.batch > 1) include(view.batch_stride, 0);
  return static_cast<int>(offsets & (~offsets + 1));
}

std::int64_t tma_reach(const ConstMatrixView& view, Order order) {
  const std::int64_t vector = 16 / element_bytes(view);
  return alignment(view, order) == 16 ? line_length(view, order) / vector * vector : 0;
}

ConstMatrixView interleaved_sets(const ConstMatrixView& view, int count) {
  return {view.data, view.type, view.rows / count, view.cols, view.row_stride * count, 1, count, view.row_stride};
}

ConstMatrixView interleaved_sets_side_by_side(const ConstMatrixView& view, int count) {
  const std::int64_t length = (count - 1) * view.row_stride + view.cols;
  return {view.data, view.type, view.rows / count, length, view.row_stride * count};
}

int pitch_alignment_for_interleaving(const ConstMatrixView& view, Order order) {
  const std::int64_t stride = pitch(view, order);
  const bool suits = order != Order::any && view.batch == 1 && reinterpret_cast<std::uintptr_t>(view.data) % 16 == 0 &&
                     stride >= line_length(view, order) && stride <= max_extent / most_interleaved_sets;
  return suits ? static_cast<int>(std::gcd(stride * element_bytes(view), 128)) : 0;
}

bool overlaps_itself(const ConstMatrixView& view) {
  auto sorted = dimensions(view);
  std::ranges::sort(sorted, {}, &Dimension::step);
  std::int64_t covered = element_bytes(view);
  for (const Dimension& dimension : sorted) {
    if (dimension.extent > 1 && dimension.step < covered) return true;
    covered += dimension.reach();
  }
  return false;
}

Span span_of(const ConstMatrixView& view) { return span(view); }

bool overlap(const ConstMatrixView& one, const ConstMatrixView& other) {
  const Span first = span(one), second = span(other);
  if (first.first + first.bytes <= second.first || second.first + second.bytes <= first.first) return false;
  return std::ranges::none_of(dimensions(one), [&](const Dimension& dimension) {
    if (dimension.step == 0) return false;
    const auto period = static_cast<std::uintptr_t>(dimension.step);
    const Span mine = span(one, dimension.step), theirs = span(other, dimension.step);
    const std::uintptr_t start = (theirs.first % period + period - mine.first % period) % period;
    return start >= mine.bytes && start + theirs.bytes <= period;
  });
}

bool same_elements(const ConstMatrixView& one, const ConstMatrixView& other) {
  const MatrixArgument a = argument(one), b = argument(other);
  return a.data == b.data && bits(one.type) == bits(other.type) && a.row_stride == b.row_stride &&
         a.col_stride == b.col_stride && a.batch_stride == b.batch_stride;
}

ConstMatrixView gate_half(ConstMatrixView view, bool interleaved) {
  view.cols /= 2;
  view.col_stride *= interleaved ? 2 : 1;
  return view;
}

ConstMatrixView up_half(ConstMatrixView view, bool interleaved) {
  const std::int64_t first_col = interleaved ? 1 : view.cols / 2;
  view.data = static_cast<const std::byte*>(view.data) + first_col * view.col_stride * element_bytes(view);
  return gate_half(view, interleaved);
}

ConstMatrixView as_matrix(const char* name, const IndexView& view) {
  if (view.bits != 32 && view.bits != 64)
    throw Error(text(name, " must have integers of 32 or 64 bits, not ", view.bits));
  return {view.data, view.bits == 32 ? Type::s32 : Type::f64, view.rows, view.cols, view.row_stride, view.col_stride};
}

MatrixArgument argument(const ConstMatrixView& view) {
  return {.data = const_cast<void*>(view.data),
          .rows = view.rows,
          .cols = view.cols,
          .row_stride = view.rows == 1 ? 0 : view.row_stride,
          .col_stride = view.cols == 1 ? 0 : view.col_stride,
          .batch_stride = view.batch == 1 ? 0 : view.batch_stride};
}

MatrixArgument broadcast_argument(const ConstMatrixView& view, std::int64_t rows, std::int64_t cols) {
  MatrixArgument matrices = argument(view);
  if (view.rows == 1) matrices.rows = rows;
  if (view.cols == 1) matrices.cols = cols;
  return matrices;
}

}  // namespace heddle::ops
