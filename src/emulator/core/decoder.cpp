// Decodes a function statement by statement, and hands out the modifiers.
#include "emulator/core/decoder.hpp"

#include <algorithm>
#include <charconv>

#include "emulator/core/state.hpp"
#include "emulator/isa/families.hpp"

namespace heddle::emulator::detail {

void link(Entry& entry) {
  if (!entry.functions.empty()) return;
  std::vector<Function> functions(entry.routines.size());
  entry.watched_registers = 0;
  for (std::size_t index = 0; index < functions.size(); ++index) {
    functions[index].routine = entry.routines[index];
    Decoder(entry, functions[index]).decode_function();
    for (const Statement& statement : entry.routines[index]->statements) {
      entry.uses_async_proxy |= statement.opcode == "wgmma" || statement.opcode == "tcgen05" ||
                                statement.opcode == "clusterlaunchcontrol" ||
                                std::ranges::count(statement.modifiers, "bulk") != 0;
    }
  }
  entry.functions = std::move(functions);
}

Decoder::Decoder(Entry& entry, Function& function) : entry_(entry), function_(function), routine_(*function.routine) {
  function_.predicates = carry_predicate + 1;
  const std::size_t kernel_parameters = routine_.is_kernel ? routine_.parameters.size() : 0;
  for (const Variable& variable : std::span(routine_.variables).subspan(kernel_parameters)) {
    if (variable.space != Space::local && variable.space != Space::param) continue;
    const U64 offset = frame_offsets_[&variable] = round_up(function_.frame_bytes, variable.alignment);
    function_.frame_bytes = offset + variable.size;
    function_.frame_alignment = std::max(function_.frame_alignment, variable.alignment);
  }
}

void Decoder::decode_function() {
  static const Statement implicit_return{"ret", {}, {}, {}};
  statement_ = &implicit_return;
  // A function's frame is checked when it is called.
  if (routine_.is_kernel && function_.frame_bytes > max_stack_bytes) {
    throw Error(text("{}: {} needs more than {} bytes of local memory and arguments a thread", entry_.program->name,
                     routine_.name, max_stack_bytes));
  }
  if (!routine_.is_kernel) {
    const auto slot_for = [this](U32 index) {
      return slot({.kind = Term::Kind::name, .name = routine_.variables[index].name}, false);
    };
    std::ranges::transform(routine_.parameters, std::back_inserter(function_.parameters), slot_for);
    std::ranges::transform(routine_.results, std::back_inserter(function_.results), slot_for);
  }
  std::vector<U32> starts;  // a statement may become several instructions
  for (const Statement& statement : routine_.statements) {
    starts.push_back(static_cast<U32>(function_.code.size()));
    decode(statement);
  }
  starts.push_back(static_cast<U32>(function_.code.size()));
  decode(implicit_return);
  for (Instruction& instruction : function_.code) {
    for (U32& target : instruction.targets) target = starts[target];
  }
  watch_wgmma_registers(function_, static_cast<U32>(widths_.size()), entry_.watched_registers);
  if (routine_.is_kernel) entry_.loaded_registers = follow_unused_loads(function_, static_cast<U32>(widths_.size()));
  // A function that the kernel calls could load at one of the same sites.
  if (entry_.routines.size() == 1) {
    entry_.loads_for_guarded_stores =
        find_loads_for_guarded_stores(function_, static_cast<U32>(widths_.size()), entry_.sites.size());
  }
  analyse_flow(function_, widths_);
}

void Decoder::decode(const Statement& statement) {
  statement_ = &statement;
  modifiers_ = statement.modifiers;
  next_operand_ = 0;
  instruction_ = {};
  instruction_.statement = &statement;
  instruction_.site = site_of(statement);
  const DecodeFunction family = family_of(statement.opcode);
  if (family == nullptr) fail("the emulator does not have this instruction");
  if (statement.guard) instruction_.guard = read(*statement.guard, Type::pred);
  family(*this);
  if (!modifiers_.empty()) fail(text("the modifier .{} is not supported here", modifiers_[0]));
  if (has_operand()) fail("it has too many operands");
  instruction_.flow = flow_of(instruction_);
  function_.code.push_back(std::move(instruction_));
}

U32 Decoder::site_of(const Statement& statement) {
  if (const auto known = sites_.find(statement.position); known != sites_.end()) return known->second;
  const std::optional<Site> found = entry_.program->syntax.sources.site_of(statement.position);
  const Site site = found.value_or(Site{.where = {entry_.program->name, statement.line}, .caller = {}});
  const auto [numbered, added] = entry_.site_numbers.emplace(site, entry_.sites.size());
  if (added) entry_.sites.push_back(site);
  if (found) sites_[statement.position] = numbered->second;
  return numbered->second;
}

int Decoder::arch() const { return entry_.program->device->limits.arch; }

void Decoder::fail(std::string_view reason) const {
  const std::optional<Site> site = entry_.program->syntax.sources.site_of(statement_->position);
  throw Error(text("{}:{}: cannot run {}{}: {}", entry_.program->name, statement_->line, spelling_of(*statement_),
                   site ? text(", from {}", describe(*site)) : "", reason));
}

void Decoder::require(int target) const {
  const int actual = entry_.program->syntax.target;
  if (actual < target) fail(text("it needs sm_{} or later, and the module's target is sm_{}", target, actual));
}

void Decoder::require_family(std::initializer_list<int> families) const {
  const Syntax& syntax = entry_.program->syntax;
  if ((syntax.specific_target || syntax.family_target) && std::ranges::count(families, syntax.target / 10 * 10) != 0)
    return;
  std::string list;
  for (const int family : families) list += text("{}sm_{}a", list.empty() ? "" : " or ", family);
  fail("it needs the target " + list);
}

bool Decoder::take(std::string_view modifier) { return take_any({modifier}).has_value(); }

std::optional<U8> Decoder::take_any(std::initializer_list<std::string_view> choices) {
  const auto found = std::ranges::find_first_of(modifiers_, choices);
  if (found == modifiers_.end()) return std::nullopt;
  const auto position = static_cast<U8>(std::ranges::find(choices, *found) - choices.begin());
  modifiers_.erase(found);
  return position;
}

U8 Decoder::take_one(std::initializer_list<std::string_view> choices) {
  if (const std::optional<U8> position = take_any(choices)) return *position;
  std::string list;
  for (const std::string_view choice : choices) list += text("{}.{}", list.empty() ? "" : " or ", choice);
  fail("it needs " + list);
}

std::optional<Type> Decoder::take_optional_type() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = type_named(modifier)) {
      take(modifier);
      return type;
    }
  }
  return std::nullopt;
}

