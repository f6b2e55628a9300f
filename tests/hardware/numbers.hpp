// PTX's number formats as bit patterns: their values, their edge cases, and random ones that tend to find faults.
#pragma once

#include <string_view>

#include "question.hpp"

namespace hardware {

struct Format {
  std::string_view name;
  unsigned bits;               // of one element
  unsigned exponent_bits = 0;  // 0 for integers and predicates
  unsigned lanes = 1;          // elements packed in a register

  [[nodiscard]] bool is_float() const { return exponent_bits != 0; }
  [[nodiscard]] unsigned fraction_bits() const { return bits - 1 - exponent_bits; }
  [[nodiscard]] int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] unsigned width() const { return bits * lanes; }
  [[nodiscard]] std::uint64_t mask() const { return ~std::uint64_t{0} >> (64 - bits); }
  [[nodiscard]] std::uint64_t lane(std::uint64_t packed, unsigned index) const {
    return packed >> (index * bits) & mask();
  }

  // One element of a float format, to and from a double. Encoding rounds toward zero.
  [[nodiscard]] double decode(std::uint64_t pattern) const;
  [[nodiscard]] std::uint64_t encode(double value) const;
  // The same register with every NaN element replaced by one pattern.
  [[nodiscard]] std::uint64_t without_payloads(std::uint64_t packed) const;

  // Elements at which instructions change behaviour. The first `core_edges` matter most.
  [[nodiscard]] Values edges() const;
  [[nodiscard]] std::uint64_t random_element(Random& random) const;
  static constexpr std::size_t core_edges = 10;
};

// Takes a PTX type name, "pred", or "count": a 32-bit shift amount or bit position. Throws for any other.
const Format& format_named(std::string_view name);

}  // namespace hardware
