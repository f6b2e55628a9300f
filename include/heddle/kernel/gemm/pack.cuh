// Packs a weight from the tensors of a checkpoint, and notes the first element that is wrong.
//
// Each warp writes one line of the values for 16 rows. Its first 16 lanes also write those rows' scales, zeros and
// metadata that start within the line. No thread waits for another.
#pragma once

#include "heddle/kernel/gemm/packed_line.cuh"
#include "heddle/tile/barrier.cuh"

namespace heddle::detail {

template <PackConfig Config>
struct Pack {
  static constexpr PackedFormat format = Config.format;
  using Line = PackedLine<Config.format>;
  static constexpr int k_per_line = shape_of(Config.format, Plane::values).k_per_line;

  const PackArguments& arguments;

  HEDDLE_DEVICE void run() const {
    wait_for_earlier_kernels();
    const Line line = Line::of_this_warp(arguments.work);
    if (!line.exists) return;
    const auto code = [&](typename Line::Code /*zero*/, int row, int col) {
      return static_cast<typename Line::Code>(stored_value(line.batch, line.row + row, line.line * Line::cols + col));
    };
    line.store(map_with_coordinates(code, typename Line::Codes{}), arguments.to);
    if (thread_in_group<32>() >= 16) return;
    const int row = line.row + thread_in_group<32>(), first = line.line * k_per_line;
    if constexpr (format.sparse) {
      if (first % metadata_k_per_line == 0) pack_metadata(line.batch, row, first);
    } else if constexpr (format.group > 0) {
      for (int k = round_up(first, format.group); k < min(first + k_per_line, arguments.to.k); k += format.group)
        pack_group(line.batch, row, k);
    }
    if (format.factors && first == 0 && row < arguments.to.n) pack_factor(line.batch, row);
  }

 private:
  HEDDLE_DEVICE void report(PackingFault fault, int batch, int row, int col) const {
    const unsigned long long index = (i64{batch} * arguments.to.n + row) * arguments.to.k + col;
    atomicMax(arguments.fault, ~(4 * index + static_cast<int>(fault)));
  }

  /// A number that has an element to itself is taken by its value, which must be a whole one that fits.
  HEDDLE_DEVICE u32 read(const CodeMatrix& codes, PackingFault fault, int batch, int row, int col) const {
    const u32 mask = (1U << codes.bits) - 1;
    if (codes.row_shift + codes.col_shift == 0 && codes.words.type != format.values) {
      const float number = number_at(codes.words, batch, row, col) + static_cast<float>(codes.offset);
      if (!(number >= 0 && number <= static_cast<float>(mask) && number == floorf(number)))
        report(fault, batch, row, col);
      return number_cast<u32>(number) & mask;
    }
    const int field = (row & ((1 << codes.row_shift) - 1)) + (col & ((1 << codes.col_shift) - 1));
    const u32 word = bits_at(codes.words, batch, row >> codes.row_shift, col >> codes.col_shift);
    return ((word >> codes.bits * (codes.awq_order ? field / 2 + field % 2 * 4 : field)) + codes.offset) & mask;
  }

  HEDDLE_DEVICE u32 value(int batch, int row, int k) const {
    if (row >= arguments.to.n || k >= arguments.to.k) return 0;
    const int col = format.permuted ? element_at<const int>(arguments.to.order, batch, 0, k) : k;
    const u32 code = read(arguments.values, PackingFault::value, batch, row, col);
    if constexpr (is_fp8(format.values) && !format.sparse) {
      if (!isfinite(static_cast<float>(from_bits<ElementOf<format.values>>(code))))
        report(PackingFault::not_finite, batch, row, col);
    }
    return code;
  }

  /// The positions of the two that are kept of the four from `first` on. Zeros make up the number, from the left.
  HEDDLE_DEVICE u32 positions(int batch, int row, int first) const {
    constexpr u32 magnitude = (1U << (Line::width - (is_integer(format.values) ? 0 : 1))) - 1;
    u32 kept = 0;
#pragma unroll 1
    for (int i = 0; i < 4; ++i) kept |= (value(batch, row, first + i) & magnitude) != 0 ? 1 << i : 0;
    if (__popc(kept) > 2) report(PackingFault::not_sparse, batch, row, first);
    while (__popc(kept) < 2) kept |= kept + 1;
    return (__ffs(kept) - 1) | (31 - __clz(kept)) << 2;
  }

  HEDDLE_DEVICE u32 stored_value(int batch, int row, int col) const {
    if constexpr (!format.sparse) return value(batch, row, col);
    const int first = col / 2 * 4;
    return value(batch, row, first + (positions(batch, row, first) >> col % 2 * 2 & 3));
  }

  HEDDLE_DEVICE void pack_metadata(int batch, int row, int first) const {
#pragma unroll 1
    for (int k = first; k < first + metadata_k_per_line; k += 16) {
      u32 word = 0;
#pragma unroll 1
      for (int i = 0; i < 4; ++i) word |= positions(batch, row, k + 4 * i) << 4 * i;
      Line::metadata_at(arguments.to, batch, row, k) = static_cast<u16>(word ^ flipped_metadata);
    }
  }

  HEDDLE_DEVICE void pack_group(int batch, int row, int k) const {
    using Scale = typename Unsigned<bytes_of(format.scales, 1)>::type;
    const bool inside = row < arguments.to.n;
    const int i = row / arguments.scale_rows, j = k / arguments.scale_cols, line = k / format.group;
    element_at<Scale>(arguments.to.planes[1], batch, line, row) = inside ? bits_at(arguments.scales, batch, i, j) : 0;
    if constexpr (format.zeros)
      element_at<u8>(arguments.to.planes[2], batch, line, row) =
          inside ? read(arguments.zeros, PackingFault::zero, batch, i, j) : 0;
  }

  /// A scale that serves a whole row is applied to the sum, which is cheaper and rounds no weight.
  HEDDLE_DEVICE void pack_factor(int batch, int row) const {
    const bool scales_row = format.group == 0 && arguments.scales.matrix.data != nullptr;
    const float scale = scales_row ? number_at(arguments.scales, batch, row / arguments.scale_rows, 0) : 1;
    const float factor = arguments.factors.matrix.data != nullptr ? number_at(arguments.factors, batch, row, 0) : 1;
    element_at<float>(arguments.to.factors, batch, 0, row) = arguments.factors_divide ? scale / factor : scale * factor;
  }
};

}  // namespace heddle::detail
