// Reading and writing the names of problems.
#include "harness/problem.hpp"

#include <charconv>

#include "runtime/in_quotes.hpp"

namespace heddle::harness {
namespace {

constexpr Type input_types[] = {Type::f16,  Type::bf16, Type::tf32, Type::f32, Type::f64,
                                Type::e4m3, Type::e5m2, Type::s8,   Type::u8};

}  // namespace

std::string Problem::shape() const { return std::to_string(m) + "x" + std::to_string(n) + "x" + std::to_string(k); }

std::string Problem::label() const { return shape() + " " + heddle::name(type) + " " + name(a) + " " + name(b); }

Type result_type(Type input) {
  if (is_integer(input)) return Type::s32;
  if (bits(input) <= 8) return Type::bf16;
  return input == Type::tf32 ? Type::f32 : input;
}

std::size_t bytes_of(Type type, std::int64_t rows, std::int64_t cols, std::int64_t batch) {
  if (static_cast<double>(rows) * static_cast<double>(cols) * static_cast<double>(batch) * bits(type) / 8 >
      largest_matrix_bytes) {
    throw Error((batch == 1 ? "a matrix" : "a batch of " + std::to_string(batch) + " matrices") + " of " +
                std::to_string(rows) + "x" + std::to_string(cols) + " is past the limit of 1 TiB");
  }
  return static_cast<std::size_t>(detail::bytes_of(type, batch * rows * cols));
}

std::vector<std::string> input_type_names() {
  std::vector<std::string> names;
  for (const Type type : input_types) names.emplace_back(heddle::name(type));
  return names;
}

std::vector<std::string> output_type_names() {
  std::vector<std::string> names = input_type_names();
  names.emplace_back(heddle::name(Type::s32));
  return names;
}

Type parse_type(std::string_view word) {
  std::string known;
  for (const Type type : input_types) {
    if (lower_case(word) == heddle::name(type)) return type;
    known.append(known.empty() ? "" : ", ").append(heddle::name(type));
  }
  throw Error("the type " + in_quotes(word) + " is not one of " + known);
}

Type parse_output_type(std::string_view word) {
  return lower_case(word) == heddle::name(Type::s32) ? Type::s32 : parse_type(word);
}

Order parse_order(std::string_view word) {
  const std::string lower = lower_case(word);
  if (lower == "row") return Order::row;
  if (lower == "col" || lower == "column") return Order::col;
  throw Error("the order " + in_quotes(word) + " is neither row nor col");
}

Problem parse_shape(std::string_view word, Problem problem) {
  const std::string lower = lower_case(word);
  const char* next = lower.c_str();
  const char* const end = next + lower.size();
  for (std::int64_t* extent : {&problem.m, &problem.n, &problem.k}) {
    const auto [after, error] = std::from_chars(next, end, *extent);
    if (error == std::errc::invalid_argument || (extent == &problem.k ? after != end : *after != 'x')) {
      throw Error(in_quotes(word) + " is not a shape MxNxK, such as 512x512x512");
    }
    if (error != std::errc{} || *extent < 1 || *extent > largest_extent) {
      throw Error("each extent of " + in_quotes(word) + " must be 1 to " + std::to_string(largest_extent));
    }
    next = after + 1;
  }
  return problem;
}

}  // namespace heddle::harness
