// Reads an element of a matrix whose type is known only at run time.
#pragma once

#include "heddle/kernel/matrix.cuh"
#include "heddle/kernel/typed_matrix.hpp"

namespace heddle::detail {

template <class T>
HEDDLE_DEVICE T& element_at(const MatrixArgument& matrices, int batch, i64 row, i64 col) {
  return matrix_of<T, Order::any>(matrices, batch)(row, col);
}

/// The element's bits. It has at most 32.
HEDDLE_DEVICE u32 bits_at(const TypedMatrix& from, int batch, i64 row, i64 col) {
  if (from.element_bytes == 1) return element_at<const u8>(from.matrix, batch, row, col);
  if (from.element_bytes == 2) return element_at<const u16>(from.matrix, batch, row, col);
  return element_at<const u32>(from.matrix, batch, row, col);
}

template <class T>
HEDDLE_DEVICE T from_bits(u32 bits) {
  T number;
  number.bits = static_cast<typename T::Bits>(bits);
  return number;
}

HEDDLE_DEVICE float number_at(const TypedMatrix& from, int batch, i64 row, i64 col) {
  const u32 bits = bits_at(from, batch, row, col);
  switch (from.type) {
    case Type::f32: return __uint_as_float(bits);
    case Type::f16: return from_bits<f16>(bits);
    case Type::bf16: return from_bits<bf16>(bits);
    case Type::e4m3: return from_bits<e4m3>(bits);
    case Type::e5m2: return from_bits<e5m2>(bits);
    case Type::e8m0: return from_bits<e8m0>(bits);
    case Type::s8: return static_cast<s8>(bits);
    default: return static_cast<float>(static_cast<int>(bits));
  }
}

}  // namespace heddle::detail
