// The public headers, carried inside the library so that it can compile kernels wherever it is copied.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace heddle::runtime {

/// Both strings end in a null character.
struct EmbeddedFile {
  const char* name;  ///< As it is included: "heddle/layout/layout.hpp".
  std::string_view text;
};

/// All of include/heddle as it was built in, sorted by name.
std::span<const EmbeddedFile> embedded_headers();

/// The headers that kernels compile with: those above, or those under $HEDDLE_INCLUDE_DIR, read once.
std::span<const EmbeddedFile> kernel_headers();

/// Of their names and texts, in 32 hexadecimal digits.
const std::string& digest_of_headers();

}  // namespace heddle::runtime
