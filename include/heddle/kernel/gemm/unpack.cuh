// Writes a packed weight out as a plain matrix. Each warp takes one line of the values for 16 rows.
#pragma once

#include "heddle/kernel/gemm/packed_line.cuh"
#include "heddle/tile/barrier.cuh"

namespace heddle::detail {

template <UnpackConfig Config>
struct Unpack {
  static constexpr PackedFormat format = Config.format;
  using Line = PackedLine<Config.format>;
  using Result = ElementOf<Config.result>;

  const UnpackArguments& arguments;

  HEDDLE_DEVICE void run() const {
    wait_for_earlier_kernels();
    const Line line = Line::of_this_warp(arguments.work);
    if (!line.exists) return;
    const auto codes = line.load(arguments.from);
    const auto weight = [&](u32 code, int row, int col) {
      return number_cast<Result>(weight_of(code, line.batch, line.row + row, line.line * Line::cols + col));
    };
    const auto weights = map_with_coordinates(weight, codes);
    if constexpr (format.sparse || format.permuted) {
      scatter(weights, line);
    } else {
      const auto to = matrix_of<Result, Order::any>(arguments.to, line.batch);
      copy(weights, to.template tile_at<16, Line::cols>(line.row, line.line * Line::cols));
    }
  }

 private:
  HEDDLE_DEVICE float weight_of(u32 code, int batch, int row, int col) const {
    const PackedArgument& from = arguments.from;
    if (row >= from.n || col >= from.k) return 0;
    auto weight = static_cast<float>(format.values == Type::s8 ? static_cast<s8>(code) : static_cast<int>(code));
    if constexpr (Config.codes && !format.sparse) return weight;
    if constexpr (!is_integer(format.values)) weight = from_bits<ElementOf<format.values>>(code);
    if constexpr (is_integer(format.values) && !format.sparse) {
      const int zero = format.zeros ? element_at<const u8>(from.planes[2], batch, col / max(format.group, 1), row)
                                    : 1 << (Line::width - 1);
      weight -= static_cast<float>(zero);
    }
    if constexpr (format.group > 0)
      weight *= number_cast<float>(
          element_at<const ElementOf<format.scales>>(from.planes[1], batch, col / format.group, row));
    if constexpr (format.factors && !Config.codes) weight *= element_at<const float>(from.factors, batch, 0, row);
    return weight;
  }

  /// A thread's slots come in pairs of neighbours, which for a sparse weight are the two that are kept of a four.
  template <class Weights>
  HEDDLE_DEVICE void scatter(const Weights& weights, const Line& line) const {
    const PackedArgument& from = arguments.from;
#pragma unroll
    for (int slot = 0; slot < Weights::size; slot += format.sparse ? 2 : 1) {
      const int row = line.row + Weights::coordinate(slot).row,
                col = line.line * Line::cols + Weights::coordinate(slot).col;
      const auto put = [&](int k, Result weight) { element_at<Result>(arguments.to, line.batch, row, k) = weight; };
      if (row >= from.n || col * (format.sparse ? 2 : 1) >= from.k) continue;
      if constexpr (format.sparse) {
        const u32 positions = (Line::metadata_at(from, line.batch, row, 2 * col) ^ flipped_metadata) >> col % 8 * 2;
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
          if (2 * col + i < from.k)
            put(2 * col + i, i == positions % 4       ? weights[slot]
                             : i == positions / 4 % 4 ? weights[slot + 1]
                                                      : number_cast<Result>(0.0F));
        }
      } else {
        put(element_at<const int>(from.order, line.batch, 0, col), weights[slot]);
      }
    }
  }
};

}  // namespace heddle::detail
