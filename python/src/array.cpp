#include "array.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstdlib>

#include "gpus.hpp"

namespace heddle::python {

/// DLPack's table of C functions, in major version 1. Those that heddle does not call are left untyped.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const ExchangeApi* older;
  void* allocate;
  void* export_owning;
  void* import_owning;
  int (*describe)(PyObject* array, nb::dlpack::dltensor* tensor);  ///< It may be null.
  int (*current_stream)(std::int32_t device_type, std::int32_t device, Stream* stream);
};

namespace {

using Code = nb::dlpack::dtype_code;

struct NamedType {
  const char* name;
  Type type;
  Code code;
};

constexpr NamedType named_types[] = {
    {"bfloat16", Type::bf16, Code::Bfloat},
    {"float16", Type::f16, Code::Float},
    {"float32", Type::f32, Code::Float},
    {"float64", Type::f64, Code::Float},
    {"float8_e4m3fn", Type::e4m3, Code::Float8_E4M3FN},
    {"float8_e5m2", Type::e5m2, Code::Float8_E5M2},
    {"float8_e8m0fnu", Type::e8m0, Code::Float8_E8M0FNU},
    {"int8", Type::s8, Code::Int},
    {"uint8", Type::u8, Code::UInt},
    {"int32", Type::s32, Code::Int},
    {"uint32", Type::u32, Code::UInt},
};

constexpr const char* fp4_name = "float4_e2m1fn_x2";

[[noreturn]] void refuse_dtype(const char* argument, const char* given) {
  std::string names;
  for (const NamedType& each : named_types) names += std::string(names.empty() ? "" : ", ") + each.name;
  raise_type_error(argument, " has the dtype ", given, ", but heddle's are ", names.c_str());
}

[[noreturn]] void refuse_dtype_of(const char* argument, nb::handle array) {
  refuse_dtype(argument, string_of(nb::getattr(array, "dtype", nb::none())).c_str());
}

int device_of(const char* name, nb::dlpack::device device, std::span<const std::byte> memory) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return on_host;
    case nb::device::cuda::value: return device.device_id;
    // DLPack sets the number to 0 for managed memory, whichever GPU the library uses it on.
    case nb::device::cuda_managed::value: return memory.empty() ? on_any_gpu : gpu_of_managed_memory(memory.data());
    default: raise_value_error(name, " is neither on the CPU nor on a CUDA device");
  }
}

Type type_of(const char* name, nb::handle array, nb::dlpack::dtype dtype, bool written, bool indices) {
  if (indices) {
    if (dtype.code == static_cast<int>(Code::Int) && dtype.bits >= 32) return dtype.bits == 32 ? Type::s32 : Type::f64;
    raise_type_error(name, " has the dtype ", string_of(nb::getattr(array, "dtype", nb::none())).c_str(),
                     ", but must be int32 or int64");
  }
  for (const NamedType& each : named_types) {
    if (dtype.code == static_cast<int>(each.code) && dtype.bits == bits(each.type) && dtype.lanes == 1)
      return each.type;
  }
  if (dtype.code == static_cast<int>(Code::Float4_E2M1FN) && dtype.bits == 4 && dtype.lanes == 2) return Type::e2m1;
  if (dtype.code == static_cast<int>(Code::Bool) && dtype.bits == 8 && dtype.lanes == 1) {
    if (written) raise_type_error(name, " is bool, which heddle reads but does not write; use uint8");
    return Type::u8;
  }
  refuse_dtype_of(name, array);
}

