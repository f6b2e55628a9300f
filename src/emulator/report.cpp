// A report as text for people.
#include <algorithm>

#include "emulator/support.hpp"

namespace heddle::emulator {
namespace {

using detail::text;

constexpr std::size_t profile_lines = 10;

std::string counted(std::uint64_t count, std::string_view one, std::string_view many) {
  return text("{} {}", count == 0 ? "no" : std::to_string(count), count == 1 ? one : many);
}

// The totals, and the lines that waste the most.
template <class Line>
std::string profile_text(std::vector<Line> lines, std::uint64_t Line::* actual, std::string_view what) {
  if (lines.empty()) return {};
  std::uint64_t total = 0, ideal = 0;
  for (const Line& line : lines) {
    total += line.*actual;
    ideal += line.ideal;
  }
  std::string out = text("{}: {} (ideal {})\n", what, total, ideal);
  std::erase_if(lines, [actual](const Line& line) { return line.*actual <= line.ideal; });
  std::ranges::stable_sort(lines, std::greater{}, [actual](const Line& line) { return line.*actual - line.ideal; });
  lines.resize(std::min(lines.size(), profile_lines));
  for (const Line& line : lines) {
    out += text("  {}:{}: {} against {}, {:.1f} times the ideal\n", line.where.file, line.where.line, line.*actual,
                line.ideal, static_cast<double>(line.*actual) / static_cast<double>(line.ideal));
  }
  return out;
}

std::string fault_text(const Fault& fault, std::string_view prefix) {
  return text("{}:{}: {}{}: {}{}", fault.where.file, fault.where.line, prefix, name_of(fault.kind), fault.message,
              fault.count > 1 ? text(" [{} times]", fault.count) : "");
}

}  // namespace

std::string_view name_of(FaultKind kind) {
  constexpr std::array names{"race", "out-of-bounds", "misaligned", "uninitialized", "deadlock", "illegal"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string to_text(const Fault& fault) { return fault_text(fault, ""); }

std::string to_text(const Report& report) {
  std::string out;
  for (const Fault& fault : report.faults) out += fault_text(fault, "") + "\n";
  for (const Fault& warning : report.warnings) out += fault_text(warning, "warning: ") + "\n";
  out += profile_text(report.shared, &SharedLine::wavefronts, "shared-memory wavefronts");
  out += profile_text(report.global, &GlobalLine::sectors, "global-memory sectors");
  return out + text("{} and {} in {} ({} warp instructions)\n", counted(report.faults.size(), "fault", "faults"),
                    counted(report.warnings.size(), "warning", "warnings"),
                    counted(report.launches, "launch", "launches"), report.instructions);
}

}  // namespace heddle::emulator
