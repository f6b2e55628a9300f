// Hands libFuzzer the target that HEDDLE_FUZZ_TARGET names.
#include <cstdint>
#include <random>

#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  heddle::fuzz::HEDDLE_FUZZ_TARGET({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

// Changes of single bytes seldom make a number that is near a large power of two, so every fourth change does.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  std::string text(data, data + size);
  constexpr const char* digits = "0123456789";
  const std::size_t start = text.find_first_of(digits, random() % (size + 1));
  if (random() % 4 != 0 || start == std::string::npos) return LLVMFuzzerMutate(data, size, room);
  const std::uint64_t power = std::uint64_t{1} << random() % 64;
  text.replace(start, text.find_first_not_of(digits, start) - start, std::to_string(power - 1 + random() % 3));
  return text.copy(reinterpret_cast<char*>(data), room);
}

// PTX may declare a huge variable, for which calloc must be allowed to fail. A huge `new` is still a finding.
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1:max_allocation_size_mb=256"; }