Array describe(const char* name, const nb::dlpack::dltensor& tensor, Type type) {
  if (tensor.ndim > max_rank) raise_value_error(name, " has ", tensor.ndim, " dimensions, and the limit is ", max_rank);
  Array array;
  array.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  array.is_fp4 = type == Type::e2m1;
  array.type = array.is_fp4 ? Type::u8 : type;
  array.is_bool = tensor.dtype.code == static_cast<int>(Code::Bool);
  array.rank = tensor.ndim;
  std::copy_n(tensor.shape, tensor.ndim, array.extents.begin());
  // CuPy divides a negative stride in bytes as if it were unsigned. Going back to bytes restores the sign.
  const int width = detail::bytes_of(type, 1);
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    array.strides[axis] = static_cast<std::int64_t>(static_cast<std::uint64_t>(tensor.strides[axis]) * width) / width;
  }
  array.device = device_of(name, tensor.device, array.memory());
  return array;
}

/// The bytes that an array spans, with the axes left out that move by whole periods.
std::int64_t bytes_in_period(const Array& array, std::int64_t period) {
  std::int64_t bytes = detail::bytes_of(array.type, 1);
  for (int axis = 0; axis < array.rank; ++axis) {
    const std::int64_t step = detail::bytes_of(array.type, std::abs(array.strides[axis]));
    if (step % period != 0) bytes += (array.extents[axis] - 1) * step;
  }
  return bytes;
}

/// The start of DLPack's DLManagedTensorVersioned. Only the version is in the same place in every major version.
struct VersionedHeading {
  static constexpr std::uint64_t read_only = 1, copied = 2;

  std::uint32_t major_version;
  std::uint32_t minor_version;
  void* manager;
  void* deleter;
  std::uint64_t flags;
};

/// nanobind reads neither the version nor, for an array that it takes as constant, the flags.
void check_capsule(const char* name, nb::handle exported, bool written) {
  if (PyCapsule_IsValid(exported.ptr(), "dltensor_versioned") == 0) return;
  const auto& heading =
      *static_cast<const VersionedHeading*>(PyCapsule_GetPointer(exported.ptr(), "dltensor_versioned"));
  if (heading.major_version != 1)
    raise_type_error(name, " comes by DLPack ", i64{heading.major_version}, ", but heddle reads version 1");
  if (written && (heading.flags & VersionedHeading::read_only) != 0) raise_value_error(name, " is read-only");
  if (written && (heading.flags & VersionedHeading::copied) != 0)
    raise_value_error(name, " cannot be written, since its library shares only a copy of it");
}

const ExchangeApi* find_exchange(nb::handle array_type) {
  const nb::object capsule = nb::getattr(array_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->major_version != 1) api = api->older;
  return api != nullptr && api->describe != nullptr ? api : nullptr;
}

}  // namespace

std::string string_of(nb::handle object) {
  const nb::str written(object);
  Py_ssize_t length = 0;
  const char* const letters = PyUnicode_AsUTF8AndSize(written.ptr(), &length);
  if (letters == nullptr) nb::raise_python_error();
  return {letters, static_cast<std::size_t>(length)};
}

std::string shape_text(std::span<const std::int64_t> shape) {
  std::string listed;
  for (const std::int64_t extent : shape) listed += (listed.empty() ? "" : ", ") + std::to_string(extent);
  return "(" + listed + (shape.size() == 1 ? ",)" : ")");
}

const char* dtype_name(Type type) {
  return type == Type::e2m1 ? fp4_name : std::ranges::find(named_types, type, &NamedType::type)->name;
}

Type dtype_named(const char* argument, nb::handle name) {
  const std::string given = string_of(name);
  const auto* found = std::ranges::find(named_types, given, &NamedType::name);
  if (found == std::end(named_types)) refuse_dtype(argument, given.c_str());
  return found->type;
}

Type factor_dtype_named(const char* argument, nb::handle name) {
  return string_of(name) == fp4_name ? Type::e2m1 : dtype_named(argument, name);
}

std::span<const std::byte> Array::memory() const {
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
  for (int axis = 0; axis < rank; ++axis) {
    if (extents[axis] == 0) return {};
    (strides[axis] < 0 ? lowest : highest) += (extents[axis] - 1) * strides[axis];
  }
  return {static_cast<const std::byte*>(data) - detail::bytes_of(type, -lowest),
          static_cast<std::size_t>(detail::bytes_of(type, highest - lowest + 1))};
}

