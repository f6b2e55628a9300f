// Other libraries' arrays, seen through DLPack without a copy.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "bindings.hpp"
#include "heddle/gemm.hpp"

namespace heddle::python {

inline constexpr int max_rank = 16;
inline constexpr int on_host = -1;
/// An empty array in managed memory has no address by which to find its GPU.
inline constexpr int on_any_gpu = -2;

using Extents = std::array<std::int64_t, max_rank>;

/// Python's str(), in UTF-8.
std::string string_of(nb::handle object);
/// "(2, 3)", as Python writes it.
std::string shape_text(std::span<const std::int64_t> shape);
/// "bfloat16", as NumPy and PyTorch name it.
const char* dtype_name(Type type);
/// Throws TypeError for a name that heddle has no type for.
Type dtype_named(const char* argument, nb::handle name);
/// The same for a factor of a product, which may also be pairs of e2m1.
Type factor_dtype_named(const char* argument, nb::handle name);

template <class... Parts>
[[noreturn]] void raise_value_error(const Parts&... parts) {
  throw nb::value_error(text(parts...).c_str());
}

template <class... Parts>
[[noreturn]] void raise_type_error(const Parts&... parts) {
  throw nb::type_error(text(parts...).c_str());
}

struct Array {
  void* data = nullptr;
  Type type = Type::f32;
  bool is_bool = false;  ///< Its type is then u8.
  bool is_fp4 = false;   ///< So is it here, and each element is a pair of e2m1.
  int device = on_host;  ///< Or the GPU's number.
  int rank = 0;
  Extents extents;
  Extents strides;  ///< In elements.

  [[nodiscard]] std::span<const std::int64_t> shape() const { return {extents.data(), static_cast<std::size_t>(rank)}; }
  [[nodiscard]] Type factor_type() const { return is_fp4 ? Type::e2m1 : type; }
  /// From its lowest byte to its highest.
  [[nodiscard]] std::span<const std::byte> memory() const;
  /// False if, with the axes sorted by stride, each one steps over all that those before it span.
  [[nodiscard]] bool may_overlap_itself() const;
  /// False if the two lie apart, or take turns as two slices of one array do.
  [[nodiscard]] bool may_overlap(const Array& other) const;
};

struct ExchangeApi;

/// What heddle needs of one array library. Its adapter in the package gives the functions; _core.pyi describes them.
struct Library {
  nb::object array_type;
  nb::object export_array;
  nb::object empty;
  nb::object stream;                      ///< None where the library hides its streams: a call then waits for its end.
  nb::object new_empty;                   ///< None, or a quicker `empty` for the first array's own type.
  const ExchangeApi* exchange = nullptr;  ///< Replaces `export_array` and `stream` with calls in C.

  /// `owner` gets whatever has to live while the memory is used, beyond the array itself.
  /// With `indices`, the array must be int32 or int64. heddle has no type for the second, which gets f64 for its width.
  [[nodiscard]] Array read(const char* name, nb::handle array, bool written, nb::object& owner,
                           bool indices = false) const;
  [[nodiscard]] Stream current_stream(nb::handle like, int device) const;
};

}  // namespace heddle::python
