// PTX, parsed, loaded, and decoded as at a launch. Nothing runs, since a kernel may loop for ever.
#include "emulator/core/code.hpp"
#include "fuzz.hpp"

namespace heddle::fuzz {
namespace {

using emulator::detail::Function;
using emulator::detail::Instruction;
using emulator::detail::Operand;

/// Execution trusts these, and checks none of them.
void check_code(const Function& function) {
  const auto in_range = [&](const Operand& operand) {
    if (operand.rows == 0) return operand.constant || operand.slot < function.predicates;
    return operand.slot + operand.rows <= (operand.constant ? function.constants.size() : function.rows);
  };
  for (const Instruction& instruction : function.code) {
    const std::string_view opcode = instruction.statement->opcode;
    require(instruction.run != nullptr, "an instruction has a handler", opcode);
    require(in_range(instruction.guard) && std::ranges::all_of(instruction.operands, in_range), "operands exist",
            opcode);
    for (const auto target : instruction.targets)
      require(target < function.code.size(), "branches stay inside", opcode);
  }
}

}  // namespace

bool ptx(std::string_view bytes) {
  emulator::Machine machine;
  emulator::Module* module = nullptr;
  if (!accepts<emulator::Error>([&] { module = &machine.load(bytes); })) return false;
  bool whole = true;
  for (const emulator::Kernel& kernel : module->kernels()) {
    whole = accepts<emulator::Error>([&] { link(*kernel.entry); }) && whole;
    std::ranges::for_each(kernel.entry->functions, check_code);
  }
  return whole;
}

}  // namespace heddle::fuzz
