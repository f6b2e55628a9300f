// Parses a module's directives, declarations and statements.
#include <algorithm>
#include <charconv>

#include "emulator/ptx/link.hpp"
#include "emulator/ptx/term.hpp"

namespace heddle::emulator::detail {
namespace {

using Kind = Token::Kind;

constexpr U64 max_variable_bytes = U64{1} << 36;
constexpr U64 max_registers = U64{1} << 24;
constexpr U64 max_initial_bytes = U64{128} << 20;  // in all, with the zeros that pad short rows
constexpr std::size_t max_file_name = 4096;

std::optional<Space> space_declared_by(std::string_view directive) {
  if (directive == ".reg") return Space::reg;
  if (directive == ".param") return Space::param;
  if (directive == ".local") return Space::local;
  if (directive == ".shared") return Space::shared;
  if (directive == ".global") return Space::global;
  if (directive == ".const") return Space::constant;
  return std::nullopt;
}

class Parser {
 public:
  Parser(std::string_view source, std::string_view name) : lexer_(source, name) {}

  Syntax parse_modules() {
    if (!lexer_.accept(".version")) lexer_.fail("this is not PTX: it does not begin with .version");
    do {
      parse_module();
    } while (lexer_.accept(".version"));
    if (parts_.size() > 1) separate_private_names(syntax_, parts_);
    return std::move(syntax_);
  }

 private:
  void parse_module() {
    parse_number(lexer_);
    parts_.push_back({syntax_.variables.size(), syntax_.routines.size()});
    while (!lexer_.at(Kind::end) && !lexer_.at(".version")) parse_directive();
    if (syntax_.target == 0) lexer_.fail("the module has no .target");
  }

  void declare(std::string_view name, bool is_private) {
    parts_.back().names.insert(name);
    if (is_private) parts_.back().private_names.insert(name);
  }

  void parse_directive() {
    if (lexer_.accept(".target")) return parse_target();
    if (lexer_.accept(".file")) return parse_file();
    if (lexer_.accept(".section")) return skip_past("}");
    if (lexer_.accept(".pragma")) return skip_past(";");
    if (lexer_.accept(".address_size")) {
      if (parse_integer(lexer_) != 64) lexer_.fail("only 64-bit addresses are supported");
      return;
    }
    const bool is_extern = lexer_.accept(".extern");
    bool is_private = !is_extern;
    while (lexer_.accept(".visible") || lexer_.accept(".weak") || lexer_.accept(".common")) is_private = false;
    if (lexer_.at(".entry") || lexer_.at(".func")) {
      parse_routine();
      return declare(syntax_.routines.back().name, is_private);
    }
    if (!space_declared_by(lexer_.peek().spelling)) lexer_.fail_expecting("a kernel, a function or a variable");
    std::size_t index = syntax_.variables.size();
    parse_variables(syntax_.variables, is_extern);
    for (; index < syntax_.variables.size(); ++index) declare(syntax_.variables[index].name, is_private);
  }

  void skip_past(std::string_view spelling) {
    while (!lexer_.accept(spelling)) {
      if (lexer_.at(Kind::end)) lexer_.expect(spelling);
      lexer_.next();
    }
  }

  void parse_target() {
    do {
      const std::string_view word = lexer_.expect(Kind::name, "a target");
      if (!word.starts_with("sm_")) continue;
      int target = 0;
      std::from_chars(word.begin() + 3, word.end(), target);
      // Linked modules need whatever the most demanding of them does.
      if (target > syntax_.target) syntax_.specific_target = syntax_.family_target = false;
      syntax_.target = std::max(syntax_.target, target);
      syntax_.specific_target |= target == syntax_.target && word.ends_with('a');
      syntax_.family_target |= target == syntax_.target && word.ends_with('f');
    } while (lexer_.accept(","));
  }

  // Each module numbers its own files.
  U64 parse_file_index() { return parse_integer(lexer_) + (U64{parts_.size() - 1} << 32); }

