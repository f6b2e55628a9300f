// The disk cache of compiled kernels. It only ever saves time: whatever goes wrong with it is a miss.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace heddle::runtime {

/// 128-bit FNV-1a. It guards against accidents; permissions guard against people.
class Digest {
 public:
  /// Parts are delimited, so moving bytes from one to the next changes the digest.
  Digest& add(std::string_view part);
  [[nodiscard]] std::string hex() const;

 private:
  __extension__ using Word = unsigned __int128;
  Word state_ = (Word{0x6c62272e07bb0142} << 64) | 0x62b821756295c58d;
};

/// $HEDDLE_CACHE_DIR, else heddle in $XDG_CACHE_HOME or ~/.cache, else empty.
std::filesystem::path cache_folder();

/// One file for each entry, holding its whole key and a checksum. Processes may share the folder with no locks.
class DiskCache {
 public:
  struct Entry {
    std::string image;
    std::string log;
  };

  /// With an empty path or a capacity of 0, nothing is kept.
  DiskCache(const std::filesystem::path& root, std::uintmax_t capacity_bytes);
  /// In `cache_folder`, with $HEDDLE_CACHE_MB mebibytes, else 512.
  static DiskCache from_environment();

  [[nodiscard]] std::optional<Entry> load(std::string_view key) const;
  /// About once for each 32nd of the capacity that is stored, it makes room by removing the entries used longest ago.
  void store(std::string_view key, const Entry& entry) const;

  /// Makes the folder, if it can.
  [[nodiscard]] bool can_store() const;
  [[nodiscard]] std::filesystem::path path_of(std::string_view key) const;

 private:
  void trim() const;

  std::filesystem::path folder_;
  std::uintmax_t capacity_;
};

}  // namespace heddle::runtime
