// A matrix product as people name one: a type, three extents and two orders.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/gemm.hpp"
#include "runtime/text.hpp"

namespace heddle::harness {

inline constexpr std::int64_t largest_extent = (std::int64_t{1} << 31) - 1;
inline constexpr std::size_t largest_matrix_bytes = std::size_t{1} << 40;

/// 8-bit integers give s32, fp8 and fp4 give bf16, tf32 gives f32, and every other type gives itself.
Type result_type(Type input);

/// The bytes of so many elements. Throws past the limit, so that no size derived from it can overflow.
std::size_t bytes_of(Type type, std::int64_t rows, std::int64_t cols, std::int64_t batch = 1);

/// D (M x N, in row order) = A (M x K) * B (K x N).
struct Problem {
  Type type = Type::bf16;
  std::int64_t m = 0, n = 0, k = 0;
  Order a = Order::row, b = Order::col;
  std::int64_t batch = 1;
  std::optional<Type> other_b_type = {};
  std::optional<Type> other_d_type = {};

  [[nodiscard]] Type b_type() const { return other_b_type.value_or(type); }
  [[nodiscard]] Type d_type() const { return other_d_type.value_or(result_type(type)); }
  [[nodiscard]] double flops() const {
    return 2 * static_cast<double>(batch) * static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k);
  }
  /// "MxNxK".
  [[nodiscard]] std::string shape() const;
  /// "4096x4096x4096 bf16 row col".
  [[nodiscard]] std::string label() const;
};

/// The names of the types that a product may have as inputs, and as its output.
std::vector<std::string> input_type_names();
std::vector<std::string> output_type_names();

inline const char* name(Order order) { return order == Order::row ? "row" : "col"; }

/// These take any letter case, and throw naming what they take.
Type parse_type(std::string_view word);
Type parse_output_type(std::string_view word);
Order parse_order(std::string_view word);
/// Sets the extents from "MxNxK".
Problem parse_shape(std::string_view word, Problem problem = {});

using heddle::lower_case;

}  // namespace heddle::harness
