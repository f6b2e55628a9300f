#include "analysis/layout_report.hpp"

#include "heddle/solve/inspection.hpp"
#include "runtime/text.hpp"

namespace heddle::analysis {
namespace {

/// The wgmma descriptor or the TMA box that serves the use, in words.
std::string describe_hardware_use(const Use& use, const Layout& layout, int element_bits) {
  if (use.kind == Use::Kind::wgmma) {
    const bool transposed = wgmma_operand(use.mma, use.operand, layout).transposed;
    const char* axis = !transposed ? "K" : use.operand == Operand::a ? "M" : "N";
    return str(axis, "-major, in lines of ", detail::swizzle_line_bytes(layout.swizzle, element_bits), " bytes");
  }
  const TmaBox box = tma_box(layout, element_bits).box;
  const i64 boxes = size(layout) / (i64{box.inner} * box.outer);
  return str(boxes, boxes == 1 ? " box of " : " boxes of ", box.rows(), 'x', box.cols(),
             box.swizzle_bytes == 0 ? text(", no swizzle") : text(", ", box.swizzle_bytes, "-byte swizzle"));
}

/// CuTe's wgmma atoms say which axis of each operand is contiguous, where heddle's follow the layout.
std::string major_fault(const TileProblem& problem, const Use& use, const Layout& layout) {
  if (use.kind != Use::Kind::wgmma || !problem.cute_mma) return "";
  const std::optional<bool> declared = problem.cute_mma->atom.transposed[static_cast<int>(use.operand)];
  if (!declared || *declared == wgmma_operand(use.mma, use.operand, layout).transposed) return "";
  return str("the atom is declared Major::", *declared ? "MN" : "K", " for this operand, but the layout is ",
             *declared ? "K" : "MN", "-major.");
}

std::string describe_conflict(const TileProblem& problem, const detail::Inspection& seen,
                              const std::vector<int>& lanes) {
  const detail::Access& access = seen.access;
  std::vector<std::string> elements;
  for (std::size_t i = 0; i < std::min<std::size_t>(lanes.size(), 3); ++i) {
    const i64 index = access.tv(32 * seen.warp + lanes[i], seen.step * access.run);
    elements.push_back(str('(', index % problem.rows, ',', index / problem.rows, ')'));
  }
  if (lanes.size() > 3) elements.emplace_back("so on");
  return str(seen.worst.words, "-way conflict: in instruction ", seen.step, " of warp ", seen.warp, ", lanes ") +
         listed(lanes) + str(" meet in bank ", seen.worst.bank, ", with elements ") + listed(elements) + ".";
}

std::string instruction_name(const TileProblem& problem, const Use& use, const detail::Access& access) {
  if (use.kind == Use::Kind::tma) return "tma";
  if (use.kind == Use::Kind::wgmma) return detail::reader_name(use.mma.atom);
  if (!access.tv.ok()) return str(detail::demanded_atom(detail::copy_request(use, problem.element_bits)));
  CopyAtom atom = access.atom;
  // A tile of C is copied out, which cp.async cannot do. A load of the same width costs the same.
  const bool copies_out = problem.operand && problem.operand->operand == Operand::c;
  if (use.kind == Use::Kind::copy && copies_out) atom.kind = CopyAtom::Kind::load;
  return str(atom);
}

UseReport report_on_use(const TileProblem& problem, std::size_t index, const XorLayout& layout) {
  const Use& use = problem.uses[index];
  const detail::Inspection seen = detail::inspect(use, layout, problem.element_bits);
  UseReport report = {.label = problem.labels[index],
                      .op = instruction_name(problem, use, seen.access),
                      .bytes_per_thread = seen.access.atom.bytes,
                      .legal = seen.legal(),
                      .instructions = seen.instructions,
                      .total = seen.total};
  if (seen.instructions > 0) report.tv = seen.access.tv;
  if (const auto collision = collision_in(seen.worst)) report.conflict = {seen.warp, seen.step, *collision};
  if (!seen.legal()) {
    report.message = seen.fault.c_str();
  } else if (const std::string fault = major_fault(problem, use, layout.layout); !fault.empty()) {
    report.legal = false;
    report.message = fault;
  } else if (use.by_hardware()) {
    report.message = describe_hardware_use(use, layout.layout, problem.element_bits);
  } else if (report.conflict) {
    report.message = describe_conflict(problem, seen, report.conflict->collision.lanes);
  }
  return report;
}

}  // namespace

LayoutReport report_on(const TileProblem& problem, const XorLayout& layout) {
  LayoutReport report;
  report.layout = layout;
  report.bytes = ceil_div(cosize(layout.layout) * problem.element_bits, 8);
  for (std::size_t i = 0; i < problem.uses.size(); ++i) {
    const UseReport& use = report.uses.emplace_back(report_on_use(problem, i, layout));
    report.legal = report.legal && use.legal;
    report.instructions += use.instructions;
    report.total = {report.total.wavefronts + use.total.wavefronts, report.total.ideal + use.total.ideal};
  }
  for (const auto& [label, op, fault] : problem.faulty_copies) {
    report.uses.push_back({.label = label, .op = str(op), .legal = false, .message = fault});
    report.legal = false;
  }
  return report;
}

}  // namespace heddle::analysis
