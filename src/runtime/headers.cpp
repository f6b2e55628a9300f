// The embedded headers, and the folder that can stand in for them while a kernel is being written.
#include "runtime/headers.hpp"

#include <map>
#include <string>
#include <vector>

#include "heddle/layout/error.hpp"
#include "runtime/cache.hpp"
#include "runtime/environment.hpp"
#include "runtime/file.hpp"
#include "runtime/locks.hpp"

namespace heddle::runtime {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr EmbeddedFile built_in[] = {
#include "embedded_headers.inc"
};

struct HeaderFolder {
  std::map<std::string, std::string> texts;
  std::vector<EmbeddedFile> files;

  // With no folder, it has the headers that were built in.
  explicit HeaderFolder(const fs::path& folder) {
    if (folder.empty()) {
      files.assign(std::begin(built_in), std::end(built_in));
      return;
    }
    std::error_code error;
    if (!fs::is_directory(folder / "heddle", error)) {
      throw Error("HEDDLE_INCLUDE_DIR is " + folder.string() + ", which has no heddle folder", ErrorKind::environment);
    }
    for (const auto& entry : fs::recursive_directory_iterator(folder / "heddle", error)) {
      const fs::path& path = entry.path();
      if (path.extension() != ".hpp" && path.extension() != ".cuh") continue;
      texts[path.lexically_relative(folder).string()] = read_file(path, std::size_t{16} << 20);
    }
    for (const auto& [name, text] : texts) files.push_back({name.c_str(), text});
  }
};

}  // namespace

std::span<const EmbeddedFile> embedded_headers() { return built_in; }

std::span<const EmbeddedFile> kernel_headers() {
  static constinit Lazy<HeaderFolder> headers("reading heddle's headers");
  return headers.get([] { return HeaderFolder(environment("HEDDLE_INCLUDE_DIR")); }).files;
}

// Every process pays for this before its first hit in the cache, and std::hash is several times faster than Digest.
const std::string& digest_of_headers() {
  static constinit Lazy<std::string> digest("reading heddle's headers");
  return digest.get([] {
    Digest all;
    for (const EmbeddedFile& file : kernel_headers())
      all.add(file.name).add(std::to_string(std::hash<std::string_view>{}(file.text)));
    return all.hex();
  });
}

}  // namespace heddle::runtime
