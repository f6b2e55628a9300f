// Branches, calls and exits, and the instructions that only pace a thread.
#include <algorithm>

#include "emulator/core/state.hpp"
#include "emulator/isa/call.hpp"
#include "emulator/isa/families.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U32 max_call_depth = 1024;

void jump(Warp& warp, const Instruction& in, Mask lanes, U32 index) {
  const Instruction* target = &warp.frame->function->code[index];
  if (lanes == warp.lanes) {
    warp.next = target;
  } else {
    warp.fork(lanes, target, warp.frame);
  }
  if (target->rank <= in.rank) warp.loop_back();
}

void branch(Warp& warp, const Instruction& in) { jump(warp, in, warp.mask, in.targets[0]); }

// The lanes among `lanes` whose operand is that of the first.
Mask alike(const Warp& warp, const Operand& operand, Mask lanes) {
  Mask same = 0;
  const U64 value = warp.read(operand, first_lane(lanes));
  for (const U32 lane : Lanes{lanes}) same |= warp.read(operand, lane) == value ? lane_bit(lane) : 0;
  return same;
}

void branch_indexed(Warp& warp, const Instruction& in) {
  for (Mask rest = warp.mask; rest != 0;) {
    const Mask same = alike(warp, in.operands[0], rest);
    const U64 index = warp.read(in.operands[0], first_lane(same));
    if (index >= in.targets.size()) {
      stop(warp, in, Outcome::illegal,
           text("{} branches to entry {} of a table of {}", name_threads(warp, same), index, in.targets.size()));
    }
    jump(warp, in, same, in.targets[index]);
    rest &= ~same;
  }
}

void decode_branch(Decoder& d) {
  d.take("uni");
  d->role = Role::branch;
  if (d.opcode() == "bra") {
    d->targets = {d.label(d.next().name)};
    d->run = branch;
    return;
  }
  d.expect("idx");
  d.source(Type::u32);
  for (const std::string_view label : d.branch_targets(d.next().name)) d->targets.push_back(d.label(label));
  d->run = branch_indexed;
}

struct Place {
  const Frame& frame;
  const Operand& operand;
};

void pass(Warp& warp, Mask lanes, const Place& from, const Place& to, U64 bytes) {
  for (const U32 lane : Lanes{lanes}) {
    for (U64 offset = 0; offset < bytes; offset += 4) {
      std::memcpy(slot_bytes(warp, to.frame, to.operand, lane, offset),
                  slot_bytes(warp, from.frame, from.operand, lane, offset), std::min<U64>(bytes - offset, 4));
    }
  }
}

const Function& find_callee(Warp& warp, const Instruction& in, Mask lanes) {
  const Entry& entry = warp.launch->entry;
  const U64 address = warp.read(in.operands.back(), first_lane(lanes));
  for (const Function& function : entry.functions) {
    if (entry.program->code_address(*function.routine) != address || function.routine->is_kernel) continue;
    if (function.parameters.size() == in.as<Call>().argument_bytes.size() &&
        function.results.size() >= in.as<Call>().result_bytes.size()) {
      return function;
    }
  }
  stop(warp, in, Outcome::illegal,
       text("{} calls through a pointer that is not to a function with these parameters", name_threads(warp, lanes)));
}

void call(Warp& warp, const Instruction& in) {
  const Call& sizes = in.as<Call>();
  for (Mask rest = warp.mask; rest != 0;) {
    const Mask same = alike(warp, in.operands.back(), rest);
    const Function& function = find_callee(warp, in, same);
    const Frame& caller = *warp.frame;
    const U32 site = warp.site(in);
    const auto callee = std::make_shared<const Frame>(
        Frame{.function = &function,
              .caller = warp.frame,
              .call = &in,
              .first_row = caller.first_row + caller.function->rows,
              .first_predicate = caller.first_predicate + caller.function->predicates,
              .depth = caller.depth + 1,
              .local_address = round_up(caller.local_address + caller.function->frame_bytes, function.frame_alignment),
              .user_site = warp.launch->entry.sites[site].in_library ? std::nullopt : std::optional(site)});
    if (callee->depth > max_call_depth || callee->local_address + function.frame_bytes > max_stack_bytes) {
      stop(warp, in, Outcome::out_of_bounds,
           text("the stack of {} overflows, {} calls deep", name_threads(warp, same), callee->depth));
    }
    warp.reserve(*callee);
    warp.bind(warp.frame);  // the stacks may have moved
    for (std::size_t index = 0; index < function.parameters.size(); ++index) {
      const Function::Slot& parameter = function.parameters[index];
      pass(warp, same, {caller, in.operands[sizes.result_bytes.size() + index]}, {*callee, parameter.place},
           std::min(parameter.bytes, sizes.argument_bytes[index]));
    }
    warp.fork(same, function.code.data(), callee);
    rest &= ~same;
  }
}

// The driver's functions print, or change what the whole device shares.
void call_system(Warp& warp, const Instruction& in) {
  warp.launch->require_turn();
  in.as<Call>().system(warp, in);
}

