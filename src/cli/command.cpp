// The list of commands, and the reading of their arguments' values.
#include "cli/command.hpp"

#include <charconv>
#include <cmath>

#include "heddle/layout/error.hpp"

namespace heddle::cli {
namespace {

template <class T>
void read_number(const std::string& text, T& target, const char* kind) {
  const char* const first = text.data() + (text.starts_with('+') && !text.starts_with("+-") ? 1 : 0);
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(first, last, target);
  if (error == std::errc::result_out_of_range) throw Error("'" + text + "' is out of range");
  if (error != std::errc{} || end != last) throw Error("'" + text + "' is not " + kind);
}

}  // namespace

void read_value(const std::string& text, std::string& target) { target = text; }
void read_value(const std::string& text, int& target) { read_number(text, target, "an integer"); }
void read_value(const std::string& text, long& target) { read_number(text, target, "an integer"); }
void read_value(const std::string& text, long long& target) { read_number(text, target, "an integer"); }

void read_value(const std::string& text, double& target) {
  read_number(text, target, "a number");
  if (!std::isfinite(target)) throw Error("'" + text + "' is not a finite number");
}

Argument& Argument::required() {
  is_required = true;
  return *this;
}

Argument& Argument::value(std::string name) {
  value_name = std::move(name);
  return *this;
}

Argument& Argument::choices(std::vector<std::string> values) {
  allowed = std::move(values);
  return *this;
}

Argument& Arguments::add(std::string names, bool& target, std::string help) {
  return all.emplace_back(Argument{.names = std::move(names),
                                   .help = std::move(help),
                                   .store = [&target](const std::string&) { target = true; },
                                   .is_flag = true});
}

Argument& Arguments::add(std::string names, std::vector<std::string>& target, std::string help) {
  return all.emplace_back(Argument{.names = std::move(names),
                                   .help = std::move(help),
                                   .store = [&target](const std::string& text) { target.push_back(text); },
                                   .is_repeatable = true});
}

std::vector<Command>& commands() {
  static std::vector<Command> registered;
  return registered;
}

}  // namespace heddle::cli
