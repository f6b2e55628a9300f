// Second opinions that need no GPU: the host's IEEE arithmetic, and the host versions of NVIDIA's 16- and 8-bit types.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cfenv>
#include <cmath>
#include <cstring>
#include <map>

#include "scalar.hpp"

namespace hardware {
namespace {

using Table = std::map<std::string, Reference>;

template <class To, class From>
To as(const From& from) {
  To to{};
  std::memcpy(static_cast<void*>(&to), &from, std::min(sizeof to, sizeof from));
  return to;
}

// The operands are of type T. They and the result are volatile so that the work stays between the changes of mode.
template <class T, class Function>
Reference in_mode(int mode, Function function) {
  return [=](std::uint64_t a, std::uint64_t b, std::uint64_t c) {
    std::fesetround(mode);
    const volatile T x = as<T>(a);
    const volatile T y = as<T>(b);
    const volatile T z = as<T>(c);
    const volatile auto result = as<std::uint64_t>(function(x, y, z));
    std::fesetround(FE_TONEAREST);
    return result;
  };
}

template <class T>
void add_ieee(Table& table, const std::string& type) {
  for (const auto& [word, mode] :
       {std::pair{".rn", FE_TONEAREST}, {".rz", FE_TOWARDZERO}, {".rm", FE_DOWNWARD}, {".rp", FE_UPWARD}}) {
    const std::string rest = word + type;
    table["add" + rest] = in_mode<T>(mode, [](T a, T b, T) { return a + b; });
    table["sub" + rest] = in_mode<T>(mode, [](T a, T b, T) { return a - b; });
    table["mul" + rest] = in_mode<T>(mode, [](T a, T b, T) { return a * b; });
    table["div" + rest] = in_mode<T>(mode, [](T a, T b, T) { return a / b; });
    table["fma" + rest] = in_mode<T>(mode, [](T a, T b, T c) { return std::fma(a, b, c); });
    table["rcp" + rest] = in_mode<T>(mode, [](T a, T, T) { return 1 / a; });
    table["sqrt" + rest] = in_mode<T>(mode, [](T a, T, T) { return std::sqrt(a); });
    table["cvt" + (word + ("i" + type)) + type] = in_mode<T>(mode, [](T a, T, T) { return std::nearbyint(a); });
    const auto convert = [](auto a, auto, auto) { return static_cast<T>(a); };
    table["cvt" + rest + ".s32"] = in_mode<std::int32_t>(mode, convert);
    table["cvt" + rest + ".u32"] = in_mode<std::uint32_t>(mode, convert);
    table["cvt" + rest + ".s64"] = in_mode<std::int64_t>(mode, convert);
    table["cvt" + rest + ".u64"] = in_mode<std::uint64_t>(mode, convert);
    table["cvt" + rest + ".f64"] = in_mode<double>(mode, convert);
  }
}

template <class Result, class... Operands>
Reference by(Result (*function)(Operands...)) {
  return [function](std::uint64_t a, std::uint64_t b, std::uint64_t) {
    const auto call = [&]<class T, class... Rest>(Result (*)(T, Rest...)) {
      return function(as<T>(a), as<Rest>(b)...);
    };
    return as<std::uint64_t>(call(function));
  };
}

// The functions come in the order rn, rz, rm, rp.
template <class Function>
void add_modes(Table& table, const std::string& types, std::initializer_list<Function*> functions) {
  const std::vector<std::string> names = expand("cvt.<rn|rz|rm|rp>." + types);
  for (std::size_t i = 0; i < functions.size(); ++i) table[names[i]] = by(functions.begin()[i]);
}

template <class T>
void add_half_arithmetic(Table& table, const std::string& rounding, const std::string& type) {
  table["add" + rounding + type] = by<T, T, T>(__hadd);
  table["sub" + rounding + type] = by<T, T, T>(__hsub);
  table["mul" + rounding + type] = by<T, T, T>(__hmul);
  table["min" + type] = by<T, T, T>(__hmin);
  table["max" + type] = by<T, T, T>(__hmax);
}

void add_halves(Table& table) {
#define MODES(name) {name##_rn, name##_rz, name##_rd, name##_ru}
  add_modes(table, "f16.f32", MODES(__float2half));
  add_modes(table, "f16.s32", MODES(__int2half));
  add_modes(table, "f16.u32", MODES(__uint2half));
  add_modes(table, "f16.s64", MODES(__ll2half));
  add_modes(table, "f16.u64", MODES(__ull2half));
  add_modes(table, "bf16.f32", MODES(__float2bfloat16));
#undef MODES
  table.insert({{"cvt.rn.f16.f64", by(__double2half)},
                {"cvt.rn.bf16.f64", by(__double2bfloat16)},
                {"cvt.rn.bf16.s32", by(__int2bfloat16_rn)},
                {"cvt.rn.bf16.s64", by(__ll2bfloat16_rn)},
                {"cvt.rn.bf16.u64", by(__ull2bfloat16_rn)},
                {"cvt.f32.f16", by(__half2float)},
                {"cvt.f32.bf16", by(__bfloat162float)},
                {"cvt.rzi.s16.f16", by(__half2short_rz)},
                {"cvt.rzi.u16.f16", by(__half2ushort_rz)},
                {"cvt.rzi.s32.f16", by(__half2int_rz)},
                {"cvt.rzi.u32.f16", by(__half2uint_rz)},
                {"cvt.rzi.s64.f16", by(__half2ll_rz)},
                {"cvt.rzi.u64.f16", by(__half2ull_rz)},
                {"cvt.rzi.s32.bf16", by(__bfloat162int_rz)},
                {"cvt.rzi.u32.bf16", by(__bfloat162uint_rz)},
                {"cvt.rzi.s64.bf16", by(__bfloat162ll_rz)}});
  add_half_arithmetic<__half>(table, "", ".f16");
  add_half_arithmetic<__nv_bfloat16>(table, ".rn", ".bf16");
}

void add_bytes(Table& table, const std::string& type, __nv_fp8_interpretation_t format) {
  table["cvt.rn.satfinite." + type + ".f32"] = [format](std::uint64_t a, std::uint64_t b, std::uint64_t) {
    return __nv_cvt_float2_to_fp8x2({as<float>(b), as<float>(a)}, __NV_SATFINITE, format);
  };
  table["cvt.rn.satfinite." + type + ".f16x2"] = [format](std::uint64_t a, std::uint64_t, std::uint64_t) {
    return __nv_cvt_halfraw2_to_fp8x2(as<__half2_raw>(a), __NV_SATFINITE, format);
  };
  table["cvt.rn.f16x2." + type] = [format](std::uint64_t a, std::uint64_t, std::uint64_t) {
    return as<std::uint64_t>(__nv_cvt_fp8x2_to_halfraw2(as<__nv_fp8x2_storage_t>(a), format));
  };
}

}  // namespace

Reference reference_for(const std::string& name) {
  static const Table known = [] {
    Table table;
    add_ieee<float>(table, ".f32");
    add_ieee<double>(table, ".f64");
    add_halves(table);
    add_bytes(table, "e4m3x2", __NV_E4M3);
    add_bytes(table, "e5m2x2", __NV_E5M2);
    return table;
  }();
  const auto found = known.find(name);
  return found == known.end() ? nullptr : found->second;
}

}  // namespace hardware
