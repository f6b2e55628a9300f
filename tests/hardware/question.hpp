// A question is one kernel launch with seeded inputs, put to a GPU or to the emulator through the CUDA runtime.
// Its answer is the output buffer. Nothing in this folder includes anything from heddle.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hardware {

using Bytes = std::vector<std::uint8_t>;
using Values = std::vector<std::uint64_t>;

// The arguments of cuTensorMapEncodeTiled, or of cuTensorMapEncodeIm2col when `lower` is not empty.
struct TensorMap {
  CUtensorMapDataType type = CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  std::vector<cuuint64_t> extents{};
  std::vector<cuuint64_t> strides{};
  std::vector<cuuint32_t> box{};    // for im2col: channels, pixels
  std::vector<cuuint32_t> steps{};  // all 1 when empty
  std::vector<int> lower{};
  std::vector<int> upper{};
  CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_NONE;
  bool fill_nan = false;
  unsigned base_offset = 0;
};

// The kernel is either PTX that defines `ask(in, out, map)`, or a compiled function that takes (in, out).
// With neither, the answer is whether the driver accepts the tensor map.
struct Question {
  std::string ptx{};
  const void* kernel = nullptr;
  unsigned blocks = 1;
  unsigned threads = 32;
  unsigned cluster = 1;
  unsigned shared_bytes = 0;
  Bytes input{};
  Bytes output{};  // what the output buffer holds before the launch
  std::optional<TensorMap> map{};
  bool map_covers_output = false;

  unsigned value_bytes = 4;
  // The recorded answer keeps this many leading values, and a digest stands for the rest.
  std::size_t kept = 256;
  // Names what value i depends on, for the message on a mismatch.
  std::function<std::string(std::size_t i)> describe{};
  // Maps results that the manual leaves open, such as NaN payloads, to one value.
  std::function<std::uint64_t(std::size_t i, std::uint64_t value)> normalise{};
  // Replaces equality where the manual gives only a bound. Such an answer has no digest.
  std::function<bool(std::size_t i, std::uint64_t value, std::uint64_t recorded)> close{};
  // Value i, bit for bit, from a reference that shares nothing with the emulator.
  std::function<std::uint64_t(std::size_t i)> model{};
};

struct Case {
  std::string name;
  std::function<Question()> make;
};
using Cases = std::vector<Case>;

struct Family {
  std::string_view name;
  Cases (*cases)();
};

Cases integer_cases();
Cases float_cases();
Cases half_cases();
Cases convert_cases();
Cases approximate_cases();
Cases warp_cases();
Cases atomic_cases();
Cases matrix_move_cases();
Cases mma_cases();
Cases wgmma_cases();
Cases sparse_cases();
Cases rounding_cases();
Cases tma_cases();
Cases program_cases();

// Runs the question on whatever CUDA runtime the program is linked with. Throws std::runtime_error on a failure.
Values ask(const Question& question);
std::string device_name();

// Wraps statements in the kernel `ask`. They find `in` and `out` (global addresses), `map` (generic), `thread`,
// `index` (the thread's number in the grid) and `base` (1024-byte-aligned dynamic shared memory).
std::string kernel_around(const std::string& body);

// Expands alternatives: "add<|.sat>.s32" gives "add.s32" and "add.sat.s32".
std::vector<std::string> expand(const std::string& pattern);

void put(Bytes& bytes, std::size_t index, unsigned width, std::uint64_t value);
std::uint64_t get(const Bytes& bytes, std::size_t index, unsigned width);
std::uint64_t digest(const void* data, std::size_t size);

// SplitMix64, seeded by a case's name: the standard distributions differ between libraries.
class Random {
 public:
  explicit Random(std::string_view name) : state_(digest(name.data(), name.size())) {}

  std::uint64_t next() {
    std::uint64_t x = state_ += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }
  unsigned below(std::size_t count) { return static_cast<unsigned>(next() % count); }
  int between(int low, int high) { return low + static_cast<int>(below(static_cast<std::size_t>(high - low) + 1)); }
  Bytes bytes(std::size_t count) {
    Bytes result(count);
    for (auto& byte : result) byte = static_cast<std::uint8_t>(next());
    return result;
  }

 private:
  std::uint64_t state_;
};

}  // namespace hardware
