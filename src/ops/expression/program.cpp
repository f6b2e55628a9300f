// A recursive descent over the grammar in program.hpp.
#include "ops/expression/program.hpp"

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "heddle/layout/error.hpp"
#include "runtime/in_quotes.hpp"
#include "runtime/text.hpp"

namespace heddle::expression {
namespace {

using Kind = Node::Kind;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool starts_name(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool continues_name(char c) { return starts_name(c) || is_digit(c); }
bool is_printable(char c) { return c >= ' ' && c <= '~'; }

/// Each gated unit with its activation: unit(x) is short for activation(gate(x)) * up(x).
constexpr std::pair<std::string_view, std::string_view> gated_units[] = {
    {"swiglu", "silu"}, {"geglu", "gelu"}, {"reglu", "relu"}};

class Parser {
 public:
  Parser(Program& program, const Accumulator& accumulator)
      : program_(program), accumulator_(accumulator), text_(program.text) {}

  void parse_program() {
    while (parse_assignment()) {
      if (!take(";") && position() < text_.size()) fail_expecting("an operator or ';'");
      if (position() == text_.size()) fail(at_, "the result is missing, as in 'y = acc + 1; relu(y)'");
    }
    program_.result = parse_expression();
    const bool ended = take(";");
    if (ended && position() < text_.size()) fail(at_, "the result comes last, and only assignments before it");
    if (position() < text_.size()) fail_expecting("an operator or the end");
    if (program_.acc < 0) fail(0, "the expression does not use the product, whose name is 'acc'");
    refuse_reduction(program_.result);
  }

 private:
  /// Skips white space, and returns where the next token starts.
  std::size_t position() { return at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }
  bool sees(std::string_view token) { return text_.substr(position()).starts_with(token); }

  bool take(std::string_view token) {
    if (!sees(token)) return false;
    last_token_ = std::exchange(at_, at_ + token.size());
    return true;
  }

  /// Takes the first of these tokens that comes next and returns it, or returns an empty string.
  std::string_view take_any(std::initializer_list<std::string_view> tokens) {
    for (const std::string_view token : tokens) {
      if (take(token)) return token;
    }
    return {};
  }

  std::string_view take_name() {
    const std::size_t start = position();
    if (start == text_.size() || !starts_name(text_[start])) return {};
    while (at_ < text_.size() && continues_name(text_[at_])) ++at_;
    return text_.substr(last_token_ = start, at_ - start);
  }

  [[noreturn]] void fail(std::size_t where, const std::string& problem) const { program_.fail(where, problem); }

  [[noreturn]] void fail_expecting(const std::string& wanted) {
    const std::size_t start = position();
    if (sees("^")) fail(start, "there is no '^'; a power is x ** y");
    const std::string_view name = take_name();
    fail(start, "expected " + wanted + ", but found " +
                    (start == text_.size()        ? "the end"
                     : !name.empty()              ? in_quotes(name)
                     : is_printable(text_[start]) ? in_quotes(text_.substr(start, 1))
                                                  : "a character that is not printable ASCII"));
  }

  void refuse_reduction(int used) const {
    if (program_.nodes[used].kind != Kind::reduction) return;
    fail(program_.nodes[used].position,
         "a reduction is complete only after the product, so it can only be a further output, as in 's = sum(acc); "
         "acc'");
  }

  int add(Node node) {
    for (const int argument : node.arguments) refuse_reduction(argument);
    if (!node.arguments.empty() && ++operations_ > max_operations) {
      fail(node.position, "there are more than " + std::to_string(max_operations) + " operations");
    }
    program_.nodes.push_back(std::move(node));
    return static_cast<int>(program_.nodes.size()) - 1;
  }

  int call(std::string_view name, std::size_t where, std::vector<int> arguments) {
    if (name == "pow") {  // Squares and cubes are multiplied out, since pow takes about seventy instructions.
      const Node& exponent = program_.nodes[arguments[1]];
      const int x = arguments[0];
      if (exponent.kind == Kind::number && exponent.number == 2) return call("*", where, {x, x});
      if (exponent.kind == Kind::number && exponent.number == 3) return call("*", where, {call("*", where, {x, x}), x});
    }
    return add({Kind::call, where, std::move(arguments), find_function(name)});
  }

  Assignment* find_assignment(std::string_view name) {
    const auto found = std::ranges::find(program_.assignments, name, &Assignment::name);
    return found == program_.assignments.end() ? nullptr : &*found;
  }

  /// The input's node, or -1 if the expression has not read an input of this name.
  [[nodiscard]] int find_input(std::string_view name) const {
    const auto found = std::ranges::find(program_.nodes, name, &Node::name);
    return found == program_.nodes.end() ? -1 : static_cast<int>(found - program_.nodes.begin());
  }

  int input(std::string_view name, std::size_t where) {
    const int known = find_input(name);
    return known >= 0 ? known : add({.kind = Kind::input, .position = where, .name = std::string(name)});
  }

  int add_accumulator(std::size_t where) {
    const auto times = [&](int product, std::span<const std::string> factors) {
      for (const std::string& factor : factors) product = call("*", where, {product, input(factor, where)});
      return product;
    };
    const int scaled = times(add({Kind::product, where}), accumulator_.factors);
    const std::span addend = accumulator_.addend;
    return addend.empty() ? scaled : call("+", where, {times(input(addend[0], where), addend.subspan(1)), scaled});
  }

  bool parse_assignment() {
    const std::size_t start = position();
    const std::string_view name = take_name();
    if (name.empty() || sees("==") || !take("=")) {
      at_ = start;
      return false;
    }
    const int value = parse_expression();
    if (name == "acc" || name == "inf" || find_assignment(name) != nullptr || find_input(name) >= 0) {
      fail(start, in_quotes(name) + " already has a meaning; choose a new name");
    }
    program_.assignments.push_back({std::string(name), start, value});
    return true;
  }

  /// Every recursion of the grammar passes through this rule, so the limit on depth is checked here.
  int nested(int (Parser::*rule)()) {
    if (++depth_ > max_depth) fail(position(), "the nesting is deeper than " + std::to_string(max_depth));
    const int node = (this->*rule)();
    --depth_;
    return node;
  }

  int parse_expression() {
    const int condition = parse_comparison();
    if (!take("?")) return condition;
    const std::size_t where = last_token_;
    const int if_true = nested(&Parser::parse_expression);
    if (!take(":")) fail_expecting("':'");
    return call("where", where, {condition, if_true, nested(&Parser::parse_expression)});
  }

  int parse_comparison() {
    const auto take_sign = [this] { return take_any({"<=", ">=", "==", "!=", "<", ">"}); };
    const int left = parse_sum();
    const std::string_view sign = take_sign();
    if (sign.empty()) return left;
    const std::size_t where = last_token_;
    const int right = parse_sum();
    if (!take_sign().empty()) fail(last_token_, "comparisons do not chain; write (a < b) * (b < c)");
    return call(sign, where, {left, right});
  }

  int parse_run(std::initializer_list<std::string_view> signs, int (Parser::*operand)()) {
    int left = (this->*operand)();
    for (std::string_view sign = take_any(signs); !sign.empty(); sign = take_any(signs)) {
      const std::size_t where = last_token_;
      left = call(sign, where, {left, (this->*operand)()});
    }
    return left;
  }

  int parse_sum() { return parse_run({"+", "-"}, &Parser::parse_product); }
  int parse_product() { return parse_run({"*", "/"}, &Parser::parse_signed); }

  int parse_signed() {
    const std::size_t start = position();
    if (take("+")) return nested(&Parser::parse_signed);
    if (take("-")) return call("-x", start, {nested(&Parser::parse_signed)});
    const int base = parse_atom();
    if (!take("**")) return base;
    const std::size_t where = last_token_;
    return call("pow", where, {base, nested(&Parser::parse_signed)});
  }

  int parse_atom() {
    const std::size_t start = position();
    if (take("(")) {
      const int inner = nested(&Parser::parse_expression);
      if (!take(")")) fail_expecting("')'");
      return inner;
    }
    if (start < text_.size() && (is_digit(text_[start]) || text_[start] == '.')) return parse_number();
    const std::string_view name = take_name();
    if (name.empty()) fail_expecting("a value");
    if (take("(")) return parse_call(name, start);
    if (name == "acc") return program_.acc >= 0 ? program_.acc : program_.acc = add_accumulator(start);
    if (name == "inf") return add({.kind = Kind::number, .position = start, .number = infinity});
    if (Assignment* const assigned = find_assignment(name)) {
      assigned->read = true;
      return assigned->node;
    }
    return input(name, start);
  }

  int parse_number() {
    const std::size_t start = at_;
    double number = 0;
    const auto [end, error] = std::from_chars(text_.data() + start, text_.data() + text_.size(), number);
    if (error == std::errc::invalid_argument) fail_expecting("a value");
    if (error != std::errc{}) fail(start, "this number is out of range");
    last_token_ = std::exchange(at_, end - text_.data());
    if (at_ < text_.size() && (text_[at_] == 'f' || text_[at_] == 'F')) ++at_;  // CUDA source has 0.5f.
    return add({.kind = Kind::number, .position = start, .number = number});
  }

  int parse_call(std::string_view name, std::size_t start) {
    const Function* const function = find_function(name);
    const auto* const unit = std::ranges::find(gated_units, name, [](const auto& pair) { return pair.first; });
    if (function == nullptr && unit == std::end(gated_units) && name != "gate" && name != "up" && name != "sum") {
      std::vector<std::string_view> known = {"gate", "up", "sum"};
      for (const auto& pair : gated_units) known.push_back(pair.first);
      for (const Function& other : functions()) {
        if (starts_name(other.name[0])) known.push_back(other.name);
      }
      fail(start, "there is no function " + in_quotes(name) + suggestion(name, known));
    }
    std::vector<int> arguments;
    if (!sees(")")) {
      do {
        arguments.push_back(nested(&Parser::parse_expression));
      } while (take(","));
    }
    if (!take(")")) fail_expecting("',' or ')'");
    if ((name == "sum" || name == "max") && arguments.size() == 1)
      return add({Kind::reduction, start, arguments, find_function(name == "sum" ? "+" : "max")});
    if (const int arity = function == nullptr ? 1 : function->arity; std::ssize(arguments) != arity) {
      fail(start, std::string(name) + " takes " + std::to_string(arity) + (arity == 1 ? " argument" : " arguments") +
                      ", not " + std::to_string(arguments.size()));
    }
    if (function != nullptr) return call(name, start, std::move(arguments));
    if (unit == std::end(gated_units)) return add({name == "gate" ? Kind::gate : Kind::up, start, arguments});
    const int gate = call(unit->second, start, {add({Kind::gate, start, arguments})});
    return call("*", start, {gate, add({Kind::up, start, arguments})});
  }

  static constexpr double infinity = std::numeric_limits<double>::infinity();

  Program& program_;
  const Accumulator& accumulator_;
  std::string_view text_;
  std::size_t at_ = 0;
  std::size_t last_token_ = 0;  ///< Where the last token that was taken starts.
  int depth_ = 0;
  int operations_ = 0;
};

}  // namespace

bool Program::gated() const {
  return std::ranges::any_of(nodes, [](const Node& node) { return node.kind == Kind::gate || node.kind == Kind::up; });
}

int Program::node_of(std::string_view output) const {
  if (output.starts_with(pre_activation_name)) return pre_activation();
  const auto found = std::ranges::find(assignments, output, &Assignment::name);
  return found == assignments.end() ? -1 : found->node;
}

int Program::pre_activation() const {
  for (int last = acc;;) {
    std::vector<int> users;
    for (int i = last + 1; i < std::ssize(nodes); ++i)
      users.insert(users.end(), std::ranges::count(nodes[i].arguments, last), i);
    if (last == result || users.size() != 1 || nodes[users[0]].kind != Kind::call) return last;
    if (const std::string_view sign = nodes[users[0]].function->name; sign != "+" && sign != "-") return last;
    last = users[0];
  }
}

void Program::fail(std::size_t position, const std::string& problem) const {
  const std::string_view before = std::string_view(text).substr(0, position);
  const auto line = std::ranges::count(before, '\n') + 1;
  const std::size_t column = position - (before.rfind('\n') + 1) + 1;
  throw Error(role + (line > 1 ? ", line " + std::to_string(line) : "") + ", column " + std::to_string(column) + ": " +
              problem);
}

Program parse(std::string_view text, std::string_view role, const Accumulator& accumulator) {
  if (text.size() > max_length) {
    throw Error(std::string(role) + ": the expression has " + std::to_string(text.size()) +
                " characters, and may have at most " + std::to_string(max_length));
  }
  Program program{std::string(role), std::string(without_byte_order_mark(text))};
  Parser(program, accumulator).parse_program();
  return program;
}

std::string suggestion(std::string_view name, const std::vector<std::string_view>& candidates) {
  std::size_t least = std::min<std::size_t>(name.size() / 2, 2) + 1;
  std::string best;
  for (const std::string_view candidate : candidates) {
    if (candidate.size() > name.size() + 2) continue;
    if (const std::size_t distance = edit_distance(name, candidate); distance < least) {
      least = distance;
      best = "; did you mean " + in_quotes(candidate) + "?";
    }
  }
  return best;
}

}  // namespace heddle::expression
