// A text file of what was measured on each GPU, which calls read and commands add to: the tuning file, and the record
// of the self-test. It is the line "heddle-KIND VERSION", and then one entry to a line, with tabs between the fields.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace heddle::ops {

struct GpuTable {
  static constexpr std::size_t largest_bytes = std::size_t{16} << 20;

  /// Of two entries with the same GPU and key the later counts, so that files can be concatenated.
  struct Entry {
    std::string gpu, key, value;
    std::string note = {};  ///< For people.
  };
  struct Contents {
    std::vector<Entry> entries = {};
    int damaged_lines = 0;
  };

  const char* kind;      ///< In its first line, and in its default name.
  const char* version;   ///< Likewise.
  const char* title;     ///< For messages: "tuning file".
  const char* variable;  ///< The environment variable that names the file.
  const char* fallback;  ///< For messages: what calls do without the file.

  /// What the variable names, or else a file in the cache's folder. Empty if the variable is "off", or there is no
  /// folder.
  [[nodiscard]] std::filesystem::path path() const;
  /// A file that does not exist is empty. Throws if it cannot be read, or is of another kind or version.
  [[nodiscard]] Contents read(const std::filesystem::path& file) const;
  /// Reads `path()`. Whatever keeps the file or a line from being used is said on standard error, and is no failure.
  [[nodiscard]] Contents read_for_calls() const;
  /// Adds or replaces one entry, and keeps every other line. It happens whole or not at all, even beside other writers.
  void save(const std::filesystem::path& file, const Entry& entry) const;
};

}  // namespace heddle::ops
