// An entry's GPU is such as "sm_100 NVIDIA B200", its key is the family and the kernels' version, and its value is
// "passed" or "failed". The GPU has no count of SMs, since a pass also holds for a context that has only some of them.
#include "ops/core/selftest_record.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>
#include <tuple>

#include "ops/core/gpu_table.hpp"
#include "runtime/headers.hpp"
#include "runtime/locks.hpp"
#include "runtime/text.hpp"

namespace heddle::ops {
namespace {

constexpr GpuTable record = {.kind = "selftest",
                             .version = "1",
                             .title = "record of the self-test",
                             .variable = "HEDDLE_SELFTEST",
                             .fallback = "calls take the kernels that need no self-test"};

/// Nothing if the entry is for other kernels, or names no GPU.
std::optional<SelftestPass> subject_of(const GpuTable::Entry& entry) {
  const std::string ending = " " + kernels_version();
  if (!entry.key.ends_with(ending) || !entry.gpu.starts_with("sm_")) return std::nullopt;
  int arch = 0;
  const auto [name, error] = std::from_chars(entry.gpu.data() + 3, entry.gpu.data() + entry.gpu.size(), arch);
  if (error != std::errc{}) return std::nullopt;
  return SelftestPass{arch, trimmed(name), trimmed(entry.key.substr(0, entry.key.size() - ending.size()))};
}

std::vector<SelftestPass> passes_in(const GpuTable::Contents& contents) {
  std::vector<SelftestPass> passes;
  std::set<std::tuple<int, std::string, std::string>> decided;
  for (auto entry = contents.entries.rbegin(); entry != contents.entries.rend(); ++entry) {
    const std::optional<SelftestPass> subject = subject_of(*entry);
    if (subject && decided.emplace(subject->arch, subject->gpu, subject->family).second && entry->value == "passed")
      passes.push_back(*subject);
  }
  return passes;
}

}  // namespace

std::string kernels_version() { return HEDDLE_VERSION "+" + runtime::digest_of_headers().substr(0, 16); }

std::filesystem::path selftest_record_path() { return record.path(); }

std::vector<SelftestPass> read_selftest_passes(const std::filesystem::path& path) {
  return passes_in(record.read(path));
}

void save_selftest_result(const std::filesystem::path& path, const SelftestPass& what, bool passed,
                          const std::string& note) {
  record.save(path, {trimmed("sm_" + std::to_string(what.arch) + " " + what.gpu), what.family + " " + kernels_version(),
                     passed ? "passed" : "failed", note});
}

const std::vector<SelftestPass>& selftest_passes_in_use() {
  static constinit runtime::Lazy<std::vector<SelftestPass>> in_use("reading the record of the self-test");
  return in_use.get([] { return passes_in(record.read_for_calls()); });
}

bool has_passed_selftest(const runtime::DeviceInfo& device, std::string_view family) {
  return !device.emulated && std::ranges::any_of(selftest_passes_in_use(), [&](const SelftestPass& pass) {
    return pass.arch == device.arch && pass.gpu == device.name && pass.family == family;
  });
}

}  // namespace heddle::ops
