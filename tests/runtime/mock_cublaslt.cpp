// cuBLASLt for the mock driver: a product in column order as NVIDIA documents it, and three choices of known speed.
#include <initializer_list>
#include <utility>

#include "harness/cublaslt.hpp"
#include "harness/numbers.hpp"
#include "runtime/mock_driver.hpp"

namespace heddle::harness::cublaslt {

struct OpaqueHandle {};
struct OpaquePreference {};
struct OpaqueOperation {
  Type scale;
  int transposed[2] = {};
};
struct OpaqueLayout {
  Type type;
  i64 rows, cols, leading;

  [[nodiscard]] double at(const void* data, i64 row, i64 col, int transposed) const {
    if (transposed != 0) std::swap(row, col);
    return decode(type, load_bits(bits(type), data, row + col * leading));
  }
};

namespace {

constexpr Status invalid_value = 7;
constexpr std::uint64_t microseconds[] = {90, 60, 62};

Type type_of(int code) {
  for (const Type type : {Type::f32, Type::f64, Type::f16, Type::bf16, Type::s8, Type::s32, Type::e4m3}) {
    if (data_type(type) == code) return type;
  }
  return Type::u4;
}

template <class T>
Status create(T** out, T value) {
  *out = new T(value);
  return 0;
}

template <class T>
Status destroy(T* object) {
  delete object;
  return 0;
}

}  // namespace

extern "C" {

std::size_t cublasLtGetVersion() { return 130102; }
const char* cublasLtGetStatusString(Status) { return "the mock refused"; }
Status cublasLtCreate(Handle* handle) { return create(handle, {}); }
Status cublasLtDestroy(Handle handle) { return destroy(handle); }
Status cublasLtMatmulDescCreate(Operation* operation, int, int scale) { return create(operation, {type_of(scale)}); }
Status cublasLtMatmulDescDestroy(Operation operation) { return destroy(operation); }
Status cublasLtMatmulPreferenceCreate(Preference* preference) { return create(preference, {}); }
Status cublasLtMatmulPreferenceDestroy(Preference preference) { return destroy(preference); }
Status cublasLtMatrixLayoutDestroy(Layout layout) { return destroy(layout); }

Status cublasLtMatmulDescSetAttribute(Operation operation, int attribute, const void* value, std::size_t size) {
  if (size != sizeof(int)) return invalid_value;
  operation->transposed[attribute == attribute_transpose_a ? 0 : 1] = *static_cast<const int*>(value);
  return 0;
}

Status cublasLtMatmulPreferenceSetAttribute(Preference, int, const void* value, std::size_t size) {
  return size == 8 && *static_cast<const std::uint64_t*>(value) == 128U << 20 ? 0 : invalid_value;
}

Status cublasLtMatrixLayoutCreate(Layout* layout, int type, std::uint64_t rows, std::uint64_t cols,
                                  std::int64_t leading) {
  return create(layout, {type_of(type), static_cast<i64>(rows), static_cast<i64>(cols), leading});
}

Status cublasLtMatmulAlgoGetHeuristic(Handle, Operation, Layout a, Layout, Layout, Layout, Preference, int,
                                      Choice* choices, int* count) {
  if (a->type == Type::u4) return status_not_supported;
  *count = 0;
  for (const std::uint64_t time : microseconds) choices[(*count)++] = {{{time}}, 0, 0, 1, {}};
  return 0;
}

Status cublasLtMatmul(Handle, Operation operation, const void* alpha, const void* a, Layout a_layout, const void* b,
                      Layout b_layout, const void*, const void*, Layout, void* d, Layout d_layout,
                      const Algorithm* algorithm, void*, std::size_t, Stream stream) {
  const auto [a_transposed, b_transposed] = operation->transposed;
  const i64 depth = a_transposed != 0 ? a_layout->rows : a_layout->cols;
  if (depth != (b_transposed != 0 ? b_layout->cols : b_layout->rows)) return invalid_value;
  if (!mock_spend(stream, static_cast<double>(algorithm->data[0]))) return 0;
  const double scale = decode(operation->scale, load_bits(bits(operation->scale), alpha, 0));
  for (i64 col = 0; col < d_layout->cols; ++col) {
    for (i64 row = 0; row < d_layout->rows; ++row) {
      double sum = 0;
      for (i64 k = 0; k < depth; ++k)
        sum += a_layout->at(a, row, k, a_transposed) * b_layout->at(b, k, col, b_transposed);
      store_bits(bits(d_layout->type), d, row + col * d_layout->leading, encode(d_layout->type, scale * sum));
    }
  }
  return 0;
}

}  // extern "C"
}  // namespace heddle::harness::cublaslt
