#include "analysis/tile_problem.hpp"

#include <algorithm>

#include "analysis/cute/tiled.hpp"
#include "analysis/message.hpp"
#include "heddle/solve/explain_fragments.hpp"
#include "heddle/solve/inspection.hpp"
#include "runtime/text.hpp"

namespace heddle::analysis {
namespace {

/// Several threads may hold one element, and a padded layout has gaps, so these may exceed the elements.
constexpr i64 max_values = 16 * max_tile_elements;
constexpr i64 max_offset = 16 * max_tile_elements;

constexpr int default_copy_threads = 128;

Order order_of(GlobalOrder order, const std::optional<Partition>& operand) {
  if (order == GlobalOrder::row) return Order::row;
  if (order == GlobalOrder::col) return Order::col;
  const int axis = order == GlobalOrder::m ? 0 : order == GlobalOrder::n ? 1 : 2;
  const std::string letter(1, "mnk"[axis]);
  if (!operand) {
    throw InputError(Mention{parameter::global_order, letter} + " names an axis of an MMA; without " + parameter::mma +
                     ", say row or col");
  }
  if (axis == detail::row_axis(operand->operand)) return Order::col;
  if (axis == detail::col_axis(operand->operand)) return Order::row;
  throw InputError(parameter::global_order + ": operand " + str(operand->operand) + " has no axis " + letter);
}

void add_use(TileProblem& problem, const Use& use, const std::string& label) {
  if (const Refusal why = detail::check_use(use, problem.rows, problem.cols, problem.element_bits)) {
    throw Error(label + ": " + str(why));
  }
  if (size(use.owners.tv) > max_values) {
    throw Error(label + str(": all threads together have at most ", max_values, " values"));
  }
  problem.uses.push_back(use);
  problem.labels.push_back(label);
}

void require_direction(const CopyAtom& atom, bool store) {
  const bool stores = atom.kind == CopyAtom::Kind::store || atom.kind == CopyAtom::Kind::store_matrix;
  if (atom.kind == CopyAtom::Kind::async || stores != store) {
    throw InputError(parameter::instruction + str(": ", atom, " does not ", store ? "store" : "load", " registers"));
  }
}

void add_operand(TileProblem& problem, const Partition& operand, const TileRequest& request) {
  using PlaceOfA = NamedAtom::PlaceOfA;
  const bool store = operand.operand == Operand::c;
  // A wgmma reads A from registers if its name says so, or if the name does not say and a load is demanded.
  const bool in_registers =
      operand.operand == Operand::a &&
      (operand.place_of_a == PlaceOfA::registers || (request.instruction && operand.place_of_a == PlaceOfA::unsaid));
  const std::string label = str("operand ", operand.operand);
  problem.operand_use = static_cast<int>(problem.uses.size());
  if (store && operand.mma.atom.blocks() == 2)
    throw Error("each block of a pair stores its own 128 rows of C, so ask about the atom with m128");
  if (operand.mma.atom.reads_in_place() && !store && !in_registers) {
    if (request.instruction) {
      throw InputError(parameter::instruction + str(": ", detail::reader_name(operand.mma.atom), " reads ") + label +
                       " in place, with no instruction");
    }
    return add_use(problem, read_by_wgmma(operand.mma, operand.operand), label);
  }
  if (request.instruction) require_direction(*request.instruction, store);
  const CopyDemand demand = request.instruction ? demand_for(*request.instruction) : CopyDemand{};
  add_use(problem, store ? stored_from(operand.owners, request.arch, demand) : loaded_as(operand.owners, demand),
          label);
}

/// The widest vector, up to the atom's own, that takes a thread's values in order on one of the layouts.
CopyAtom widest_in_order(CopyAtom atom, const Ownership& owners, int element_bits, const std::vector<Layout>& layouts) {
  for (; 8 * atom.bytes > element_bits && atom.bytes > 1; atom.bytes /= 2) {
    const detail::Access access{atom, owners.tv, 8 * atom.bytes / element_bits};
    const auto fits = [&](const Layout& layout) {
      return detail::find_broken_run(access, {layout}, element_bits).length == 0;
    };
    if (owners.values() % access.run == 0 && std::ranges::any_of(layouts, fits)) break;
  }
  atom.bytes = std::max(atom.bytes, element_bits / 8);
  return atom;
}

void add_copy(TileProblem& problem, const CuteCopy& copy, const std::string& label,
              const std::optional<Layout>& judged) {
  if (copy.atom.element->bits != problem.element_bits) {
    throw Error(label + str(" moves elements of ", copy.atom.element->bits, " bits, but the tile's have ",
                            problem.element_bits));
  }
  CopyAtom atom = copy.atom.instruction;
  const bool of_results = copy.mma && copy.operand == Operand::c;
  if (of_results && atom.kind == CopyAtom::Kind::load) atom.kind = CopyAtom::Kind::store;

  std::string fault = fault_of(copy);
  const Ownership owners = ownership_of(copy, problem.rows, problem.cols);
  if (fault.empty() && !owners.ok()) fault = str(owners.tv, '.');
  if (fault.empty() && owners.partial() && atom.kind != CopyAtom::Kind::load_matrix) {
    fault = str("the stores race, since ", detail::explain_partial(owners), '.');
  }
  const Layout addressed = fault.empty() ? addressed_values(copy.atom, owners.tv) : Layout();
  if (!addressed.ok()) fault = str("the copy's pattern cuts across the matrices of ", atom, '.');
  if (!fault.empty()) {
    if (!judged) throw Error(label + ": " + fault);
    return problem.faulty_copies.push_back({label, atom, fault});
  }
  if (copy.atom.vectorises && size(owners.tv) <= max_values) {
    atom = widest_in_order(
        atom, owners, problem.element_bits,
        judged ? std::vector{*judged}
               : std::vector{row_major(problem.rows, problem.cols), col_major(problem.rows, problem.cols)});
  }
  add_use(problem, accessed_by(atom, addressed), label);
}

void require_complete(const TileRequest& request) {
  if (!request.mma && (request.atoms || request.permutation || request.operand || request.instruction)) {
    throw InputError(parameter::atoms + ", " + parameter::permutation + ", " + parameter::operand + " and " +
                     parameter::instruction + " go with " + parameter::mma);
  }
  if (!request.mma && request.copies.empty() && (!request.element_bits || !request.tile)) {
    throw InputError(parameter::element_type + " and " + parameter::tile + " are needed, unless " + parameter::mma +
                     " gives them");
  }
  if (!request.global_order && (request.tma || request.threads)) {
    throw InputError(parameter::tma + " and " + parameter::threads + " go with " + parameter::global_order);
  }
}

/// The tile's extents and element width, with no uses yet.
TileProblem unused_tile(const TileRequest& request) {
  TileProblem problem;
  if (request.mma) {
    const Partition& operand = problem.operand.emplace(partition(request));
    problem.rows = operand.owners.rows;
    problem.cols = operand.owners.cols;
    problem.element_bits = bits(operand.mma.atom.type(operand.operand));
  } else {
    const Extents tile = request.tile ? *request.tile : tile_of(request.copies[0]);
    require_rows_and_columns(tile);
    problem.rows = tile[0];
    problem.cols = tile[1];
    require_tile_size(problem.rows, problem.cols);
  }
  if (!request.copies.empty()) problem.element_bits = request.copies[0].atom.element->bits;
  problem.has_global_copy =
      request.global_order ||
      std::ranges::any_of(request.accesses,
                          [](const ExactAccess& access) { return access.op.kind == CopyAtom::Kind::async; }) ||
      std::ranges::any_of(request.copies,
                          [](const CuteCopy& copy) { return !copy.mma && !copy.atom.instruction.is_matrix(); });
  problem.cute_mma = request.cute_mma;
  problem.form = request.form;
  problem.element_bits = request.element_bits.value_or(problem.element_bits);
  return problem;
}

}  // namespace

CopyDemand demand_for(const CopyAtom& atom) {
  using Method = CopyDemand::Method;
  if (!atom.is_matrix()) return {Method::vector, atom.bytes};
  return {atom.transposed ? Method::transposed_matrix : Method::matrix, atom.bytes};
}

TileProblem make_tile_problem(const TileRequest& request, const std::optional<Layout>& judged) {
  require_complete(request);
  TileProblem problem = unused_tile(request);
  if (judged) require_tile_layout(problem, *judged);
  const auto owned = [&](const Layout& tv) { return make_ownership(problem.rows, problem.cols, tv); };
  const auto numbered = [&](const char* word) { return str(word, ' ', static_cast<int>(problem.uses.size()) + 1); };
  for (const auto& [op, tv] : request.accesses) add_use(problem, accessed_by(op, tv), numbered("access"));
  for (const Layout& tv : request.stores) add_use(problem, stored_from(owned(tv), request.arch), numbered("store"));
  for (const Layout& tv : request.loads) add_use(problem, loaded_as(owned(tv)), numbered("load"));
  for (const CuteCopy& copy : request.copies) {
    add_copy(problem, copy, copy.declared ? copy.declared->name.substr(0, 64) : numbered("copy"), judged);
  }
  if (request.global_order) {
    const Order order = problem.global_order.emplace(order_of(*request.global_order, problem.operand));
    const int threads =
        request.threads.value_or(problem.operand ? problem.operand->mma.threads() : default_copy_threads);
    problem.global_use = static_cast<int>(problem.uses.size());
    add_use(problem, request.tma ? moved_by_tma(order) : copied_with(order, threads), "global copy");
  }
  if (problem.operand) add_operand(problem, *problem.operand, request);
  if (problem.uses.empty()) {
    if (!problem.faulty_copies.empty()) return problem;
    throw InputError("say what is done with the tile: " + parameter::accesses + ", " + parameter::loads + ", " +
                     parameter::stores + ", " + parameter::copy + ", " + parameter::global_order + " or " +
                     parameter::mma);
  }
  if (const Refusal why = check(problem.tile())) throw Error(text(why));
  return problem;
}

Extents tile_of(const Layout& layout) {
  if (rank(layout) != 2) {
    throw InputError(parameter::layout + str(" must have the two modes (rows, cols), not ", rank(layout)));
  }
  const i64 rows = size(mode(layout, 0));
  const i64 cols = size(mode(layout, 1));
  require_tile_size(rows, cols);
  return {static_cast<int>(rows), static_cast<int>(cols)};
}

Extents tile_of(const CuteCopy& copy) {
  const auto extent = [&](int axis) { return axis < rank(copy.tiler) ? cosize(mode(copy.tiler, axis).tree) : 1; };
  require_tile_size(extent(0), extent(1));
  return {static_cast<int>(extent(0)), static_cast<int>(extent(1))};
}

Layout first_stage(const TileRequest& request, const Layout& layout) {
  if (rank(layout) == 1 && !request.copies.empty()) return append(layout, Layout());
  return rank(layout) > 2 ? make_layout(mode(layout, 0), mode(layout, 1)) : layout;
}

XorLayout with_stages(XorLayout stage, const Layout& like) {
  if (rank(like) == 1) stage.layout = mode(stage.layout, 0);
  // Each stage starts where the swizzles' pattern does, so that all have the same banks.
  i64 period = stage.layout.swizzle.period();
  for (const Swizzle& swizzle : stage.swizzles) period = std::max(period, swizzle.period());
  i64 stride = ceil_div(cosize(stage.layout), period) * period;
  for (int i = 2; i < rank(like); ++i) {
    stage.layout = append(stage.layout, Layout(size(mode(like, i)), stride));
    stride *= size(mode(like, i));
  }
  return stage;
}

void require_tile_layout(const TileProblem& problem, const Layout& layout) {
  if (rank(layout) != 2 || size(mode(layout, 0)) != problem.rows || size(mode(layout, 1)) != problem.cols) {
    throw InputError(parameter::layout + str(" must have two modes, of ", problem.rows, " rows and ", problem.cols,
                                             " columns, and ", layout, " has not"));
  }
  i64 lowest = layout.origin;
  for (const Leaf& leaf : layout) lowest += std::min<i64>(leaf.stride, 0) * (leaf.extent - 1);
  if (lowest < 0 || cosize(unswizzled(layout)) > max_offset) {
    throw InputError(parameter::layout + str(" must keep its offsets from 0 to ", max_offset));
  }
  if (!is_injective(layout))
    throw InputError(parameter::layout + " gives two elements the same offset: " + str(layout));
}

}  // namespace heddle::analysis
