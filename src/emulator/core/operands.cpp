// Resolves a statement's operands to registers, constants and addresses.
#include <algorithm>
#include <charconv>

#include "emulator/core/decoder.hpp"
#include "emulator/isa/families.hpp"

namespace heddle::emulator::detail {
namespace {

using Kind = Term::Kind;

U8 rows_of(Type type) { return type == Type::pred ? 0 : static_cast<U8>((bits_of(type) + 31) / 32); }

}  // namespace

const Term& Decoder::peek(std::size_t ahead) const {
  if (next_operand_ + ahead >= statement_->operands.size()) fail("it has too few operands");
  return statement_->operands[next_operand_ + ahead];
}

const Term& Decoder::next() {
  const Term& term = peek();
  ++next_operand_;
  return term;
}

Decoder::Named Decoder::find(std::string_view name) const {
  // The number of a register has at most 8 digits.
  const std::size_t digits =
      std::max(name.find_last_not_of("0123456789") + 1, std::max<std::size_t>(name.size(), 8) - 8);
  for (U32 scope = statement_->scope;; scope = routine_.scopes[scope].parent) {
    const auto& declared = routine_.scopes[scope].variables;
    for (std::size_t split = digits; split <= name.size(); ++split) {
      const auto found = declared.find(name.substr(0, split));
      if (found == declared.end()) continue;
      const Variable& variable = routine_.variables[found->second];
      U32 index = 0;
      const bool numbered = std::from_chars(name.begin() + split, name.end(), index).ec == std::errc{};
      if (numbered ? index < variable.count : split == name.size() && variable.count == 0) return {&variable, index};
    }
    if (scope == 0) break;
  }
  const auto found = entry_.program->variables.find(name);
  return {found != entry_.program->variables.end() ? found->second : nullptr, 0};
}

Decoder::Address Decoder::address_of_variable(const Variable& variable) const {
  if (variable.count != 0 && variable.space != Space::reg)
    fail(text("only registers can be declared as {}<{}> here", variable.name, variable.count));
  if (const auto found = frame_offsets_.find(&variable); found != frame_offsets_.end()) {
    return {Space::local, found->second, true};
  }
  if (variable.space == Space::param && routine_.is_kernel) {
    for (std::size_t index = 0; index < routine_.parameters.size(); ++index) {
      if (&routine_.variables[routine_.parameters[index]] != &variable) continue;
      return {Space::param, entry_.info.parameters[index].offset, false};
    }
  }
  if (variable.space == Space::shared) {
    const auto placed = std::ranges::find(entry_.shared.variables, &variable, &SharedLayout::Placed::variable);
    return {Space::shared, placed != entry_.shared.variables.end() ? placed->address : entry_.shared.dynamic_address,
            false};
  }
  const auto symbol = entry_.program->symbols.find(variable.name);
  if (symbol == entry_.program->symbols.end()) fail(text("{} is not defined in this module", variable.name));
  return {variable.space, address_of(symbol->second.address), false};
}

Operand Decoder::fresh_register(Type type) {
  if (type == Type::pred) return {.slot = function_.predicates++, .constant = false};
  widths_.push_back(rows_of(type));
  return {.slot = static_cast<U32>(widths_.size() - 1), .rows = rows_of(type), .constant = false};
}

Operand Decoder::register_operand(const Named& named) {
  if (named.variable->is_array) fail("vector registers are not supported");
  const auto [found, added] = registers_.try_emplace({named.variable, named.index});
  if (added) found->second = fresh_register(named.variable->type);
  return found->second;
}

Operand Decoder::constant_operand(U64 value, Type type) {
  if (type == Type::pred) return {.negated = value != 0};
  const U8 rows = rows_of(type);
  const auto [found, added] = constants_.try_emplace({value, rows}, function_.constants.size());
  for (U32 row = 0; added && row < rows; ++row) {
    function_.constants.emplace_back().fill(row < 2 ? static_cast<U32>(value >> (32 * row)) : 0);
  }
  return {.slot = found->second, .rows = rows, .value = static_cast<I64>(value)};
}

// Puts an instruction before the current one, and returns the register that it writes.
Operand Decoder::compute(Instruction instruction, Type type) {
  const Operand result = fresh_register(type);
  instruction.operands.insert(instruction.operands.begin(), result)->written = true;
  instruction.site = instruction_.site;
  instruction.statement = statement_;
  function_.code.push_back(std::move(instruction));
  return result;
}

// An address in the own block's shared memory, for code whose addresses have ranks.
Operand Decoder::shared_address(U64 offset, Type type) {
  return compute(own_address_instruction(constant_operand(offset, Type::b64)), type);
}

void Decoder::check_width(const Term& term, const Variable& variable, Type type) const {
  if (!term.component.empty()) fail(text("the register {} has no part .{}", term.name, term.component));
  // Only loads, stores and conversions may use a register wider than their type.
  const bool may_be_wider = opcode() == "ld" || opcode() == "ldu" || opcode() == "st" || opcode() == "cvt";
  const U8 have = rows_of(variable.type), need = rows_of(type);
  if (have == need || (may_be_wider && need == 1 && have == 2)) return;
  fail(text("the register {} does not have the size of .{}", term.name, type_table[static_cast<U8>(type)].name));
}

Operand Decoder::read(const Term& term, Type type) {
  if (term.kind == Kind::integer || term.kind == Kind::f32 || term.kind == Kind::f64) {
    return constant_operand(literal_bits(term, type), type);
  }
  if (term.kind != Kind::name) fail("an operand should be a register or a constant");
  const Named named = find(term.name);
  if (named.variable != nullptr && named.variable->space == Space::reg) {
    check_width(term, *named.variable, type);
    Operand operand = register_operand(named);
    if (term.negated && type != Type::pred) fail("only a predicate can be negated");
    operand.negated = term.negated;
    if (term.value == 0) return operand;
    if (type == Type::pred) fail("a predicate takes no offset");
    operand.value = static_cast<I64>(term.value);
    return compute(address_instruction(operand), type);
  }
  if (named.variable != nullptr && type != Type::pred) {
    const Address address = address_of_variable(*named.variable);
    if (address.space == Space::shared && entry_.has_ranks_in_addresses())
      return shared_address(address.value + term.value, type);
    if (!address.in_frame) return constant_operand(address.value + term.value, type);
    Operand place = constant_operand(0, Type::b32);
    place.in_frame = true;
    place.value = static_cast<I64>(address.value + term.value);
    return compute(address_instruction(place), type);
  }
  if (const auto routine = entry_.program->routines.find(term.name); routine != entry_.program->routines.end()) {
    return constant_operand(entry_.program->code_address(*routine->second), type);
  }
  if (std::optional<Instruction> special = special_register(term)) return compute(std::move(*special), type);
  fail(text("{} is not declared, or is a special register that the emulator lacks", term.name));
}

void Decoder::source(const Term& term, Type type) { instruction_.operands.push_back(read(term, type)); }

void Decoder::sources(Type type, int count) {
  for (int i = 0; i < count; ++i) source(type);
}

void Decoder::constant(U64 value, Type type) { instruction_.operands.push_back(constant_operand(value, type)); }

void Decoder::destination(const Term& term, Type type) {
  if (term.kind != Kind::name || term.negated || term.value != 0) fail("a destination should be a register");
  if (term.name == "_") {
    instruction_.operands.push_back(fresh_register(type));
  } else {
    const Named named = find(term.name);
    if (named.variable == nullptr || named.variable->space != Space::reg) fail(text("{} is not a register", term.name));
    check_width(term, *named.variable, type);
    instruction_.operands.push_back(register_operand(named));
  }
  instruction_.operands.back().written = true;
}

void Decoder::destination_pair(Type type) {
  const Term& term = next();
  const Term sink{.kind = Kind::name, .name = "_"};
  destination(term.kind == Kind::pair ? term.items[0] : term, type);
  destination(term.kind == Kind::pair ? term.items[1] : sink, Type::pred);
}

std::span<const Term> Decoder::elements(const Term& term, std::size_t count) const {
  const std::span<const Term> items = term.kind == Kind::vector ? std::span(term.items) : std::span(&term, 1);
  if (items.size() != count) fail(text("an operand has {} elements and should have {}", items.size(), count));
  return items;
}

void Decoder::destinations(Type type, std::size_t count) {
  for (const Term& item : elements(next(), count)) destination(item, type);
}

void Decoder::source_vector(const Term& term, Type type, std::size_t count) {
  for (const Term& item : elements(term, count)) source(item, type);
}

std::optional<Space> Decoder::address(const Term& term, std::size_t items) {
  if (term.kind != Kind::address || term.items.size() != items) fail("an operand should be an address in brackets");
  const Term& base = term.items[0];
  Operand operand = constant_operand(0, Type::b32);
  U64 offset = base.value;
  std::optional<Space> space;
  if (base.kind != Kind::integer) {
    const Named named = base.kind == Kind::name ? find(base.name) : Named{};
    if (named.variable == nullptr) fail(text("the address {} is not declared", base.name));
    if (named.variable->space == Space::reg) {
      operand = register_operand(named);
      if (operand.rows != 1 && operand.rows != 2) fail("an address has 32 or 64 bits");
    } else {
      const Address found = address_of_variable(*named.variable);
      space = found.space;
      if (found.space == Space::shared && entry_.has_ranks_in_addresses()) operand = shared_address(0, Type::b32);
      operand.in_frame = found.in_frame;
      offset += found.value;
      if (instruction_.space == Space::generic && found.space == Space::shared) offset += shared_window;
      if (instruction_.space == Space::generic && found.space == Space::local) offset += local_window;
    }
  }
  operand.value = static_cast<I64>(offset);
  instruction_.operands.push_back(operand);
  return space;
}

I64 Decoder::immediate() {
  const Term& term = next();
  if (term.kind != Kind::integer) fail("an operand should be an integer constant");
  return static_cast<I64>(term.value);
}

std::optional<Type> Decoder::register_type(const Term& term) const {
  const Variable* variable = term.kind == Kind::name ? find(term.name).variable : nullptr;
  return variable != nullptr ? std::optional(variable->type) : std::nullopt;
}

Function::Slot Decoder::slot(const Term& term, bool written) {
  if (term.kind != Kind::name && written) fail("a result should be a register or a parameter");
  if (term.kind != Kind::name) return {read(term, Type::b64), 8};
  const Named named = find(term.name);
  if (named.variable == nullptr) fail(text("{} is not declared", term.name));
  if (named.variable->space == Space::reg && named.variable->type != Type::pred) {
    Operand operand = register_operand(named);
    operand.written = written;
    return {operand, named.variable->size};
  }
  const Address address = address_of_variable(*named.variable);
  if (!address.in_frame) fail(text("{} cannot be an argument", term.name));
  return {{.in_frame = true, .value = static_cast<I64>(address.value)}, named.variable->size};
}

U32 Decoder::label(std::string_view name) const {
  for (U32 scope = statement_->scope;; scope = routine_.scopes[scope].parent) {
    const auto& labels = routine_.scopes[scope].labels;
    if (const auto found = labels.find(name); found != labels.end()) return found->second;
    if (scope == 0) fail(text("there is no label {}", name));
  }
}

const std::vector<std::string_view>& Decoder::branch_targets(std::string_view name) const {
  for (U32 scope = statement_->scope;; scope = routine_.scopes[scope].parent) {
    const auto& lists = routine_.scopes[scope].branch_targets;
    if (const auto found = lists.find(name); found != lists.end()) return found->second;
    if (scope == 0) fail(text("there is no list of branch targets {}", name));
  }
}

}  // namespace heddle::emulator::detail
