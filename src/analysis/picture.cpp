#include "analysis/picture.hpp"

#include <algorithm>
#include <utility>

#include "analysis/cute/tiled.hpp"
#include "analysis/solve.hpp"
#include "heddle/atom/tiled_copy.hpp"
#include "runtime/text.hpp"

namespace heddle::analysis {
namespace {

using draw::Picture;

bool has_ownership(const DrawRequest& request) { return request.tv || request.thread_layout || request.value_layout; }

/// Refuses every other parameter, because one that would have no effect is most likely a mistake.
void allow_only(const DrawRequest& request, const std::vector<Name>& allowed, const Message& picture) {
  const TileRequest& tile = request.tile;
  const std::pair<Name, bool> given[] = {
      {parameter::layout, request.layout.has_value()},
      {parameter::tv, request.tv.has_value()},
      {parameter::thread_layout, request.thread_layout.has_value()},
      {parameter::value_layout, request.value_layout.has_value()},
      {parameter::copy, request.copy.has_value() || !tile.copies.empty()},
      {parameter::colour, request.colour != draw::Colouring::automatic},
      {parameter::warp, request.warp.has_value()},
      {parameter::step, request.step.has_value()},
      {parameter::element_type, tile.element_bits.has_value()},
      {parameter::mma, tile.mma.has_value()},
      {parameter::atoms, tile.atoms.has_value()},
      {parameter::permutation, tile.permutation.has_value()},
      {parameter::operand, tile.operand.has_value()},
      {parameter::tile, tile.tile.has_value()},
      {parameter::instruction, tile.instruction.has_value()},
      {parameter::global_order, tile.global_order.has_value()},
      {parameter::tma, tile.tma},
      {parameter::threads, tile.threads.has_value()},
      {parameter::accesses, !tile.accesses.empty()},
      {parameter::stores, !tile.stores.empty()},
      {parameter::loads, !tile.loads.empty()},
  };
  for (const auto& [name, present] : given) {
    if (present && std::ranges::find(allowed, name) == allowed.end()) {
      throw InputError((name == parameter::layout ? Message("a layout") : name) + " does not go with a picture of " +
                       picture);
    }
  }
}

/// From `tv`, or from the thread and value layouts of a tiled copy, which repeat over a larger tile.
Ownership ownership_in(const DrawRequest& request) {
  if (request.tv.has_value() == request.thread_layout.has_value() || (request.tv && request.value_layout)) {
    throw InputError("give " + parameter::tv + ", or " + parameter::thread_layout + " with or without " +
                     parameter::value_layout);
  }
  const std::optional<Extents>& tile = request.tile.tile;
  if (request.tv && !tile) throw InputError(parameter::tv + " needs " + parameter::tile);
  Ownership owners;
  if (request.thread_layout)
    owners = tiled_copy(*request.thread_layout, request.value_layout.value_or(col_major(1, 1)));
  if (tile) {
    require_rows_and_columns(*tile);
    owners = request.tv ? make_ownership((*tile)[0], (*tile)[1], *request.tv) : repeat(owners, (*tile)[0], (*tile)[1]);
  }
  if (!owners.ok()) throw Error(text(owners.tv.refusal));
  return owners;
}

Picture draw_copy(const DrawRequest& request) {
  using namespace parameter;
  const CopyAtom& atom = *request.copy;
  const std::optional<int>& width = request.tile.element_bits;
  if (has_ownership(request)) {
    allow_only(request, {copy, tv, thread_layout, value_layout, tile, element_type, colour}, "a copy");
    if (!width) throw InputError("a tiled copy needs " + element_type);
    return draw::copy_picture(atom, ownership_in(request), *width, request.colour);
  }
  if (request.tile.mma) {
    allow_only(request, {copy, mma, atoms, permutation, operand, tile, element_type, colour}, "a copy");
    const Partition held = partition(request.tile);
    return draw::copy_picture(atom, held.owners, width.value_or(bits(held.mma.atom.type(held.operand))),
                              request.colour);
  }
  allow_only(request, {copy, element_type}, "one instruction");
  return draw::copy_picture(atom, width.value_or(std::min(16, 8 * atom.bytes)));
}

Picture draw_tiled_copy(const DrawRequest& request) {
  allow_only(request, {parameter::copy, parameter::tile, parameter::colour}, "a tiled copy without a layout");
  const CuteCopy& copy = request.tile.copies[0];
  const TileProblem problem = make_tile_problem(request.tile);
  return draw::copy_picture(problem.uses[0].atom, ownership_of(copy, problem.rows, problem.cols), problem.element_bits,
                            request.colour);
}

/// `with_addresses` also solves a shared layout for each operand, which only a page can show.
Picture draw_whole_mma(const DrawRequest& request, bool with_addresses) {
  allow_only(request, {parameter::mma, parameter::atoms, parameter::permutation, parameter::tile, parameter::colour},
             "a whole MMA; add " + parameter::operand);
  TileRequest one_operand = request.tile;
  one_operand.operand = Operand::c;
  one_operand.tile.reset();
  const Partition c = partition(one_operand);
  draw::MmaTile whole{.a_in_shared = c.place_of_a == NamedAtom::PlaceOfA::shared};
  if (const std::optional<Extents>& tile = request.tile.tile) {
    if (tile->size() != 3 || std::ranges::min(*tile) < 1) {
      throw InputError(parameter::tile + " of a whole MMA is MxNxK, as in 64x64x32; for the tile of one operand, add " +
                       parameter::operand);
    }
    std::ranges::copy(*tile, whole.extents.begin());
  }
  Picture picture = draw::mma_picture(c.mma, whole, request.colour);
  for (const Operand operand : {Operand::a, Operand::b, Operand::c}) {
    // A pair's operands lie in two blocks, so no one layout has their addresses.
    if (!with_addresses || c.mma.atom.blocks() == 2 || (operand == Operand::c && c.owners.partial())) continue;
    draw::Tile& drawn = picture.tiles[static_cast<int>(operand)];
    one_operand.operand = operand;
    one_operand.tile = {drawn.rows, drawn.cols};
    const SolveReport solved = search_layouts(make_tile_problem(one_operand));
    if (solved.best) draw::place_in_memory(drawn, solved.best->layout);
  }
  return picture;
}

/// The tile's problem, in which `copy` is the instruction of the MMA's operand, or else one more use.
TileProblem problem_with_copy(DrawRequest request, const std::optional<Layout>& given) {
  TileRequest& tile = request.tile;
  if (!request.copy) {
    TileProblem problem = make_tile_problem(tile, given);
    // No picture can show a copy that has no pattern on this tile.
    const std::vector<FaultyCopy>& faulty = problem.faulty_copies;
    if (!faulty.empty()) throw Error(faulty[0].label + ": " + faulty[0].fault);
    return problem;
  }
  const CopyAtom& atom = *request.copy;
  if (tile.mma && !has_ownership(request)) {
    if (tile.instruction) throw InputError("give " + parameter::copy + " or " + parameter::instruction + ", not both");
    tile.instruction = atom;
    return make_tile_problem(tile);
  }
  const Layout tv = ownership_in(request).tv;
  if (!atom.is_matrix()) {
    tile.accesses.push_back({atom, tv});
    return make_tile_problem(tile);
  }
  // The ownership of an ldmatrix or stmatrix is that of its registers, not of the rows that the lanes address.
  const bool store = atom.kind == CopyAtom::Kind::store_matrix;
  (store ? tile.stores : tile.loads).push_back(tv);
  TileProblem problem = make_tile_problem(tile);
  const std::size_t added = tile.accesses.size() + tile.stores.size() + (store ? 0 : tile.loads.size()) - 1;
  problem.uses[added].demand = demand_for(atom);
  return problem;
}

XorLayout solved_layout(const TileProblem& problem) {
  const SolveReport solved = search_layouts(problem);
  if (!solved.best) throw InputError("no layout is legal for all uses; " + entry_point::solve + " says why");
  return solved.best->layout;
}

Picture draw_shared_tile(DrawRequest request) {
  const std::optional<Layout> given =
      request.layout ? std::optional(first_stage(request.tile, to_layout(*request.layout))) : std::nullopt;
  if (given && !request.tile.tile) request.tile.tile = tile_of(*given);
  const TileProblem problem = problem_with_copy(request, given);
  for (const Use& use : problem.uses) draw::require_drawable(problem.rows, problem.cols, size(use.owners.tv));
  if (given) require_tile_layout(problem, *given);
  return draw::shared_tile_picture(given ? XorLayout{*given} : solved_layout(problem), problem.element_bits,
                                   problem.uses, {problem.labels, request.colour, request.warp, request.step});
}

Picture draw_subject(const DrawRequest& request, bool with_addresses) {
  const TileRequest& tile = request.tile;
  const bool has_uses = !tile.accesses.empty() || !tile.loads.empty() || !tile.stores.empty();
  if (request.banks.op || request.banks.addresses || request.banks.stride) {
    allow_only(request, {}, "one instruction's banks");
    const WarpAddresses addresses = warp_addresses(request.banks);
    return draw::bank_picture(*request.banks.op, addresses);
  }
  if (tile.copies.size() == 1 && !request.layout && !request.copy && !tile.mma && !tile.global_order && !has_uses) {
    return draw_tiled_copy(request);
  }
  if (request.copy && !request.layout) return draw_copy(request);
  if (has_ownership(request) && !request.copy) {
    allow_only(request,
               {parameter::tv, parameter::thread_layout, parameter::value_layout, parameter::tile,
                parameter::element_type, parameter::colour},
               "an ownership without " + parameter::copy);
    return draw::ownership_picture(ownership_in(request), tile.element_bits.value_or(32), request.colour);
  }
  if (tile.mma && !tile.operand) return draw_whole_mma(request, with_addresses);
  if (request.copy || !tile.copies.empty() || tile.mma || tile.global_order || has_uses)
    return draw_shared_tile(request);

  if (!request.layout) throw Error("say what to draw: a layout, an atom, or a tile and its uses");
  allow_only(request, {parameter::layout, parameter::element_type}, "a layout alone");
  if (const auto* swizzle = std::get_if<Swizzle>(&*request.layout))
    return draw::swizzle_picture(*swizzle, tile.element_bits);
  return draw::layout_picture(to_layout(*request.layout), tile.element_bits);
}

std::string written(const Picture& picture, PictureFormat format, const draw::Terminal& terminal) {
  switch (format) {
    case PictureFormat::svg: return draw::to_svg(picture);
    case PictureFormat::html: return draw::to_html(picture);
    case PictureFormat::tex: return draw::to_latex(picture);
    case PictureFormat::text: break;
  }
  return draw::to_text(picture, terminal);
}

}  // namespace

std::optional<PictureFormat> format_of(const std::filesystem::path& path) {
  const std::string ending = lower_case(path.extension().string());
  if (ending == ".txt") return PictureFormat::text;
  if (ending == ".svg") return PictureFormat::svg;
  if (ending == ".html" || ending == ".htm") return PictureFormat::html;
  if (ending == ".tex") return PictureFormat::tex;
  return std::nullopt;
}

Drawing draw_picture(const DrawRequest& request, PictureFormat format, const draw::Terminal& terminal) {
  if (request.title && request.title->size() > max_title_bytes) {
    throw InputError(parameter::title + str(" has at most ", i64{max_title_bytes}, " bytes"));
  }
  Picture picture = draw_subject(request, format == PictureFormat::html);
  // The title that the picture would have had becomes its first note.
  if (request.title) picture.notes.insert(picture.notes.begin(), std::exchange(picture.title, *request.title));
  if (!request.only.empty()) draw::keep_only(picture, request.only);
  return {written(picture, format, terminal), picture.legal};
}

}  // namespace heddle::analysis