  void parse_file() {
    const U64 index = parse_file_index();
    const std::string_view path = lexer_.expect(Kind::string, "a file name");
    if (path.size() > max_file_name) lexer_.fail(text("a file name has more than {} bytes", max_file_name));
    syntax_.sources.add_file(index, path);
    while (lexer_.accept(",")) parse_integer(lexer_);
  }

  SourceMap::Point parse_point() { return {parse_file_index(), parse_integer(lexer_), parse_integer(lexer_)}; }

  void parse_loc() {
    const SourceMap::Point point = parse_point();
    std::optional<SourceMap::Point> inlined_at;
    while (lexer_.accept(",")) {
      if (lexer_.accept("inlined_at")) {
        inlined_at = parse_point();
      } else {
        lexer_.expect("function_name");
        lexer_.next();
        if (lexer_.accept("+")) parse_integer(lexer_);
      }
    }
    const U32 position = syntax_.sources.add_position(point, inlined_at);
    require_short(lexer_, syntax_.sources.inlining_depth(position), "levels of inlining");
    // Line 0 marks code that the compiler moved or merged; the line before it is the best guess.
    if (point.line != 0 || inlined_at) position_ = position;
  }

  // Everything before the name.
  Variable parse_variable_head() {
    Variable variable;
    const std::optional<Space> space = space_declared_by(lexer_.peek().spelling);
    if (!space) lexer_.fail_expecting("a state space");
    variable.space = *space;
    lexer_.next();
    U64 elements = 1;
    std::optional<Type> type;
    bool pointer = false;  // what follows .ptr describes the pointee
    while (lexer_.at(Kind::dotted)) {
      const std::string_view word = lexer_.next().spelling;
      if (word == ".align") {
        const U64 alignment = parse_integer(lexer_);
        if (!std::has_single_bit(alignment) || alignment > 65536) lexer_.fail("an alignment is a power of 2 to 65536");
        if (!pointer) variable.alignment = alignment;
      } else if (word == ".v2" || word == ".v4") {
        elements = word[2] - '0';
        variable.is_array = true;
      } else if (word == ".attribute") {
        skip_past(")");
      } else if (word == ".ptr") {
        pointer = true;
      } else if (!pointer) {
        type = type_named(word.substr(1));
        if (!type) lexer_.fail(text("unsupported type or attribute {}", word));
      }
    }
    if (!type) lexer_.fail_expecting("a type");
    variable.type = *type;
    variable.size = elements * std::max(bytes_of(*type), 1U);
    variable.alignment = std::max(variable.alignment, variable.size);
    return variable;
  }

  void parse_variable_tail(Variable& variable) {
    variable.name = lexer_.expect(Kind::name, "a name");
    if (lexer_.accept("<")) {
      const U64 count = parse_integer(lexer_);
      if (count > max_registers) lexer_.fail(text("more than {} registers", max_registers));
      variable.count = static_cast<U32>(count);
      lexer_.expect(">");
    }
    std::vector<U64> extents;
    while (lexer_.accept("[")) {
      extents.push_back(lexer_.at("]") ? 0 : parse_constant(lexer_).value);
      lexer_.expect("]");
      require_short(lexer_, extents.size(), "dimensions");
      variable.is_array = true;
    }
    std::vector<U64> sizes{variable.size};  // of an element at each depth, outermost last
    for (auto extent = extents.rbegin(); extent != extents.rend(); ++extent) {
      if (*extent != 0 && variable.size > max_variable_bytes / *extent) lexer_.fail("a variable exceeds 64 GiB");
      sizes.push_back(variable.size *= *extent);
    }
    if (!lexer_.accept("=")) return;
    parse_initializer(variable, sizes, 0);
    if (variable.size == 0) variable.size = variable.initial.size();
    if (variable.initial.size() > variable.size) lexer_.fail(text("too many values for {}", variable.name));
  }

