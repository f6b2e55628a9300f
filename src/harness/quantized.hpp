// Random packed weights and block scales, to run and to time the products that take them.
#pragma once

#include <string_view>

#include "harness/matrix.hpp"
#include "heddle/packed.hpp"

namespace heddle::harness {

/// The name is int4, int8, fp8, mxfp4, nvfp4 or sparse. Only the first three have a choice of group and of zero points.
PackedFormat packed_format(std::string_view name, Type inputs, int group = 128, bool zeros = false);

/// A matrix of 32-bit words that can hold the weight.
MatrixShape words_of(const PackedWeight& weight);

/// The words of a valid weight. Its values are from a normal distribution, or uniform if they are integers.
std::vector<std::int32_t> random_packed(const PackedWeight& weight, std::uint64_t seed);

/// So many e8m0 or e4m3 scales, from 1/4 to below 4, four to a word.
std::vector<std::int32_t> random_microscales(Type type, std::int64_t count, std::uint64_t seed);

/// The bits of so many f32 numbers.
std::vector<std::int32_t> random_ones_and_twos(std::int64_t count, std::uint64_t seed);

}  // namespace heddle::harness
