#include "emulator/ptx/source_map.hpp"

#include <algorithm>

namespace heddle::emulator::detail {
namespace {

bool contains_any(std::string_view path, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [path](auto part) { return path.find(part) != std::string_view::npos; });
}

// NVRTC names a header as it was included, so a library's folder may open the path.
bool in_folder(const std::string& path, std::initializer_list<std::string_view> folders) {
  return std::ranges::any_of(folders, [&path](auto folder) {
    return path.starts_with(folder) || contains_any(path, {text("include/{}", folder), text("cccl/{}", folder)});
  });
}

bool is_toolkit(const std::string& path) {
  const std::string_view file = std::string_view(path).substr(path.rfind('/') + 1);
  const bool toolkit_name = file.starts_with("sm_") || file.starts_with("cuda_") || file.starts_with("device_");
  return contains_any(path, {"/usr/include/", "/usr/local/cuda", "/opt/cuda", "-linux/include/", "-packages/nvidia/",
                             "/include/cccl/", "__nv_nvrtc_builtin", "/cooperative_groups"}) ||
         in_folder(path, {"crt/", "cuda/std/", "cuda/__", "c++/"}) ||
         (toolkit_name && (path == file || path.ends_with(text("include/{}", file))));
}

int distance_from_user(const std::string& path) {
  if (path.ends_with(".cu")) return 0;
  if (in_folder(path, {"heddle/kernel/"})) return 0;
  if (in_folder(path, {"heddle/ptx/", "cute/", "cutlass/arch/"})) return 2;
  if (in_folder(path, {"heddle/", "cutlass/", "cub/", "thrust/"})) return 1;
  return is_toolkit(path) ? 2 : 0;
}

}  // namespace

std::string describe(const Site& site) {
  std::string where = text("{}:{}", site.where.file, site.where.line);
  if (!site.caller) return where;
  if (site.caller->file == site.where.file) return text("{} (from line {})", where, site.caller->line);
  return text("{} (from {}:{})", where, site.caller->file, site.caller->line);
}

void SourceMap::add_file(U64 index, std::string_view path) {
  File& file = files_[index];
  file.path.clear();
  for (std::size_t i = 0; i < path.size(); ++i) {
    const auto octal = [path](std::size_t at) { return at < path.size() && path[at] >= '0' && path[at] <= '7'; };
    if (path[i] == '\\' && octal(i + 1) && octal(i + 2) && octal(i + 3)) {
      file.path += static_cast<char>((path[i + 1] - '0') * 64 + (path[i + 2] - '0') * 8 + (path[i + 3] - '0'));
      i += 3;
    } else {
      file.path += path[i] == '\\' && i + 1 < path.size() ? path[++i] : path[i];
    }
  }
  file.distance = distance_from_user(file.path);
  file.reads_padding = file.distance > 0 && in_folder(file.path, {"cub/", "cutlass/gemm/", "cutlass/epilogue/"});
}

U32 SourceMap::add_position(const Point& point, const std::optional<Point>& inlined_at) {
  U32 caller = nowhere;
  if (inlined_at) {
    const auto found = latest_.find(*inlined_at);
    caller = found != latest_.end() ? found->second : add_position(*inlined_at, std::nullopt);
  }
  positions_.push_back({point, caller});
  return latest_[point] = static_cast<U32>(positions_.size() - 1);
}

std::optional<Site> SourceMap::site_of(U32 position) const {
  std::optional<Site> site;
  int nearest = 0;
  bool reads_padding = false;
  for (; position != nowhere; position = positions_[position].caller) {
    const Point& point = positions_[position].point;
    const auto found = files_.find(point.file);
    if (found == files_.end() || point.line == 0) continue;
    const File& file = found->second;
    const int line = static_cast<int>(point.line);
    if (!site || file.distance < nearest) {
      nearest = file.distance;
      reads_padding |= file.reads_padding;
      site = Site{.where = {file.path, line}, .caller = {}, .in_library = nearest > 0, .reads_padding = reads_padding};
    } else if (file.distance == 0 && site->where != Location{file.path, line}) {
      site->caller = Location{file.path, line};
    }
  }
  return site;
}

}  // namespace heddle::emulator::detail
