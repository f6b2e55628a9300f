// Loads a module: gives its variables memory, and works out each kernel's parameters and shared memory.
#include <algorithm>
#include <set>

#include "emulator/core/state.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U64 max_parameter_bytes = 32764;
constexpr std::string_view scratch_register = "%reserved_smem_offset_1";

// The routines and module-level variables that a kernel can reach.
class Reachable {
 public:
  Reachable(const Program& program, const Routine& kernel) : program_(program), routines_{&kernel} {
    for (std::size_t next = 0; next < routines_.size(); ++next) {
      for (const Statement& statement : routines_[next]->statements) {
        for (const Term& term : statement.operands) visit(term);
        if (statement.opcode == "call" && !names_callee(statement)) visit_function_pointers();
      }
    }
  }
  [[nodiscard]] const std::vector<const Routine*>& routines() const { return routines_; }
  [[nodiscard]] bool uses(std::string_view name) const { return names_.contains(name); }

 private:
  [[nodiscard]] bool names_callee(const Statement& call) const {
    return std::ranges::any_of(call.operands,
                               [this](const Term& term) { return program_.routines.contains(term.name); });
  }

  void visit(const Term& term) {
    for (const Term& item : term.items) visit(item);
    if (term.kind == Term::Kind::name && (term.name[0] != '%' || term.name == scratch_register)) visit(term.name);
  }

  void visit(std::string_view name) {
    if (!names_.insert(name).second) return;
    const auto found = program_.routines.find(name);
    if (found != program_.routines.end() && found->second->has_body && !found->second->is_kernel) {
      routines_.push_back(found->second);
    }
  }

  // A pointer may come from a table or from another kernel, so any function whose address is taken can be called.
  void visit_function_pointers() {
    if (std::exchange(pointers_visited_, true)) return;
    for (const Variable& variable : program_.syntax.variables) {
      for (const Variable::Relocation& relocation : variable.relocations) visit(relocation.symbol);
    }
    for (const Routine& routine : program_.syntax.routines) {
      for (const Statement& statement : routine.statements) {
        if (statement.opcode != "mov" || statement.operands.size() != 2) continue;
        if (program_.routines.contains(statement.operands[1].name)) visit(statement.operands[1].name);
      }
    }
  }

  const Program& program_;
  std::vector<const Routine*> routines_;
  std::set<std::string_view> names_;
  bool pointers_visited_ = false;
};

KernelInfo::Parameter::Kind kind_of(const Variable& parameter) {
  using Kind = KernelInfo::Parameter::Kind;
  if (parameter.is_array) return Kind::structure;
  if (is_float(parameter.type)) return Kind::floating;
  return type_table[static_cast<U8>(parameter.type)].name.starts_with('b') ? Kind::bits : Kind::integer;
}

void place_shared(Entry& entry, const std::vector<const Variable*>& variables, const Limits& limits) {
  U64 packed = 0, gaps = 0, dynamic_alignment = 16;
  const U64 spare = SharedLayout::address_limit - limits.shared_per_sm - 2 * U64{SharedLayout::gap};
  for (const Variable* variable : variables) {
    if (variable->is_extern) {
      dynamic_alignment = std::max(dynamic_alignment, variable->alignment);
      continue;
    }
    packed = round_up(packed, variable->alignment);
    // The first address and the gaps keep only alignments of up to 1 KiB.
    const U64 address = round_up(SharedLayout::first_address + packed + gaps, variable->alignment);
    gaps = address - SharedLayout::first_address - packed;
    entry.shared.variables.push_back({variable, static_cast<U32>(address)});
    packed += variable->size;
    if (gaps < spare) gaps += SharedLayout::gap;
  }
  entry.info.static_shared_bytes = packed;
  entry.shared.dynamic_address =
      static_cast<U32>(round_up(SharedLayout::first_address + packed + gaps, dynamic_alignment));
}

}  // namespace

