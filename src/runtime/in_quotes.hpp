// A user's words within an error message.
#pragma once

#include <string>
#include <string_view>

namespace heddle {

/// In quotes and cut short, so that the rest of the message shows, and with `?` for all but printable ASCII.
inline std::string in_quotes(std::string_view words) {
  constexpr std::size_t most = 40;
  std::string shown = "'";
  for (const char c : words.substr(0, most)) shown += c >= ' ' && c <= '~' ? c : '?';
  return shown + (words.size() > most ? "...'" : "'");
}

}  // namespace heddle
