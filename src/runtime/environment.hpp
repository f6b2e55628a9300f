// Reading settings from the environment.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::runtime {

/// Empty if the variable is not set.
inline std::string environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

/// The variable's items, without empty ones.
inline std::vector<std::string> environment_list(const char* variable, char separator) {
  std::vector<std::string> items(1);
  for (const char c : environment(variable)) {
    if (c == separator) {
      items.emplace_back();
    } else {
      items.back() += c;
    }
  }
  std::erase(items, "");
  return items;
}

}  // namespace heddle::runtime
