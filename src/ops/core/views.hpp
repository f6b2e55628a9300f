// What follows from a matrix view's address and strides: whether it is valid, its order, and what it overlaps.
#pragma once

#include <cstdint>

#include "heddle/gemm.hpp"
#include "heddle/index_view.hpp"
#include "heddle/kernel/typed_matrix.hpp"

namespace heddle::ops {

using namespace detail;  // The kernels' configurations and arguments.

/// Extents leave room for a cluster's overhang within TMA's 32-bit coordinates.
inline constexpr std::int64_t max_extent = (std::int64_t{1} << 31) - 4096;

inline bool is_empty(const ConstMatrixView& view) { return view.rows == 0 || view.cols == 0 || view.batch == 0; }
/// Views of types under 8 bits are refused before anything asks for this.
inline std::int64_t element_bytes(const ConstMatrixView& view) { return bytes_of(view.type, 1); }
/// Such as "64x32".
Text size_of(const ConstMatrixView& view);

/// These throw an Error that starts with the name. The first does not look at the pointer or the strides.
void check_extents_and_type(const char* name, const ConstMatrixView& view);
void check_memory(const char* name, const ConstMatrixView& view);
/// The first of those for scales, which are f32, f16, bf16 or e8m0.
void check_scales(const char* name, const ConstMatrixView& view);

/// `Order::any` if neither stride is 1. A single row or column may have either order, and gets the better aligned.
Order order_of(const ConstMatrixView& view);

/// The elements from one row to the next in row order, or from one column to the next in column order.
inline std::int64_t pitch(const ConstMatrixView& view, Order order) {
  return order == Order::col ? view.col_stride : view.row_stride;
}
/// A line is a row in row order, and a column in column order.
inline std::int64_t line_length(const ConstMatrixView& view, Order order) {
  return order == Order::col ? view.rows : view.cols;
}

inline bool has_order(const ConstMatrixView& view, Order order) {
  return pitch(view, opposite(order)) == 1 || line_length(view, order) == 1;
}

/// The bytes, up to 16, on a multiple of which every line starts. Lines that run backwards or overlap, which TMA does
/// not take, count as aligned to at most 8.
int alignment(const ConstMatrixView& view, Order order);

/// How many elements of each line TMA can write: none if the matrix is misaligned, or else all the whole 16 bytes.
std::int64_t tma_reach(const ConstMatrixView& view, Order order);

inline constexpr int most_interleaved_sets = 64;

/// A set of interleaved rows is every `count`th row of a matrix; kernel/schedule/interleaved.hpp has a picture. These
/// give all the sets as a batch, and as one matrix each of whose rows holds a row of every set.
ConstMatrixView interleaved_sets(const ConstMatrixView& view, int count);
ConstMatrixView interleaved_sets_side_by_side(const ConstMatrixView& view, int count);
/// The bytes, up to a cache line, that divide the pitch. It is 0 if TMA could not write interleaved rows.
int pitch_alignment_for_interleaving(const ConstMatrixView& view, Order order);

struct Span {
  std::uintptr_t first = 0;
  std::uintptr_t bytes = 0;
};
/// From the lowest address of a view to its highest.
Span span_of(const ConstMatrixView& view);

/// These may say yes for views that interleave in unusual ways. Windows that lie side by side in a buffer do not
/// overlap.
bool overlaps_itself(const ConstMatrixView& view);
bool overlap(const ConstMatrixView& one, const ConstMatrixView& other);
bool same_elements(const ConstMatrixView& one, const ConstMatrixView& other);

/// The two halves of the columns, or if they are interleaved, the even and the odd ones.
ConstMatrixView gate_half(ConstMatrixView view, bool interleaved = false);
ConstMatrixView up_half(ConstMatrixView view, bool interleaved = false);

/// A matrix that covers the same memory, for the checks above. Throws an Error that starts with the name if the width
/// is neither 32 nor 64 bits.
ConstMatrixView as_matrix(const char* name, const IndexView& view);
inline IndexArgument argument(const IndexView& view) {
  return {view.data, view.row_stride, view.col_stride, view.bits == 64};
}

/// Stands for the address of a workspace while a call is checked. It is aligned, and overlaps no real memory.
inline std::byte* unallocated_workspace() {
  return reinterpret_cast<std::byte*>(std::uintptr_t{1} << 62);  // NOLINT(performance-no-int-to-ptr)
}

/// For a kernel. The stride of an extent of 1 becomes 0, whatever the caller had for it.
MatrixArgument argument(const ConstMatrixView& view);
inline TypedMatrix typed_argument(const ConstMatrixView& view) {
  return {argument(view), view.type, static_cast<int>(element_bytes(view))};
}
/// The same, with an extent of 1 repeated to the given one.
MatrixArgument broadcast_argument(const ConstMatrixView& view, std::int64_t rows, std::int64_t cols);

}  // namespace heddle::ops
