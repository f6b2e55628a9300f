// The fuzz targets. Each gives any bytes to a parser, and checks what must hold of the result or of the refusal.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>

#include "heddle/layout/error.hpp"

namespace heddle::fuzz {

// Each returns whether the bytes were accepted, and throws if a property is broken.
bool layout(std::string_view bytes);
bool source(std::string_view bytes);
bool epilogue(std::string_view bytes);
bool ptx(std::string_view bytes);
bool npy(std::string_view bytes);
bool suite(std::string_view bytes);
bool chart(std::string_view bytes);
bool plan(std::string_view bytes);
bool selftest(std::string_view bytes);
bool suppressions(std::string_view bytes);
bool fat_binary(std::string_view bytes);

/// No parser throws or catches this type, so it ends the run.
inline void require(bool holds, std::string_view property, std::string_view about = "") {
  if (!holds) throw std::logic_error("broken property: " + std::string(property) + ": " + std::string(about));
}

/// Whether the action succeeds. If not, its message must be one whole line with nothing that a terminal would act on.
template <class Refused = Error, class Action>
bool accepts(const Action& action) {
  try {
    action();
    return true;
  } catch (const Refused& error) {
    const std::string_view message = error.what();
    const bool plain = std::ranges::none_of(message, [](char c) { return (c >= 0 && c < ' ') || c == '\x7f'; });
    require(!message.empty() && plain, "a refusal is one plain line", message);
    require(!std::is_same_v<Refused, Error> || message.size() < Text::capacity, "a refusal is not cut short", message);
    return false;
  }
}

/// A path for what is read or written only by name. The file is removed at the end of the scope.
struct ScratchFile {
  std::filesystem::path path = std::filesystem::temp_directory_path() / ("heddle-fuzz-" + std::to_string(getpid()));

  ~ScratchFile() { unlink(path.c_str()); }
};

}  // namespace heddle::fuzz