  void parse_initializer(Variable& variable, const std::vector<U64>& sizes, std::size_t depth) {
    if (!lexer_.accept("{")) return parse_initial_value(variable);
    if (depth >= sizes.size() || depth > max_nesting) lexer_.fail("an initial value has too many braces");
    const U64 start = variable.initial.size();
    do {
      parse_initializer(variable, sizes, depth + 1);
    } while (lexer_.accept(","));
    lexer_.expect("}");
    const U64 end = start + sizes[sizes.size() - 1 - depth];
    if (depth > 0 && end > variable.initial.size()) pad(variable, end - variable.initial.size());
  }

  // A few characters can ask for any number of zeros, so they are counted before they are made.
  void pad(Variable& variable, U64 bytes) {
    initial_bytes_ += bytes;
    if (initial_bytes_ > max_initial_bytes) lexer_.fail("the module's initial values exceed 128 MiB");
    variable.initial.resize(variable.initial.size() + bytes);
  }

  void parse_initial_value(Variable& variable) {
    const U32 bytes = std::min(bytes_of(variable.type), 8U);
    if (bytes == 0) lexer_.fail(text("{} has a type of less than a byte, which takes no initial value", variable.name));
    U64 bits = 0;
    if (lexer_.at(Kind::name)) {
      parse_relocation(variable, 0, bytes);
    } else {
      bits = literal_bits(parse_constant(lexer_), variable.type);
      if (lexer_.accept("(")) {  // 0xFF00(address) is one byte of the address
        parse_relocation(variable, std::countr_zero(bits) / 8 % 8, 1);
        lexer_.expect(")");
        bits = 0;
      }
    }
    const U64 start = variable.initial.size();
    pad(variable, bytes_of(variable.type));
    std::memcpy(&variable.initial[start], &bits, bytes);
  }

  void parse_relocation(Variable& variable, U32 first_byte, U32 bytes) {
    const bool generic = lexer_.accept("generic");
    if (generic) lexer_.expect("(");
    const std::string_view symbol = lexer_.expect(Kind::name, "a name");
    if (generic) lexer_.expect(")");
    const U64 addend = lexer_.at("+") || lexer_.at("-") ? parse_constant(lexer_).value : 0;
    variable.relocations.push_back({variable.initial.size(), symbol, addend, first_byte, bytes});
  }

  void parse_variables(std::vector<Variable>& into, bool is_extern) {
    Variable head = parse_variable_head();
    head.is_extern = is_extern;
    do {
      parse_variable_tail(into.emplace_back(head));
    } while (lexer_.accept(","));
    lexer_.expect(";");
  }

  void parse_parameters(Routine& routine, std::vector<U32>& into) {
    if (!lexer_.accept("(") || lexer_.accept(")")) return;
    do {
      const auto index = static_cast<U32>(routine.variables.size());
      parse_variable_tail(routine.variables.emplace_back(parse_variable_head()));
      routine.scopes[0].variables[routine.variables.back().name] = index;
      into.push_back(index);
    } while (lexer_.accept(","));
    lexer_.expect(")");
  }

  unsigned parse_extent() {
    const U64 extent = parse_integer(lexer_);
    if (extent == 0 || extent > 65536) lexer_.fail("a tuning directive's value must be from 1 to 65536");
    return static_cast<unsigned>(extent);
  }

  Dim3 parse_dimensions() {
    Dim3 size{parse_extent()};
    if (lexer_.accept(",")) size.y = parse_extent();
    if (lexer_.accept(",")) size.z = parse_extent();
    return size;
  }

  void parse_tuning(Routine& routine) {
    KernelInfo& info = routine.info;
    while (lexer_.at(Kind::dotted)) {
      const std::string_view word = lexer_.next().spelling;
      if (word == ".maxntid" || word == ".reqntid") {
        const Dim3 size = parse_dimensions();
        info.max_threads = static_cast<unsigned>(std::min<U64>(size.count(), info.max_threads));
        if (word == ".reqntid") info.required_block = size;
      } else if (word == ".reqnctapercluster") {
        info.required_cluster = parse_dimensions();
      } else if (word == ".maxnreg") {
        info.max_registers = parse_extent();
      } else if (word == ".minnctapersm") {
        info.min_blocks_per_sm = parse_extent();
      } else if (word == ".maxclusterrank") {
        info.max_cluster_blocks = parse_extent();
      } else if (word == ".maxnctapersm") {
        parse_extent();
      } else if (word == ".explicitcluster") {
        routine.explicit_cluster = true;
      } else if (word == ".pragma") {
        skip_past(";");
      } else if (word != ".noreturn") {
        lexer_.fail(text("unsupported directive {}", word));
      }
    }
  }

