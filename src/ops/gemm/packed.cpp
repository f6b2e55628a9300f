#include "ops/gemm/packed.hpp"

#include <algorithm>

#include "ops/core/refusals.hpp"

namespace heddle::ops {
namespace {

/// A row of the values' plane has 4 words for each row of the weight, and TMA's coordinates have 32 bits.
constexpr std::int64_t most_packed_rows = std::int64_t{1} << 28;
constexpr double most_packed_bytes = 0x1p40;

bool is_one_of(Type type, std::initializer_list<Type> types) { return std::ranges::count(types, type) > 0; }

}  // namespace

PackedParts parts_of(const PackedWeight& weight) {
  PackedParts parts;
  const auto take = [&](Type type, std::int64_t rows, std::int64_t cols) {
    const auto start = reinterpret_cast<std::uintptr_t>(weight.data) + parts.bytes_each;
    parts.bytes_each += round_up(bytes_of(type, rows * cols), 128);
    return matrix_view(reinterpret_cast<const void*>(start), type, rows, cols);  // NOLINT(performance-no-int-to-ptr)
  };
  for (const Plane plane : {Plane::values, Plane::scales, Plane::zeros}) {
    const PlaneShape shape = shape_of(weight.format, plane);
    if (shape.element_bytes == 0) continue;
    const Type type = shape.element_bytes == 8   ? Type::f64
                      : shape.element_bytes == 4 ? Type::s32
                      : shape.element_bytes == 2 ? Type::f16
                                                 : Type::u8;
    parts.planes.at(static_cast<std::size_t>(plane)) =
        take(type, ceil_div(weight.k, shape.k_per_line), round_up(weight.n, packed_row_alignment) * shape.per_row);
  }
  if (weight.format.factors) parts.factors = take(Type::f32, 1, weight.n);
  if (weight.format.permuted) parts.order = take(Type::s32, 1, weight.k);
  for (ConstMatrixView* const part :
       {&parts.planes[0], &parts.planes[1], &parts.planes[2], &parts.factors, &parts.order})
    *part = part->batched(weight.batch, elements_in(part->type, parts.bytes_each));
  return parts;
}

PackedArgument argument(const PackedWeight& weight) {
  const PackedParts parts = parts_of(weight);
  return {{argument(parts.planes[0]), argument(parts.planes[1]), argument(parts.planes[2])},
          argument(parts.factors),
          argument(parts.order),
          static_cast<int>(weight.n),
          static_cast<int>(weight.k)};
}

ConstMatrixView memory_of(const PackedWeight& weight) {
  return matrix_view(weight.data, Type::u8, weight.batch, parts_of(weight).bytes_each);
}

void check_format(const char* name, const PackedWeight& weight) {
  const PackedFormat& format = weight.format;
  check_extents_and_type(name, {nullptr, Type::u8, weight.n, weight.k, 0, 0, weight.batch});
  const double elements =
      static_cast<double>(weight.n) * static_cast<double>(weight.k) * static_cast<double>(weight.batch);
  if (weight.n > most_packed_rows || elements > most_packed_bytes)
    refuse(name, " is too large to pack: it may have 2^28 rows, and 2^40 elements in all");
  if (static_cast<unsigned>(format.values) >= type_count || static_cast<unsigned>(format.scales) >= type_count)
    refuse(name, " has no valid type");
  if (format.sparse) {
    if (!is_one_of(format.values, {Type::f16, Type::bf16, Type::e4m3, Type::e5m2, Type::s8, Type::u8}))
      refuse(name, " is ", format.values, ", but a sparse weight has a type of 8 or 16 bits");
    if (format.group != 0 || format.permuted)
      refuse(name, " is sparse, so it may have a scale only for each whole row");
  } else if (!is_one_of(format.values, {Type::u4, Type::u8, Type::e2m1, Type::e4m3, Type::e5m2})) {
    refuse(name, " is ", format.values, ", but narrow weights are u4, u8, s8, e2m1, e4m3 or e5m2");
  }
  if (format.group != 0 && (format.group < 16 || format.group > 128 || !is_power_of_two(format.group)))
    refuse(name, " has groups of ", format.group, ", but a packed weight's are of 16, 32, 64 or 128");
  if (!is_one_of(format.scales, {Type::f16, Type::bf16, Type::f32, Type::e4m3, Type::e8m0}))
    refuse(name, " has scales in ", format.scales, ", but they must be f16, bf16, f32, e4m3 or e8m0");
  if (format.zeros && (format.group == 0 || !is_integer(format.values)))
    refuse(name, " has zero points, which go only with integers that have scales");
}

void check_memory(const char* name, const PackedWeight& weight) {
  if (is_empty(memory_of(weight))) return;
  check_memory(name, memory_of(weight));
  if (reinterpret_cast<std::uintptr_t>(weight.data) % 16 != 0) refuse(name, "'s pointer is not aligned to 16 bytes");
}

ConstMatrixView as_factor(const char* name, const PackedWeight& weight, const char* inputs_name, Type inputs) {
  check_format(name, weight);
  if (weight.format.sparse) {
    check_factors(inputs_name, inputs, name, weight.format.values);
  } else if (inputs != Type::f16 && inputs != Type::bf16) {
    refuse(inputs_name, " is ", inputs, ", but narrow weights multiply f16 or bf16");
  }
  const Type type = weight.format.sparse ? weight.format.values : inputs;
  return {weight.data, type, weight.k, weight.n, 1, weight.k, weight.batch, weight.n * weight.k};
}

PackedFormat for_kernel(PackedFormat format) {
  format.factors = format.permuted = false;
  return format;
}

double bits_per_weight(const PackedFormat& format) {
  double bytes = 0;
  for (const Plane plane : {Plane::values, Plane::scales, Plane::zeros}) {
    const PlaneShape shape = shape_of(format, plane);
    bytes += 1.0 * shape.element_bytes * shape.per_row / shape.k_per_line;
  }
  return 8 * bytes;
}

// Users' tuning files hold this text.
std::string to_text(const PackedFormat& format) {
  std::string words = name(format.values);
  if (format.sparse) words += ",sparse";
  if (format.group > 0) words += ",group:" + std::to_string(format.group) + "," + name(format.scales);
  return words + (format.zeros ? ",zeros" : "") + (format.permuted ? ",permuted" : "");
}

}  // namespace heddle::ops

std::size_t heddle::packed_bytes(const PackedWeight& weight) {
  ops::check_format("the packed weight", weight);
  return static_cast<std::size_t>(ops::parts_of(weight).bytes_each * weight.batch);
}
