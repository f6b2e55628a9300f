#include "emulator/check/findings.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>

namespace heddle::emulator::detail {

// A read that merely came too early is a race, and saying "uninitialized" as well would mislead.
bool Findings::follows_from_race(const Found& found) const {
  return found.key.kind == FaultKind::uninitialized && std::ranges::any_of(found_, [&](const Found& race) {
           return race.key.kind == FaultKind::race && !race.key.warning &&
                  (race.key.other_site == found.key.site || race.key.site == found.key.site);
         });
}

void Findings::file_in(Ledger& ledger) const {
  for (const Found& found : found_) {
    if (follows_from_race(found)) continue;
    const FindingKey& key = found.key;
    const Site& site = entry_.sites[key.site];
    std::optional<Location> other;
    if (key.other_site != FindingKey::no_site) other = entry_.sites[key.other_site].where;
    std::vector<Fault>& list = key.warning ? ledger.report.warnings : ledger.report.faults;
    const auto [position, first] = ledger.positions.try_emplace(
        {key.warning, key.kind, entry_.info.name, site.where, site.caller, other}, list.size());
    if (first) list.push_back({key.kind, entry_.info.name, site.where, other, found.message, 0});
    list[position->second].count += found.count;
  }
  for (std::size_t site = 0; site < shared.size(); ++site) {
    if (shared[site].requests != 0) ledger.shared[entry_.sites[site].where].add(shared[site]);
    if (global[site].requests != 0) ledger.global[entry_.sites[site].where].add(global[site]);
  }
}

std::string demangled(std::string_view name) {
  std::string result(name);
  if (char* readable =
          name.starts_with("_Z") ? abi::__cxa_demangle(result.c_str(), nullptr, nullptr, nullptr) : nullptr) {
    result = readable;
    std::free(readable);
  }
  return result;
}

std::string plain_name(std::string_view mangled) {
  const std::string name = demangled(mangled);
  return name.substr(name.rfind(':') + 1);
}

}  // namespace heddle::emulator::detail
