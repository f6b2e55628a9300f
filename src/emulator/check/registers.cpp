#include "emulator/check/registers.hpp"

#include <numeric>
#include <span>

#include "emulator/check/tensor_races.hpp"

namespace heddle::emulator::detail {
namespace {

bool is_one_register(const Operand& operand) { return !operand.constant && operand.rows == 1; }

void report(Warp& warp, const Instruction& at, U32 other_site, std::string_view what, std::string_view advice) {
  Findings& findings = warp.launch->findings;
  const U32 site = warp.site(at);
  const auto message = [&] {
    return text("at {}, {} {} at {}; {}", findings.where(site), name_threads(warp, warp.mask), what,
                findings.where(other_site), advice);
  };
  findings.add({FaultKind::race, site, other_site}, message, warp.launch->instructions);
}

constexpr std::string_view wait_advice = "commit it and wait with wgmma.wait_group first";

}  // namespace

// Watches the operands of every wgmma, the results of every tcgen05.ld, and all that moves connect them to.
void watch_wgmma_registers(Function& function, U32 registers, U32& watched_count) {
  std::vector<U32> leader(registers), number(registers);
  std::iota(leader.begin(), leader.end(), 0);
  const auto find = [&leader](U32 index) {
    while (leader[index] != index) index = leader[index] = leader[leader[index]];
    return index;
  };
  for (const Instruction& move : function.code) {
    if (move.role != Role::move || !is_one_register(move.operands[0]) || !is_one_register(move.operands[1])) continue;
    leader[find(move.operands[0].slot)] = find(move.operands[1].slot);
  }
  std::vector<bool> wanted(registers);
  for (const Instruction& wgmma : function.code) {
    for (const Operand& operand : wgmma.operands) {
      const bool matters = wgmma.role == Role::wgmma || (wgmma.role == Role::tensor_load && operand.written);
      if (matters && is_one_register(operand)) wanted[find(operand.slot)] = true;
    }
  }
  for (Instruction& instruction : function.code) {
    for (Operand& operand : instruction.operands) {
      if (!is_one_register(operand) || !wanted[find(operand.slot)]) continue;
      if (number[operand.slot] == 0) number[operand.slot] = ++watched_count;
      operand.watched = number[operand.slot];
      instruction.watched = instruction.role != Role::wgmma;
    }
  }
}

void RegisterWatch::reset(U32 registers) {
  states_.assign(registers + 1, {});
  completed_ = fences_ = used_tensor_load_ = 0;
  fence_is_fresh_ = false;
}

void RegisterWatch::touch(Warp& warp, const Instruction& instruction) {
  const std::vector<Operand>& operands = instruction.operands;
  if (instruction.role == Role::move && operands[1].watched != 0) {
    states_[operands[0].watched] = states_[operands[1].watched];
    return;
  }
  for (const Operand& operand : operands) {
    if (operand.watched == 0) continue;
    State& state = states_[operand.watched];
    if (state.written_by > completed_) {
      report(warp, instruction, state.wgmma_site,
             operand.written ? "writes an accumulator of the wgmma in flight, issued"
                             : "reads an accumulator of the wgmma in flight, issued",
             wait_advice);
    } else if (operand.written && state.read_by > completed_ && instruction.role != Role::move) {
      report(warp, instruction, state.wgmma_site, "overwrites the A registers of the wgmma in flight, issued",
             wait_advice);
    }
    if (!operand.written && state.tensor_load > used_tensor_load_)
      use_tensor_load(warp, used_tensor_load_ = state.tensor_load);
    if (operand.written) state = {};
    state.touched = true;
    state.touched_after = fences_;
    state.touch_site = warp.site(instruction);
  }
}

void RegisterWatch::load_from_tensor_memory(const Instruction& load, U32 number) {
  for (const Operand& operand : load.operands) {
    if (operand.written) states_[operand.watched].tensor_load = number;
  }
}

void RegisterWatch::issue(Warp& warp, const Instruction& wgmma, U32 sequence, U32 accumulators) {
  const U32 site = warp.site(wgmma);
  if (fences_ == 0)
    report(warp, wgmma, site, "has run no wgmma.fence, and issues a wgmma", "the first one needs a fence too");
  U32 position = 0;
  for (const Operand& operand : wgmma.operands) {
    const bool accumulator = position++ < accumulators;
    if (operand.watched == 0) continue;
    State& state = states_[operand.watched];
    if (state.touched && state.touched_after == fences_ && fences_ != 0 && !fence_is_fresh_) {
      report(warp, wgmma, state.touch_site, "issues a wgmma on a register last used", "put a wgmma.fence between them");
    }
    if (!accumulator && state.written_by > completed_) {
      report(warp, wgmma, state.wgmma_site, "takes A from an accumulator of the wgmma in flight, issued", wait_advice);
    }
    (accumulator ? state.written_by : state.read_by) = sequence;
    state.wgmma_site = site;
    state.touched = false;
  }
}

}  // namespace heddle::emulator::detail