void return_from_call(Warp& warp, const Instruction& /*in*/) {
  const Frame& callee = *warp.frame;
  const std::vector<U64>& sizes = callee.call->as<Call>().result_bytes;
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    const Function::Slot& result = callee.function->results[index];
    pass(warp, warp.mask, {callee, result.place}, {*callee.caller, callee.call->operands[index]},
         std::min(result.bytes, sizes[index]));
  }
  warp.fork(warp.mask, callee.call + 1, callee.caller);
}

void decode_call(Decoder& d) {
  d.take("uni");
  Call sizes;
  const auto take_list = [&d](std::vector<U64>& bytes, bool written) {
    if (!d.has_operand() || d.peek().kind != Term::Kind::list) return;
    for (const Term& term : d.next().items) {
      const Function::Slot slot = d.slot(term, written);
      d->operands.push_back(slot.place);
      bytes.push_back(slot.bytes);
    }
  };
  take_list(sizes.result_bytes, true);
  const Term& callee = d.next();
  take_list(sizes.argument_bytes, false);
  if (d.has_operand()) d.next();  // the prototype of an indirect call
  d.source(callee, Type::u64);
  d->run = call;
  const auto& routines = d.entry().program->routines;
  if (const auto found = routines.find(callee.name); found != routines.end() && !found->second->has_body) {
    d->run = call_system;
    sizes.system = system_call(callee.name, sizes.argument_bytes.size(), sizes.result_bytes.size());
    if (sizes.system == nullptr)
      d.fail(text("the function {} is in none of the PTX that was linked, and is not built into the emulator",
                  callee.name));
  }
  d->details = std::make_shared<Call>(std::move(sizes));
}

void exit_thread(Warp& warp, const Instruction& /*in*/) { warp.exit(warp.mask); }

void trap(Warp& warp, const Instruction& in) {
  stop(warp, in, Outcome::trapped,
       text("{} runs {} at {}", name_threads(warp, warp.mask), in.statement->opcode,
            warp.launch->findings.where(warp.site(in))));
}

void decode_leave(Decoder& d) {
  d.take("uni");
  d->role = Role::leave;
  d->run = d.opcode() == "ret" && !d.in_kernel() ? return_from_call : exit_thread;
  if (d.opcode() == "trap" || d.opcode() == "brkpt") d->run = trap;
}

// Sleeping is no sign of waiting: the loop around it has its own poll.
void sleep(Warp& warp, const Instruction& in) {
  warp.launch->skipped_time += std::min<U64>(warp.read_first(in.operands[0]), 1000);
}

void decode_sleep(Decoder& d) {
  d.source(d.take_type({Type::u32}));
  d->run = sleep;
}

// The earlier launch has really ended, so these matter only to the checks. `mode` is 1 for the trigger.
void control_grid_dependency(Warp& warp, const Instruction& in) {
  if (warp.launch->checks) (in.mode == 0 ? note_grid_wait : note_trigger)(warp);
}

void decode_grid_dependency(Decoder& d) {
  d.require(90);
  d->mode = d.take_one({"wait", "launch_dependents"});
  d->run = control_grid_dependency;
}

void decode_performance_event(Decoder& d) {
  d.take("mask");
  d.immediate();
  d->run = do_nothing;
}

// `mode` is 1 for an increase, and `flags` is the new count.
void set_register_limit(Warp& warp, const Instruction& in) {
  if (!warp.converge(in) || warp.launch->entry_registers == 0) return;
  Block& block = *warp.block;
  const U32 wanted = in.flags, held = warp.register_limit;
  if (in.mode != 0 ? wanted < held : wanted > held) {
    stop(warp, in, Outcome::illegal,
         text("{} holds {} registers a thread, so {} cannot make that {}", name_threads(warp, warp.mask), held,
              spelling_of(*in.statement), wanted));
  }
  if (wanted > held + block.spare_registers) return warp.suspend(in, Wait::registers);
  block.spare_registers += held - wanted;
  warp.register_limit = wanted;
  for (Warp& other : block.warps) other.wake(Wait::registers);
}

void decode_register_limit(Decoder& d) {
  d.require_family({90, 100, 120});
  d->mode = d.take_one({"dec", "inc"});
  d.expect("sync");
  d.expect("aligned");
  d.take_type({Type::u32});
  const I64 count = d.immediate();
  if (count < 24 || count > 256 || count % 8 != 0) d.fail("the count is a multiple of 8 from 24 to 256");
  d->flags = static_cast<U32>(count);
  d->run = set_register_limit;
}

}  // namespace

Opcodes control_opcodes() {
  return {{"bra", decode_branch},
          {"brx", decode_branch},
          {"call", decode_call},
          {"ret", decode_leave},
          {"exit", decode_leave},
          {"trap", decode_leave},
          {"brkpt", decode_leave},
          {"nanosleep", decode_sleep},
          {"griddepcontrol", decode_grid_dependency},
          {"pmevent", decode_performance_event},
          {"setmaxnreg", decode_register_limit}};
}

}  // namespace heddle::emulator::detail