  void parse_routine() {
    Routine routine;
    routine.scopes.emplace_back();
    routine.is_kernel = lexer_.next().spelling == ".entry";
    if (!routine.is_kernel) parse_parameters(routine, routine.results);
    routine.name = lexer_.expect(Kind::name, "a name");
    parse_parameters(routine, routine.parameters);
    parse_tuning(routine);
    position_ = SourceMap::nowhere;
    if (!lexer_.accept(";")) {
      lexer_.expect("{");
      routine.has_body = true;
      parse_scope(routine, 0, 0);
    }
    syntax_.routines.push_back(std::move(routine));
  }

  void parse_scope(Routine& routine, U32 scope, int depth) {
    if (depth > max_nesting) lexer_.fail(text("braces nest more than {} deep", max_nesting));
    while (!lexer_.accept("}")) {
      if (lexer_.accept("{")) {
        routine.scopes.emplace_back().parent = scope;
        parse_scope(routine, static_cast<U32>(routine.scopes.size() - 1), depth + 1);
      } else if (lexer_.accept(".loc")) {
        parse_loc();
      } else if (lexer_.accept(".pragma")) {
        skip_past(";");
      } else if (space_declared_by(lexer_.peek().spelling)) {
        auto index = static_cast<U32>(routine.variables.size());
        parse_variables(routine.variables, false);
        for (; index < routine.variables.size(); ++index) {
          routine.scopes[scope].variables[routine.variables[index].name] = index;
        }
      } else if (!lexer_.accept(";")) {
        parse_statement(routine, scope);
      }
    }
  }

  void parse_label(Routine& routine, Scope& scope, std::string_view name) {
    if (lexer_.accept(".callprototype") || lexer_.accept(".calltargets")) return skip_past(";");
    if (lexer_.accept(".branchtargets")) {
      do {
        scope.branch_targets[name].push_back(lexer_.expect(Kind::name, "a label"));
      } while (lexer_.accept(","));
      return lexer_.expect(";");
    }
    if (!scope.labels.emplace(name, routine.statements.size()).second) lexer_.fail(text("a second label {}", name));
  }

  void parse_statement(Routine& routine, U32 scope) {
    Statement statement;
    statement.line = lexer_.peek().line;
    statement.scope = scope;
    statement.position = position_;
    if (lexer_.accept("@")) {
      const bool negated = lexer_.accept("!");
      statement.guard = {
          .kind = Term::Kind::name, .negated = negated, .name = lexer_.expect(Kind::name, "a predicate")};
    }
    statement.opcode = lexer_.expect(Kind::name, "an instruction");
    if (!statement.guard && lexer_.accept(":")) return parse_label(routine, routine.scopes[scope], statement.opcode);
    while (lexer_.at(Kind::dotted)) {
      statement.modifiers.push_back(lexer_.next().spelling.substr(1));
      require_short(lexer_, statement.modifiers.size(), "modifiers");
    }
    if (!lexer_.at(";")) {
      do {
        statement.operands.push_back(parse_term(lexer_, statement.opcode == "call"));
        require_short(lexer_, statement.operands.size(), "operands");
      } while (lexer_.accept(","));
    }
    lexer_.expect(";");
    routine.statements.push_back(std::move(statement));
  }

  Lexer lexer_;
  Syntax syntax_;
  std::vector<ModulePart> parts_;
  U32 position_ = SourceMap::nowhere;
  U64 initial_bytes_ = 0;
};

}  // namespace

Syntax parse(std::string_view source, std::string_view name) { return Parser(source, name).parse_modules(); }

}  // namespace heddle::emulator::detail
