// Questions in which every thread runs one instruction on operands of its own.
#pragma once

#include <initializer_list>

#include "numbers.hpp"
#include "question.hpp"

namespace hardware {

// A result may differ from the hardware's by relative * |result| + absolute, while |a| and |b| are at most `domain`.
struct Bound {
  double relative = 0;
  double absolute = 0;
  double domain = 0;  // 0: everywhere
};

struct Form {
  // Instruction names, as for `expand`.
  std::string names;
  // The types of the results d and e, "=", and those of the operands a, b, c and x; one letter each:
  //   T the name's last type, D the one before it, W twice as wide as T, p predicate, n count, u u32, f f32.
  std::string signature;
  // Statements, with "$" for the name. The default is the one instruction with its operands in order.
  // They may use `slot`, the address of 16 bytes of global memory, and `cell`, the same in shared memory.
  std::string text{};
  std::optional<Bound> bound{};
  // Says where the manual defines no result.
  bool (*undefined)(std::uint64_t a, std::uint64_t b, std::uint64_t c) = nullptr;
};

// An instruction's result from a, b and c by other means, or null if there are none.
using Reference = std::function<std::uint64_t(std::uint64_t a, std::uint64_t b, std::uint64_t c)>;
Reference reference_for(const std::string& name);

Cases scalar_cases(std::initializer_list<Form> forms);

}  // namespace hardware
