// Whole files in and out. Failures throw heddle::Error, naming the file and the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace heddle::runtime {

/// Refuses a file of more than `limit` bytes. Pipes work too.
std::string read_file(const std::filesystem::path& path, std::size_t limit);

enum class Access : std::uint8_t { usual, owner_only };

/// Readers see the old file or the whole new one, even if the process is killed. A link is followed, a replaced file
/// keeps its permissions, and a device or a pipe is written in place.
void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts,
                Access access = Access::usual);

/// Makes it and any that are missing above it, for this user alone. A failure shows when the folder is used.
void make_private_folder(const std::filesystem::path& folder);

/// Throws if `write_file` plainly would, so that long work need not come before the bad news.
void require_writable(const std::filesystem::path& path);

}  // namespace heddle::runtime
