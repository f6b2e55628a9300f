// A file of the checker's suppressions. Each is well formed and can be matched, and line ends do not change it.
#include "checker/suppressions.hpp"

#include "fuzz.hpp"

namespace heddle::fuzz {

bool suppressions(std::string_view bytes) {
  using checker::Suppression;
  std::vector<Suppression> all;
  if (!accepts([&] { all = checker::parse_suppressions(bytes, "file"); })) return false;
  for (const Suppression& each : all) {
    require(!each.file.empty() && each.first_line <= each.last_line, "a suppression has a place", each.file);
    const emulator::Fault finding = {.kind = each.kind.value_or(emulator::FaultKind::race),
                                     .where = {each.file, each.last_line}};
    require(each.kernel != "*" || each.covers(finding, false), "it covers its own place", each.file);
  }
  std::string saved_on_windows;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == '\n' && (i == 0 || bytes[i - 1] != '\r')) saved_on_windows += '\r';
    saved_on_windows += bytes[i];
  }
  const auto facts = [](const Suppression& each) {
    return std::tie(each.kind, each.file, each.first_line, each.last_line, each.kernel, each.reason, each.written_at);
  };
  require(std::ranges::equal(checker::parse_suppressions(saved_on_windows, "file"), all, {}, facts, facts),
          "line ends do not matter");
  return !all.empty();
}

}  // namespace heddle::fuzz
