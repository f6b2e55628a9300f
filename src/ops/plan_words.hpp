// The short form of a plan, such as "128x256,cluster=2x1,stages=4": a tile, and then the fields that are not as usual.
// A choice is a struct of integers, which has `tile_m`, `tile_n` and `ampere`.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>

#include "heddle/layout/error.hpp"
#include "runtime/in_quotes.hpp"

namespace heddle::ops {

/// NAME=NUMBER, or NAME=NUMBERxNUMBER if there is a second member. NAME alone means NAME=1.
template <class Choice>
struct PlanField {
  std::string_view name;
  int Choice::* first;
  int Choice::* second = nullptr;

  /// False if the value is malformed.
  bool read(std::string_view value, Choice& choice) const {
    const auto number = [](std::string_view digits, int& to) {
      const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), to);
      return error == std::errc() && end == digits.data() + digits.size() && to >= 0 && to <= 1 << 20;
    };
    if (second == nullptr) return number(value, choice.*first);
    const std::size_t cross = value.find_first_of("xX");
    return cross != std::string_view::npos && number(value.substr(0, cross), choice.*first) &&
           number(value.substr(cross + 1), choice.*second);
  }
};

template <class Choice, std::size_t Count>
std::string write_choice(const Choice& choice, const PlanField<Choice> (&fields)[Count]) {
  const Choice usual;
  std::string words = fmt::format("{}x{}", choice.tile_m, choice.tile_n);
  for (const auto& [name, first, second] : fields) {
    if (choice.*first == usual.*first && (second == nullptr || choice.*second == usual.*second)) continue;
    words += first == &Choice::ampere ? ",ampere" : fmt::format(",{}={}", name, choice.*first);
    if (second != nullptr) words += fmt::format("x{}", choice.*second);
  }
  return words;
}

/// Throws an Error that shows the example.
template <class Choice, std::size_t Count>
Choice read_choice(std::string_view words, const PlanField<Choice> (&fields)[Count], const char* example) {
  Choice choice;
  for (std::size_t start = 0; start <= words.size();) {
    const std::string_view part = words.substr(start, words.find(',', start) - start);
    const std::string_view name = part.substr(0, part.find('='));
    const auto* const field = std::ranges::find(fields, name, &PlanField<Choice>::name);
    if (start == 0
            ? !PlanField<Choice>{"", &Choice::tile_m, &Choice::tile_n}.read(part, choice)
            : field == std::end(fields) || !field->read(name == part ? "1" : part.substr(name.size() + 1), choice)) {
      std::string names;
      for (const auto& each : fields) names.append(names.empty() ? "" : ", ").append(each.name);
      throw Error(
          fmt::format("cannot read {} in the plan; write it as {} with any of {}", in_quotes(part), example, names));
    }
    start += part.size() + 1;
  }
  return choice;
}

/// Such as "3 tiles".
inline std::string counted(std::int64_t count, const char* thing) {
  return fmt::format("{} {}{}", count, thing, count == 1 ? "" : "s");
}

}  // namespace heddle::ops