bool Decoder::has_float_type() const {
  return std::ranges::any_of(modifiers_,
                             [](auto modifier) { return is_float(type_named(modifier).value_or(Type::b32)); });
}

Type Decoder::take_type() {
  if (const std::optional<Type> type = take_optional_type()) return *type;
  fail("a type is missing or not supported");
}

Type Decoder::take_type(std::initializer_list<Type> allowed) {
  const Type type = take_type();
  if (std::ranges::count(allowed, type) == 0) {
    fail(text("the type .{} is not supported here", type_table[static_cast<U8>(type)].name));
  }
  return type;
}

Space Decoder::take_space() {
  constexpr std::array spaces{Space::global,  Space::constant, Space::local, Space::shared, Space::shared,
                              Space::cluster, Space::param,    Space::param, Space::param};
  const std::optional<U8> found = take_any(
      {"global", "const", "local", "shared", "shared::cta", "shared::cluster", "param", "param::entry", "param::func"});
  if (found && spaces[*found] == Space::cluster) require(90);
  return found ? spaces[*found] : Space::generic;
}

bool Decoder::take_rounding() {
  const std::optional<U8> found = take_any({"rn", "rz", "rm", "rp"});
  instruction_.rounding = static_cast<Rounding>(found.value_or(0));
  return found.has_value();
}

U8 Decoder::take_vector_size() { return 1U << take_any({"", "v2", "v4", "v8"}).value_or(0); }

std::array<U32, 3> Decoder::take_shape() {
  for (const std::string_view modifier : modifiers_) {
    std::array<U32, 3> shape{};
    const char* at = modifier.begin();
    for (std::size_t axis = 0; axis < 3 && at != modifier.end() && *at == "mnk"[axis]; ++axis) {
      at = std::from_chars(at + 1, modifier.end(), shape[axis]).ptr;
    }
    if (at != modifier.end() || shape[1] == 0) continue;
    take(modifier);
    return shape;
  }
  fail("it needs a shape");
}

bool Decoder::take_cache_hints() {
  const bool policy = take("L2::cache_hint");
  std::erase_if(modifiers_, [](std::string_view word) { return word.starts_with("L1::") || word.starts_with("L2::"); });
  return policy;
}

}  // namespace heddle::emulator::detail
