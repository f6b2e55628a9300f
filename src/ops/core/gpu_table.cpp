#include "ops/core/gpu_table.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <sstream>

#include "heddle/layout/error.hpp"
#include "runtime/cache.hpp"
#include "runtime/environment.hpp"
#include "runtime/file.hpp"
#include "runtime/in_quotes.hpp"
#include "runtime/log.hpp"
#include "runtime/text.hpp"

namespace heddle::ops {
namespace {

namespace fs = std::filesystem;

std::string magic_of(const GpuTable& table) { return std::string("heddle-") + table.kind + " "; }

/// The lines after the heading.
std::vector<std::string> lines_of(const GpuTable& table, const fs::path& path) {
  std::error_code error;
  if (fs::status(path, error).type() == fs::file_type::not_found) return {};
  // Opening a pipe would wait for ever.
  if (!error && !fs::is_regular_file(path, error)) throw Error(path.string() + " is not a regular file");
  std::string bytes = decode_text(runtime::read_file(path, GpuTable::largest_bytes));
  std::ranges::replace(bytes, '\r', '\n');
  std::istringstream in(bytes);
  std::vector<std::string> lines;
  for (std::string line; std::getline(in, line);) {
    if (line = trimmed(line); !line.empty()) lines.push_back(line);
  }
  if (lines.empty()) return lines;
  const std::string magic = magic_of(table);
  if (!lines[0].starts_with(magic)) throw Error(path.string() + " is not a " + table.title);
  if (const std::string found = lines[0].substr(magic.size()); found != table.version) {
    throw Error(path.string() + " is a " + table.title + " of version " + in_quotes(found) +
                ", and this heddle has version " + table.version);
  }
  lines.erase(lines.begin());
  return lines;
}

// The note comes last, so a line that was cut short within its value is not taken for another value.
std::optional<GpuTable::Entry> parse_entry(const std::string& line) {
  std::istringstream in(line);
  GpuTable::Entry entry;
  for (std::string* field : {&entry.gpu, &entry.key, &entry.value, &entry.note}) {
    if (!std::getline(in, *field, '\t')) return std::nullopt;
    *field = trimmed(*field);
  }
  return entry;
}

// The file itself is replaced at each change, so writers take turns on its folder. Not every file system can do that.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder) : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    while (descriptor_ >= 0 && flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (descriptor_ >= 0) close(descriptor_);
  }

 private:
  int descriptor_;
};

}  // namespace

fs::path GpuTable::path() const {
  const std::string named = runtime::environment(variable);
  if (!named.empty()) return named == "off" ? "" : named;
  const fs::path folder = runtime::cache_folder();
  return folder.empty() ? folder : folder / (std::string(kind) + "-v" + version + ".tsv");
}

GpuTable::Contents GpuTable::read(const fs::path& file) const {
  const std::string magic = magic_of(*this);
  Contents contents;
  for (const std::string& line : lines_of(*this, file)) {
    if (line.starts_with('#') || line.starts_with(magic)) continue;
    if (const auto entry = parse_entry(line)) {
      contents.entries.push_back(*entry);
    } else {
      ++contents.damaged_lines;
    }
  }
  return contents;
}

GpuTable::Contents GpuTable::read_for_calls() const try {
  const fs::path file = path();
  std::error_code error;
  if (!file.empty() && !runtime::environment(variable).empty() && !fs::exists(file, error))
    throw Error(std::string(variable) + " names " + file.string() + ", which does not exist");
  Contents contents = read(file);
  if (const int damaged = contents.damaged_lines; damaged > 0)
    runtime::print_line(file.string() + " has " + counted(damaged, "damaged line") + ", which calls ignore");
  return contents;
} catch (const Error& error) {
  runtime::print_line(std::string(error.what()) + "; " + fallback);
  return {};
}

void GpuTable::save(const fs::path& file, const Entry& entry) const {
  std::error_code reported_below;
  const FolderLock lock(fs::weakly_canonical(fs::absolute(file), reported_below).parent_path());
  std::string bytes = magic_of(*this) + version + "\n";
  for (const std::string& line : lines_of(*this, file)) {
    const std::optional<Entry> old = parse_entry(line);
    if (!old || old->gpu != entry.gpu || old->key != entry.key) bytes += line + "\n";
  }
  bytes += entry.gpu + "\t" + entry.key + "\t" + entry.value + "\t" + (entry.note.empty() ? "-" : entry.note) + "\n";
  if (bytes.size() > largest_bytes) throw Error(file.string() + " would pass the limit of 16 MiB");
  runtime::write_file(file, {bytes});
}

}  // namespace heddle::ops