Program::Program(Device& owner, std::string_view ptx, std::string_view file)
    : device(&owner), name(file), source(ptx), syntax(parse(source, name)) {
  const int arch = owner.limits.arch;
  if (syntax.target > arch || (syntax.specific_target && syntax.target != arch) ||
      (syntax.family_target && syntax.target / 10 != arch / 10)) {
    const char* const suffix = syntax.family_target ? "f" : "";
    throw Error(text("{}: code for sm_{}{} cannot run on sm_{}", name, syntax.target,
                     syntax.specific_target ? "a" : suffix, arch));
  }
  for (const Routine& routine : syntax.routines) {
    if (routine.has_body || !routines.contains(routine.name)) routines[routine.name] = &routine;
  }
  for (const Variable& variable : syntax.variables) {
    if (!variable.is_extern || !variables.contains(variable.name)) variables[variable.name] = &variable;
  }
  for (const Routine& routine : syntax.routines) {
    // Several linked modules may each have an instance of the same template.
    if (routine.is_kernel && routine.has_body && routines[routine.name] == &routine) add_entry(routine);
  }
  try {
    place_variables();
  } catch (...) {
    free_variables();
    throw;
  }
}

Program::~Program() { free_variables(); }

void Program::free_variables() {
  for (const auto& [key, symbol] : symbols) device->free(symbol.address);
}

void Program::place_variables() {
  for (const auto& [key, variable] : variables) {
    if (variable->is_extern || (variable->space != Space::global && variable->space != Space::constant)) continue;
    void* address =
        device->memory.allocate(variable->size, text("variable {}", key), variable->space == Space::constant,
                                std::max<U64>(variable->alignment, 256));
    std::ranges::copy(variable->initial, static_cast<U8*>(address));
    symbols[key] = {address, variable->size};
  }
  for (const auto& [key, symbol] : symbols) {
    for (const Variable::Relocation& relocation : variables[key]->relocations) {
      U64 address = relocation.addend;
      if (const auto target = symbols.find(relocation.symbol); target != symbols.end()) {
        address += address_of(target->second.address);
      } else if (const auto routine = routines.find(relocation.symbol); routine != routines.end()) {
        address += code_address(*routine->second);
      } else {
        throw Error(text("{}: the initial value of {} names {}, which is not defined", name, key, relocation.symbol));
      }
      address >>= 8 * relocation.first_byte;
      std::memcpy(static_cast<U8*>(symbol.address) + relocation.offset, &address, relocation.bytes);
    }
  }
}

void Program::add_entry(const Routine& kernel) {
  Entry& entry = *entries.emplace_back(std::make_unique<Entry>());
  const Reachable reachable(*this, kernel);
  entry.program = this;
  entry.routine = &kernel;
  entry.routines = reachable.routines();
  entry.info = kernel.info;
  entry.info.name = kernel.name;
  entry.info.target = syntax.target;

  U64 end = 0;
  for (const U32 index : kernel.parameters) {
    const Variable& parameter = kernel.variables[index];
    entry.info.parameters.push_back({round_up(end, parameter.alignment), parameter.size, kind_of(parameter)});
    end = entry.info.parameters.back().offset + parameter.size;
  }
  if (end > max_parameter_bytes) {
    throw Error(
        text("{}: {} has {} bytes of parameters; the limit is {}", name, kernel.name, end, max_parameter_bytes));
  }

  std::vector<const Variable*> shared;
  for (const Variable& variable : syntax.variables) {
    if (variable.space != Space::shared || !reachable.uses(variable.name)) continue;
    const Variable* chosen = variables[variable.name];
    if (chosen == &variable || chosen->is_extern) shared.push_back(&variable);
  }
  for (const Routine* routine : entry.routines) {
    for (const Variable& variable : routine->variables) {
      if (variable.space == Space::shared) shared.push_back(&variable);
      if (variable.space == Space::local) entry.info.local_bytes += variable.size;
    }
  }
  place_shared(entry, shared, device->limits);
  entry.shared.uses_scratch = reachable.uses(scratch_register);
}

}  // namespace heddle::emulator::detail
