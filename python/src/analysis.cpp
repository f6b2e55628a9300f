// Atoms, banks, the solver and pictures: keywords become the requests of analysis/, and its reports become dictionaries
// with the fields of the package's dataclasses.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "analysis/atoms.hpp"
#include "analysis/explain.hpp"
#include "analysis/read.hpp"
#include "bindings.hpp"
#include "runtime/file.hpp"
#include "runtime/text.hpp"

namespace heddle::python {
namespace {

using namespace nb::literals;
namespace entry_point = analysis::entry_point;
namespace parameter = analysis::parameter;

using analysis::BankRequest;
using analysis::DrawRequest;
using analysis::PictureFormat;
using analysis::Source;
using analysis::TileRequest;
using analysis::Value;

using Word = std::optional<std::string>;
/// What Python may give either as a value, or as the text that the command line takes.
template <class T>
using OrText = std::variant<std::string, T>;

/// Any other name is its own keyword.
constexpr std::pair<analysis::Name, const char*> irregular_names[] = {
    {parameter::element_type, "dtype"},          {parameter::layout, "the layout"},
    {parameter::run_time_values, "integers="},   {entry_point::evaluate, "heddle.evaluate()"},
    {entry_point::list_atoms, "heddle.atoms()"}, {entry_point::list_functions, "the command `heddle eval --help`"},
    {entry_point::solve, "heddle.solve()"},
};

/// A string is text to evaluate.
analysis::Expression expression(const Value& given, const Source& source) {
  if (const auto* words = std::get_if<std::string>(&given)) return {*words, source};
  return given;
}

template <class Compute>
auto without_gil(Compute compute) {
  const nb::gil_scoped_release unlocked;
  return compute();
}

void make_tile_request(TileRequest* self, const Source& source, const Word& mma, const std::optional<Value>& atoms,
                       const std::optional<Value>& permutation, const Word& operand,
                       const std::optional<OrText<analysis::Extents>>& tile, const Word& dtype, const Word& instruction,
                       const std::vector<OrText<std::pair<std::string, Value>>>& accesses,
                       const std::vector<Value>& stores, const std::vector<Value>& loads, const Word& global_order,
                       bool tma, std::optional<int> threads, const Word& arch, const std::vector<std::string>& copies) {
  TileRequest request;
  request.form = analysis::form_of(source);
  if (atoms) request.atoms = analysis::read_atom_grid(expression(*atoms, source));
  if (permutation) request.permutation = analysis::read_tiler(parameter::permutation, expression(*permutation, source));
  if (mma) analysis::read_mma(request, {*mma, source});
  if (operand) request.operand = analysis::operand_choice().read(*operand);
  if (tile) {
    const auto* const words = std::get_if<std::string>(&*tile);
    request.tile = words != nullptr ? analysis::read_tile({*words, source}) : std::get<1>(*tile);
  }
  if (dtype) request.element_bits = analysis::read_element_bits(*dtype, source);
  if (instruction) request.instruction = analysis::read_copy_atom(parameter::instruction, *instruction, source);
  for (const auto& access : accesses) {
    if (const auto* words = std::get_if<std::string>(&access)) {
      request.accesses.push_back(analysis::read_access(*words, source));
    } else {
      const auto& [op, tv] = std::get<1>(access);
      request.accesses.push_back({analysis::read_copy_atom(parameter::accesses, op, source),
                                  analysis::read_layout(parameter::accesses, expression(tv, source))});
    }
  }
  for (const Value& tv : stores)
    request.stores.push_back(analysis::read_ownership(parameter::stores, expression(tv, source), request));
  for (const Value& tv : loads)
    request.loads.push_back(analysis::read_ownership(parameter::loads, expression(tv, source), request));
  for (const std::string& copy : copies) request.copies.push_back(analysis::read_tiled_copy({copy, source}));
  if (global_order) request.global_order = analysis::global_order_choice().read(*global_order);
  request.tma = tma;
  request.threads = threads;
  if (arch) request.arch = analysis::arch_choice().read(*arch);
  new (self) TileRequest(std::move(request));
}

void make_bank_request(BankRequest* self, const Word& op, const std::optional<OrText<std::vector<i64>>>& addresses,
                       std::optional<int> stride) {
  BankRequest request = {.stride = stride};
  if (op) request.op = analysis::read_copy_atom(parameter::op, *op);
  if (addresses) {
    const auto* const words = std::get_if<std::string>(&*addresses);
    request.addresses = words != nullptr ? analysis::read_addresses(*words) : std::get<1>(*addresses);
  }
  new (self) BankRequest(std::move(request));
}

void make_draw_request(DrawRequest* self, const Source& source, const std::optional<Value>& subject,
                       const TileRequest& tile, const BankRequest& banks, const std::optional<Value>& tv,
                       const std::optional<Value>& thread_layout, const std::optional<Value>& value_layout,
                       const std::vector<std::string>& copies, const Word& colour, std::optional<int> warp,
                       std::optional<int> step, const Word& title, const std::vector<std::string>& only) {
  DrawRequest request = {.tile = tile, .banks = banks, .warp = warp, .step = step, .title = title};
  for (const std::string& copy : copies) analysis::read_drawn_copy(request, {copy, source});
  if (subject && std::holds_alternative<std::string>(*subject)) {
    analysis::read_subject(request, expression(*subject, source));
  } else {
    request.layout = subject;
  }
  if (tv) request.tv = analysis::read_ownership(parameter::tv, expression(*tv, source), tile);
  if (thread_layout)
    request.thread_layout = analysis::read_layout(parameter::thread_layout, expression(*thread_layout, source));
  if (value_layout)
    request.value_layout = analysis::read_layout(parameter::value_layout, expression(*value_layout, source));
  if (colour) request.colour = analysis::colour_choice().read(*colour);
  for (const std::string& view : only) request.only.push_back(analysis::view_choice().read(view));
  new (self) DrawRequest(std::move(request));
}

nb::dict atom(const std::string& name) {
  const NamedAtom found = analysis::atom_named(name);
  nb::dict fields;
  if (found.kind != NamedAtom::Kind::mma) {
    const analysis::CopyLayouts layouts = analysis::copy_layouts(found);
    fields["name"] = layouts.name;
    fields["threads"] = layouts.threads;
    fields["src_bits"] = layouts.source_bits;
    fields["dst_bits"] = layouts.destination_bits;
    return fields;
  }
  const analysis::MmaLayouts layouts = analysis::mma_layouts(found);
  fields["name"] = str(found.mma);
  fields["shape_mnk"] = nb::make_tuple(found.mma.m, found.mma.n, found.mma.k);
  fields["threads"] = found.mma.threads();
  fields["a"] = layouts.a.tv;
  fields["b"] = layouts.b_in_registers ? nb::cast(layouts.b.tv) : nb::none();
  fields["c"] = layouts.c.tv;
  fields["e"] = layouts.e ? nb::cast(layouts.e->tv) : nb::none();
  return fields;
}

nb::dict partition(const TileRequest& request) {
  const Ownership owners = without_gil([&] { return analysis::partition(request).owners; });
  nb::dict fields;
  fields["tile"] = nb::make_tuple(owners.rows, owners.cols);
  fields["threads"] = owners.threads();
  fields["tv"] = owners.tv;
  fields["terms"] = cosize(owners.terms);
  return fields;
}

nb::dict counts(const BankCount& total) {
  nb::dict fields;
  fields["wavefronts"] = total.wavefronts;
  fields["ideal"] = total.ideal;
  return fields;
}

nb::dict count_banks(const BankRequest& request) {
  const analysis::BankReport report = analysis::count_banks(request);
  nb::list phases;
  for (const auto& [first_lane, lanes, wavefronts, collision] : report.phases) {
    nb::dict phase;
    phase["first_lane"] = first_lane;
    phase["lanes"] = lanes;
    phase["wavefronts"] = wavefronts;
    if (collision) {
      phase["bank"] = collision->bank;
      phase["colliding_lanes"] = collision->lanes;
    }
    phases.append(phase);
  }
  nb::dict fields = counts(report.total);
  fields["phases"] = phases;
  return fields;
}

/// `WayOut.change` was released with the text of the command's JSON, and programs take the permutation out of it.
std::string released_change_spelling(const analysis::Mention& mention) {
  return "--" + std::string(mention.name.id) + " '" + mention.value + "'";
}

nb::object text_or_none(const std::string& words) { return words.empty() ? nb::none() : nb::cast(words); }

/// The fields that `Solution` and `Explanation` share.
nb::dict costs(const analysis::LayoutReport& report, const std::vector<analysis::WayOut>& ways) {
  nb::list accesses, ways_out;
  for (const analysis::UseReport& use : report.uses) {
    nb::dict access = counts(use.legal ? use.total : BankCount{});
    access["use"] = use.label;
    access["op"] = use.op;
    access["legal"] = use.legal;
    access["instructions"] = use.legal ? use.instructions : 0;
    access["message"] = use.message;
    accesses.append(access);
  }
  for (const analysis::WayOut& way : ways) {
    nb::dict way_out = counts(way.report.total);
    way_out["change"] = way.change.spelled(released_change_spelling);
    way_out["layout"] = str(way.report.layout);
    way_out["instructions"] = way.report.instructions;
    way_out["bytes"] = way.report.bytes;
    way_out["costs"] = nb::tuple(nb::cast(way.costs));
    way_out["source"] = text_or_none(way.source);
    ways_out.append(way_out);
  }
  nb::dict fields;
  fields["conflict_free"] = report.conflict_free();
  fields["bytes"] = report.bytes;
  fields["accesses"] = accesses;
  fields["ways_out"] = ways_out;
  return fields;
}

nb::dict solve(const TileRequest& request) {
  const auto problem = without_gil([&] { return analysis::make_tile_problem(request); });
  const auto report = without_gil([&] { return analysis::solve(problem); });
  const XorLayout& best = report.best->layout;
  nb::dict fields = costs(*report.best, report.ways_out);
  fields["layout"] = best.swizzles.empty() ? best.layout : report.one_swizzle;
  fields["best"] = str(best);
  fields["source"] = analysis::source_of({}, problem, XorLayout{report.one_swizzle}, {});
  fields["offsets"] = without_gil([&] { return analysis::offsets_of(best); });
  return fields;
}

nb::dict explain(const TileRequest& request, const Value& layout, const Source& source) {
  const auto given = analysis::read_named_layout(parameter::layout, expression(layout, source));
  const auto explanation = without_gil([&] { return analysis::explain_layout(request, given.first, given.second); });
  nb::dict fields = costs(explanation.given, explanation.ways_out);
  fields["layout"] = given.first;
  fields["fix_costs"] = nb::tuple(nb::cast(explanation.fix_costs));
  fields["fix_source"] = text_or_none(explanation.fix_source);
  fields["legal"] = explanation.given.legal;
  fields["fix"] = explanation.fix ? nb::cast(str(explanation.fix->layout)) : nb::none();
  return fields;
}

std::string draw(const DrawRequest& request, PictureFormat format) {
  return analysis::draw_picture(request, format).bytes;
}

void save_picture(const DrawRequest& request, const std::filesystem::path& path) {
  const std::optional<PictureFormat> format = analysis::format_of(path);
  if (!format) throw Error("'" + path.string() + "' does not end in .svg, .html, .tex or .txt");
  const std::string bytes = draw(request, *format);
  try {
    runtime::write_file(path, {bytes});
  } catch (const Error& error) {
    throw Error(error.what(), ErrorKind::bad_input);  // A path that cannot be written is a ValueError, as released.
  }
}

}  // namespace

std::string keyword_spelling(const analysis::Mention& mention) {
  std::string keyword = std::string(mention.name.id);
  for (const auto& [irregular, spelling] : irregular_names) {
    if (irregular == mention.name) keyword = spelling;
  }
  if (const std::size_t mark = mention.value.find('=');
      mention.name == parameter::define && mark != std::string::npos) {
    return "define={'" + mention.value.substr(0, mark) +
           "': " + (mention.value.ends_with("...") ? "..." : "'" + mention.value.substr(mark + 1) + "'") + "}";
  }
  return mention.value.empty() ? keyword : keyword + "='" + mention.value + "'";
}

void bind_analysis(nb::module_& module) {
  const nb::tuple empty;
  nb::class_<TileRequest>(module, "TileRequest")
      .def("__init__", make_tile_request, "source"_a, "mma"_a = nb::none(), "atoms"_a = nb::none(),
           "permutation"_a = nb::none(), "operand"_a = nb::none(), "tile"_a = nb::none(), "dtype"_a = nb::none(),
           "instruction"_a = nb::none(), "accesses"_a = empty, "stores"_a = empty, "loads"_a = empty,
           "global_order"_a = nb::none(), "tma"_a = false, "threads"_a = nb::none(), "arch"_a = nb::none(),
           "copy"_a = empty);
  nb::class_<BankRequest>(module, "BankRequest")
      .def("__init__", make_bank_request, "op"_a = nb::none(), "addresses"_a = nb::none(), "stride"_a = nb::none());
  nb::class_<DrawRequest>(module, "DrawRequest")
      .def("__init__", make_draw_request, "source"_a, "subject"_a.none(), "tile"_a, "banks"_a, "tv"_a = nb::none(),
           "thread_layout"_a = nb::none(), "value_layout"_a = nb::none(), "copy"_a = empty, "colour"_a = nb::none(),
           "warp"_a = nb::none(), "step"_a = nb::none(), "title"_a = nb::none(), "only"_a = empty);
  nb::enum_<PictureFormat>(module, "PictureFormat")
      .value("text", PictureFormat::text)
      .value("svg", PictureFormat::svg)
      .value("html", PictureFormat::html)
      .value("tex", PictureFormat::tex);

  const nb::call_guard<nb::gil_scoped_release> unlocked;
  module.def("all_atom_names", analysis::all_atom_names);
  module.def("atom", atom);
  module.def("partition", partition);
  module.def("count_banks", count_banks);
  module.def("solve", solve);
  module.def("explain", explain);
  module.def("draw", draw, unlocked);
  module.def("save_picture", save_picture, unlocked);
}

}  // namespace heddle::python
