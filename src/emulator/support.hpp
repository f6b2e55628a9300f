// Integer names, lane masks and message formatting, for every part of the emulator.
#pragma once

#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>

#include "emulator/emulator.hpp"

namespace heddle::emulator::detail {

using U8 = std::uint8_t;
using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;
using I32 = std::int32_t;
using I64 = std::int64_t;

static_assert(std::endian::native == std::endian::little, "device memory is host memory, and GPUs are little-endian");

constexpr U32 warp_size = 32;
using Mask = U32;  // one bit per lane
constexpr Mask all_lanes = ~Mask{0};

template <class T>
using PerLane = std::array<T, warp_size>;

constexpr Mask lane_bit(U32 lane) { return Mask{1} << lane; }
constexpr U32 first_lane(Mask lanes) { return std::countr_zero(lanes); }

// for (U32 lane : Lanes{mask})
struct Lanes {
  Mask rest;
  [[nodiscard]] Lanes begin() const { return *this; }
  [[nodiscard]] static Lanes end() { return {0}; }
  U32 operator*() const { return first_lane(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const Lanes&) const = default;
};

// How the addresses of a whole warp lie. The two regular cases have short cuts everywhere.
enum class Pattern : U8 { scattered, uniform, contiguous };

constexpr U64 low_bits(U64 count) { return count >= 64 ? ~U64{0} : (U64{1} << count) - 1; }
constexpr I64 sign_extend(U64 value, U32 bits) { return static_cast<I64>(value << (64 - bits)) >> (64 - bits); }
constexpr U64 round_up(U64 value, U64 step) { return (value + step - 1) / step * step; }

// Such a character in a user's text stays out of messages.
constexpr bool is_control(char c) { return static_cast<U8>(c) < ' ' || c == '\x7f'; }

template <class T>
T load_bytes(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Device addresses are host addresses.
inline U64 address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }
inline U8* pointer_to(U64 address) { return std::bit_cast<U8*>(static_cast<std::uintptr_t>(address)); }

// fmt::format, with the formatter compiled once and not in every file.
std::string vtext(fmt::string_view format, fmt::format_args args);
template <class... Args>
std::string text(fmt::format_string<const Args&...> format, const Args&... args) {
  return vtext(format, fmt::make_format_args(args...));
}

}  // namespace heddle::emulator::detail
