// Encodes tensor maps by the driver's rules.
#include "emulator/core/tensor_map.hpp"

namespace heddle::emulator {
namespace detail {
namespace {

constexpr U64 max_extent = U64{1} << 32, stride_limit = U64{1} << 40;
constexpr U32 max_box = 256, max_pixels = 1024, max_step = 8;

std::string box_rule(U32 dimension, U64 side, bool im2col) {
  const U32 most = im2col && dimension == 1 ? max_pixels : max_box;
  if (side >= 1 && side <= most) return {};
  if (im2col)
    return text("the box has {} {}; it must have from 1 to {}", side, dimension == 0 ? "channels" : "pixels", most);
  return text("box side {} is {}; it must be from 1 to {}", dimension, side, most);
}

std::string step_rule(U32 dimension, U64 step) {
  return step >= 1 && step <= max_step
             ? ""
             : text("element stride {} is {}; it must be from 1 to {}", dimension, step, max_step);
}

std::string rank_rule(U64 rank, bool needs_three) {
  const U32 least = needs_three ? 3 : 1;
  return rank >= least && rank <= TensorFields::max_rank ? ""
                                                         : text("the rank is {}; it must be from {} to 5", rank, least);
}

void enforce(const std::string& broken) {
  if (!broken.empty()) throw Error("cannot encode the tensor map: " + broken);
}

void expect_count(std::size_t given, std::size_t wanted, std::string_view what) {
  if (given != wanted) enforce(text("there are {} {}; this rank needs {}", given, what, wanted));
}

TensorFields common_fields(const TensorDescription& tensor, bool im2col) {
  const std::size_t rank = tensor.extents.size();
  enforce(rank_rule(rank, im2col || tensor.interleave != Interleave::none));
  expect_count(tensor.strides.size(), rank - 1, "strides");
  if (!tensor.steps.empty()) expect_count(tensor.steps.size(), rank, "element strides");
  TensorFields fields{.address = address_of(tensor.address),
                      .rank = static_cast<U8>(rank),
                      .type = tensor.type,
                      .interleave = tensor.interleave,
                      .swizzle = tensor.swizzle,
                      .fill_with_nan = U8{tensor.fill_with_nan},
                      .im2col = U8{im2col}};
  if (tensor.swizzle > Swizzle::b128) {
    fields.swizzle = Swizzle::b128;
    fields.atomicity = static_cast<U8>(tensor.swizzle) - static_cast<U8>(Swizzle::b128);
  }
  fields.steps.fill(1);
  for (U32 dimension = 0; dimension < rank; ++dimension) {
    const U64 extent = tensor.extents[dimension];
    if (extent == 0 || extent > max_extent)
      enforce(text("extent {} is {}; it must be from 1 to 2^32", dimension, extent));
    fields.last_index[dimension] = static_cast<U32>(extent - 1);
    if (dimension > 0) fields.strides[dimension - 1] = tensor.strides[dimension - 1];
    if (tensor.steps.empty()) continue;
    enforce(step_rule(dimension, tensor.steps[dimension]));
    fields.steps[dimension] = static_cast<U8>(tensor.steps[dimension]);
  }
  return fields;
}

TensorMap finish(TensorFields fields, const std::vector<U32>& box) {
  for (U32 dimension = 0; dimension < box.size(); ++dimension) {
    enforce(box_rule(dimension, box[dimension], fields.im2col != 0));
    fields.box[dimension] = static_cast<U16>(box[dimension]);
  }
  enforce(fields.broken_rule());
  return std::bit_cast<TensorMap>(fields);
}

}  // namespace

Type TensorFields::element() const {
  constexpr std::array types{Type::u8,  Type::u16,  Type::u32, Type::s32,  Type::u64,  Type::s64, Type::f16, Type::f32,
                             Type::f64, Type::bf16, Type::f32, Type::tf32, Type::tf32, Type::u8,  Type::u8,  Type::u8};
  return types.at(static_cast<U8>(type));
}

std::string TensorFields::broken_rule() const {
  if (mark != signature)
    return "it was not made by cuTensorMapEncodeTiled or cuTensorMapEncodeIm2col, nor by tensormap.replace from zeros";
  if (type > TensorType::u6_padded) return "there is no such element type";
  if (swizzle > Swizzle::b128 || interleave > Interleave::b32 || atomicity > 3)
    return "the swizzle or interleave is not one that the emulator has";
  if (atomicity != 0 && swizzle != Swizzle::b128) return "only the 128-byte swizzle has atoms of more than 16 bytes";
  std::string rule = rank_rule(rank, im2col != 0 || interleave != Interleave::none);
  const bool padded = global_bits() != shared_bits();
  const U32 alignment = interleave == Interleave::b32 || padded ? 32 : 16;
  for (U32 dimension = 0; rule.empty() && dimension < rank; ++dimension) {
    rule = step_rule(dimension, steps[dimension]);
    if (rule.empty() && (im2col == 0 || dimension < 2)) rule = box_rule(dimension, box[dimension], im2col != 0);
    const U64 stride = dimension > 0 ? strides[dimension - 1] : 0;
    if (stride % alignment != 0 || stride >= stride_limit) {
      return text("the stride of dimension {} is {} bytes; it must be a multiple of {} below 2^40", dimension, stride,
                  alignment);
    }
  }
  if (!rule.empty()) return rule;
  if (address % alignment != 0) return text("the global address must be a multiple of {} bytes", alignment);
  if (fill_with_nan != 0 && !is_float(element())) return "only floating-point elements can be filled with NaN";
  if (interleave == Interleave::b32 && swizzle != Swizzle::b32)
    return "the 32-byte interleave needs the 32-byte swizzle";
  if (interleave != Interleave::none) return {};
  if (padded && (box[0] != 128 || extent(0) % 128 != 0))
    return "with a padded type, the inner side of the box must be 128, and the inner extent a multiple of that";
  if (padded && swizzle != Swizzle::none && swizzle != Swizzle::b128)
    return "a padded type takes only the 128-byte swizzle, or none";
  if (type == TensorType::u4 && (extent(0) % 2 != 0 || box[0] % 2 != 0))
    return "with elements of 4 bits, the inner extent and the inner side of the box must be even";
  const U32 inner = box[0] * shared_bits() / 8;
  if (inner % 16 != 0) return text("the inner side of the box is {} bytes; it must be a multiple of 16", inner);
  if (swizzle != Swizzle::none && inner > swizzle_bytes()) {
    return text("the inner side of the box is {} bytes; it must be no wider than the {}-byte swizzle", inner,
                swizzle_bytes());
  }
  return {};
}

}  // namespace detail

TensorMap encode_tiled(const TensorDescription& tensor, const std::vector<std::uint32_t>& box) {
  const detail::TensorFields fields = detail::common_fields(tensor, false);
  detail::expect_count(box.size(), fields.rank, "box sides");
  const TensorMap map = detail::finish(fields, box);
  // The driver has this rule too, though its manual does not.
  std::uint64_t bytes = fields.shared_bits();
  for (std::size_t dimension = 0; dimension < box.size(); ++dimension) {
    bytes *= (box[dimension] + fields.steps[dimension] - 1) / fields.steps[dimension];
  }
  bytes /= 8;
  if (bytes > limits_of(90).shared_per_sm)
    detail::enforce(detail::text("the box's {} bytes exceed shared memory", bytes));
  return map;
}

TensorMap encode_im2col(const TensorDescription& tensor, const Im2colBox& box) {
  detail::TensorFields fields = detail::common_fields(tensor, true);
  const unsigned spatial = fields.rank - 2;
  detail::expect_count(box.lower_corner.size(), spatial, "lower corners");
  detail::expect_count(box.upper_corner.size(), spatial, "upper corners");
  const int limit = 1 << (16 / spatial - 1);
  for (unsigned axis = 0; axis < spatial; ++axis) {
    const int lower = box.lower_corner[axis], upper = box.upper_corner[axis];
    for (const int corner : {lower, upper}) {
      if (corner >= -limit && corner < limit) continue;
      detail::enforce(detail::text("a corner is {}; at this rank it must be from {} to {}", corner, -limit, limit - 1));
    }
    if (fields.extent(axis + 1) + upper <= lower)
      detail::enforce(detail::text("the corners leave dimension {} empty", axis + 1));
    fields.lower_corner[axis] = static_cast<std::int16_t>(lower);
    fields.upper_corner[axis] = static_cast<std::int16_t>(upper);
  }
  return detail::finish(fields, {box.channels, box.pixels});
}

void replace_address(TensorMap& map, const void* address) {
  auto fields = std::bit_cast<detail::TensorFields>(map);
  fields.address = detail::address_of(address);
  detail::enforce(fields.broken_rule());
  map = std::bit_cast<TensorMap>(fields);
}

}  // namespace heddle::emulator
