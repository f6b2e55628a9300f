// The output of --json. This header is slow to compile, so include it only where JSON is built.
#pragma once

#include <cstdio>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace heddle::cli {

using Json = nlohmann::ordered_json;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

/// One line. Bytes that are not UTF-8, as a file name may have, become U+FFFD.
std::string to_text(const Json& json);

void print_json(const Json& json);

}  // namespace heddle::cli
