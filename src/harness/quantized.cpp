#include "harness/quantized.hpp"

#include <algorithm>
#include <bit>
#include <random>

#include "harness/numbers.hpp"
#include "ops/gemm/packed.hpp"

namespace heddle::harness {
namespace {

using Words = std::vector<std::int32_t>;

/// Fills so many words with a run of `next()` that repeats, since drawing each of a large weight's would take seconds.
template <class Next>
void fill_words(std::int32_t* words, std::int64_t count, Next next) {
  constexpr std::int64_t period = 65521;
  std::generate_n(words, std::min(count, period), next);
  for (std::int64_t done = period; done < count; done += period)
    std::copy_n(words, std::min(period, count - done), words + done);
}

}  // namespace

Words random_packed(const PackedWeight& weight, std::uint64_t seed) {
  const PackedFormat& format = weight.format;
  const ops::PackedParts parts = ops::parts_of(weight);
  std::mt19937_64 random(seed);
  Words words(parts.bytes_each / 4);
  const auto fill = [&](const ConstMatrixView& part, int width, auto field) {
    const auto word = [&] {
      std::uint64_t fields = 0;
      for (int shift = 0; shift < 32; shift += width) fields |= std::uint64_t{field()} << shift;
      return static_cast<std::int32_t>(fields);
    };
    const auto first = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(part.data));
    fill_words(words.data() + first / 4, detail::bytes_of(part.type, part.rows * part.cols) / 4, word);
  };
  const auto any_bits = [&](int width) { return random() >> (64 - width); };
  const int width = bits(format.values);
  fill(parts.planes[0], width, [&] {
    return width == 4 || is_integer(format.values) ? any_bits(width)
                                                   : encode(format.values, std::normal_distribution()(random));
  });
  if (format.sparse) {
    fill(parts.planes[1], 4,
         [&] { return std::array{4U, 8U, 9U, 12U, 13U, 14U}[random() % 6] ^ detail::flipped_metadata % 16; });
  } else if (format.scales == Type::e8m0) {
    fill(parts.planes[1], 8, [&] { return 124 + any_bits(2); });
  } else {
    const double unit = format.values == Type::u8 ? 1.0 / 64 : 0.25;
    fill(parts.planes[1], bits(format.scales),
         [&] { return encode(format.scales, unit * std::uniform_real_distribution(0.5, 1.5)(random)); });
  }
  fill(parts.planes[2], 8, [&] { return any_bits(width); });
  fill(parts.factors, 32, [&] { return std::bit_cast<std::uint32_t>(any_bits(1) == 0 ? 1.0F : 2.0F); });
  return words;
}

Words random_microscales(Type type, std::int64_t count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  Words words(ceil_div(count, 4));
  fill_words(words.data(), std::ssize(words), [&] {
    std::uint64_t four = 0;
    for (int i = 0; i < 4; ++i)
      four = four << 8 | encode(type, std::exp2(std::uniform_real_distribution(-2.0, 1.9)(random)));
    return static_cast<std::int32_t>(four);
  });
  return words;
}

Words random_ones_and_twos(std::int64_t count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  Words words(count);
  fill_words(words.data(), count, [&] { return std::bit_cast<std::int32_t>(random() % 2 == 0 ? 1.0F : 2.0F); });
  return words;
}

MatrixShape words_of(const PackedWeight& weight) {
  return {Type::s32, static_cast<std::int64_t>(packed_bytes(weight) / 128), 32, Order::row, Pitch::tight};
}

PackedFormat packed_format(std::string_view name, Type inputs, int group, bool zeros) {
  if (name == "sparse") return {inputs, true};
  if (name == "mxfp4") return {.values = Type::e2m1, .group = 32, .scales = Type::e8m0};
  if (name == "nvfp4") return {.values = Type::e2m1, .group = 16, .scales = Type::e4m3, .factors = true};
  return {.values = name == "int4"   ? Type::u4
                    : name == "int8" ? Type::u8
                                     : Type::e4m3,
          .group = group,
          .scales = group == 0 || bits(inputs) != 16 ? Type::f16 : inputs,
          .zeros = zeros,
          .factors = group == 0};
}

}  // namespace heddle::harness
