#include "emulator/isa/blackwell/row_product.hpp"

#include <limits>

#include "emulator/core/host.hpp"

namespace heddle::emulator::detail {
namespace {

using FourDoubles = double __attribute__((vector_size(32)));
using FourInts = I32 __attribute__((vector_size(16)));

constexpr U32 max_row_depth = 64;
constexpr double units_in_largest = 0x1p25;

double read_sum(const RowProduct& product, U32 bits) {
  if (product.input_scale == 0) return 0;
  if (product.d == Type::s32) return static_cast<I32>(bits);
  return product.input_scale * (product.d == Type::f16 ? from_f16(bits) : as_float(bits));
}

U32 write_sum(const RowProduct& product, double sum) {
  if (product.d == Type::s32) {
    constexpr double least = std::numeric_limits<I32>::min(), most = std::numeric_limits<I32>::max();
    return static_cast<U32>(static_cast<I64>(product.saturate ? std::clamp(sum, least, most) : sum));
  }
  if (product.d == Type::f16 || std::abs(sum) >= 0x1p128) return static_cast<U32>(from_double(sum, product.d));
  if (std::abs(sum) >= 0x1p-126 || sum == 0)
    return std::bit_cast<U32>(static_cast<float>(as_double(std::bit_cast<U64>(sum) & ~low_bits(52 - 23))));
  return static_cast<U32>(from_double(sum, Type::f32, Rounding::zero));
}

// As on sm_90, the terms are aligned to the largest and cut off. Integers and pairs of fp4 are summed without that.
void sum_row(const RowProduct& product, const Factor& a, const Factor& b, std::span<U32> sums) {
  const bool aligns = product.d != Type::s32 && (a.element() != Element::e2m1 || b.element() != Element::e2m1);
  const U32 depth = a.depth();
  std::array<double, max_row_depth> values, units;
  std::array<const double*, max_row_depth> b_values, b_units;
  for (U32 k = 0; k < depth; ++k) {
    values[k] = product.negate ? -*a.value(product.row, k) : *a.value(product.row, k);
    units[k] = *a.unit(product.row, k);
    const U32 position = product.positions.empty() ? k : product.positions[k];
    b_values[k] = b.value(product.first_column, position);
    b_units[k] = b.unit(product.first_column, position);
  }
  for (std::size_t column = 0; column < sums.size(); column += 4) {
    FourDoubles before{}, top{};
    for (U32 index = 0; index < 4; ++index) {
      before[index] = read_sum(product, sums[column + index]);
      top[index] = leading_unit(before[index], product.d == Type::f16 ? Element::f16 : Element::tf32);
    }
    FourDoubles sum = before;
    for (U32 k = 0; k < depth; ++k) {
      sum += values[k] * load_bytes<FourDoubles>(b_values[k] + column);
      const FourDoubles unit = units[k] * load_bytes<FourDoubles>(b_units[k] + column);
      top = unit > top ? unit : top;
    }
    if (aligns) {
      const FourDoubles scale = units_in_largest / (top > 0 ? top : FourDoubles{} + 1);
      const auto cut = [&scale](const FourDoubles& term) {
        return __builtin_convertvector(__builtin_convertvector(term * scale, FourInts), FourDoubles);
      };
      FourDoubles total = cut(before);
      for (U32 k = 0; k < depth; ++k) total += cut(values[k] * load_bytes<FourDoubles>(b_values[k] + column));
      // An infinity or a NaN times zero is a NaN, and the plain sum then stands.
      sum = sum * 0 == 0 ? total / scale : sum;
    }
    for (U32 index = 0; index < 4; ++index) sums[column + index] = write_sum(product, sum[index]);
  }
}

HEDDLE_WIDE_VECTORS void sum_row_wide(const RowProduct& product, const Factor& a, const Factor& b,
                                      std::span<U32> sums) {
  sum_row(product, a, b, sums);
}

}  // namespace

void Factor::scale(U32 index, U32 scales, U32 blocks, Element type) {
  const U32 length = depth_ / blocks;
  for (U32 block = 0; block < blocks; ++block) {
    const double factor = value_of(scales >> 8 * block, type);
    for (U32 k = block * length; k < (block + 1) * length; ++k) {
      values_[at(index, k)] *= factor;
      units_[at(index, k)] *= std::isnan(factor) ? 0 : factor;
    }
  }
}

void multiply_row(const RowProduct& product, const Factor& a, const Factor& b, std::span<U32> sums) {
  static const bool wide = host_has_wide_vectors();
  (wide ? sum_row_wide : sum_row)(product, a, b, sums);
}

}  // namespace heddle::emulator::detail