bool Array::may_overlap_itself() const {
  if (std::ranges::count(shape(), 0) > 0) return false;
  for (int axis = 0; axis < rank; ++axis) {
    if (extents[axis] == 1) continue;
    const std::int64_t step = std::abs(strides[axis]);
    std::int64_t spanned = 1;
    for (int other = 0; other < rank; ++other) {
      const std::int64_t other_step = std::abs(strides[other]);
      if (other != axis && other_step <= step) spanned += (extents[other] - 1) * other_step;
    }
    if (step < spanned) return true;
  }
  return false;
}

bool Array::may_overlap(const Array& other) const {
  const std::span<const std::byte> mine = memory(), theirs = other.memory();
  const auto start = reinterpret_cast<std::intptr_t>(mine.data());
  const std::int64_t distance = reinterpret_cast<std::intptr_t>(theirs.data()) - start;
  if (mine.empty() || theirs.empty() || distance >= std::ssize(mine) || -distance >= std::ssize(theirs)) return false;
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t period = detail::bytes_of(type, std::abs(strides[axis]));
    if (period == 0) continue;
    const std::int64_t phase = (distance % period + period) % period;
    if (phase >= bytes_in_period(*this, period) && phase + bytes_in_period(other, period) <= period) return false;
  }
  return true;
}

Array Library::read(const char* name, nb::handle array, bool written, nb::object& owner, bool indices) const {
  if (!array.type().is(array_type) && !nb::isinstance(array, array_type)) {
    raise_type_error(name, " is a ", nb::inst_name(array).c_str(), ", but must be a ",
                     nb::type_name(array_type).c_str(), " like the first operand");
  }
  nb::dlpack::dltensor tensor;
  if (exchange != nullptr) {
    if (exchange->describe(array.ptr(), &tensor) != 0) nb::raise_python_error();
    return describe(name, tensor, type_of(name, array, tensor.dtype, written, indices));
  }

  const nb::object exported = export_array(array, written);
  check_capsule(name, exported[0], written);
  using Imported = nb::ndarray<nb::ro>;
  Imported imported;
  if (!nb::try_cast(exported[0], imported, false)) refuse_dtype_of(name, array);
  owner = nb::capsule(new Imported(imported), [](void* held) noexcept { delete static_cast<Imported*>(held); });
  tensor = {.data = const_cast<void*>(imported.data()),
            .device = {imported.device_type(), imported.device_id()},
            .ndim = static_cast<std::int32_t>(imported.ndim()),
            .dtype = imported.dtype(),
            .shape = const_cast<std::int64_t*>(imported.shape_ptr()),
            .strides = const_cast<std::int64_t*>(imported.stride_ptr())};
  return describe(name, tensor,
                  exported[1].is_none() || indices ? type_of(name, array, tensor.dtype, written, indices)
                                                   : factor_dtype_named(name, exported[1]));
}

Stream Library::current_stream(nb::handle like, int device) const {
  Stream current = nullptr;
  if (device == on_host || stream.is_none()) return current;
  if (exchange == nullptr) return reinterpret_cast<Stream>(nb::cast<std::uintptr_t>(stream(like)));
  if (exchange->current_stream(nb::device::cuda::value, device, &current) != 0) nb::raise_python_error();
  return current;
}

void bind_arrays(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Library>(module, "Library")
      .def(
          "__init__",
          [](Library* self, const nb::object& array_type, const nb::object& export_array, const nb::object& empty,
             const nb::object& stream, const nb::object& new_empty, bool exchange) {
            new (self) Library{array_type, export_array, empty,
                               stream,     new_empty,    exchange ? find_exchange(array_type) : nullptr};
          },
          "array_type"_a, "export"_a, "empty"_a, "stream"_a = nb::none(), "new_empty"_a = nb::none(),
          "exchange"_a = false);
}

}  // namespace heddle::python
