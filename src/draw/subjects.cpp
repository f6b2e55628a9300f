// Pictures that need no solver: layouts, swizzles, ownerships, MMAs, copies and one instruction's banks.
#include <algorithm>

#include "draw/views.hpp"
#include "heddle/solve/banks.hpp"

namespace heddle::draw {
namespace {

void require(const Refusal& why) {
  if (why) throw Error(text(why));
}

void require_element_bits(int bits) {
  if (bits < 4 || bits > 128 || !detail::is_power_of_two(bits)) {
    throw Error(text("an element has 4, 8, 16, 32, 64 or 128 bits, not ", bits));
  }
}

Tile make_tile(i64 rows, i64 cols, int element_bits) {
  require_drawable(rows, cols);
  require_element_bits(element_bits);
  return {.rows = static_cast<int>(rows), .cols = static_cast<int>(cols), .element_bits = element_bits};
}

/// The size of a nested mode's first submode, which is the spacing of the heavier lines.
int inner_extent(const Layout& layout) { return rank(layout) > 1 ? static_cast<int>(size(mode(layout, 0))) : 0; }

/// Without a type there are no banks, so the colours follow what the swizzle changes, or else the offset's size.
void colour_by_offset(View& view, const Swizzle& swizzle) {
  const auto [lowest, highest] = std::ranges::minmax(view.cells, {}, &Cell::first);
  const i64 band = (highest.first - lowest.first) / 8 + 1;
  const int low_bit = swizzle.base + std::max(0, -swizzle.shift);
  const int bits = std::min(swizzle.bits, 4);
  for (Cell& cell : view.cells) {
    const i64 changed = cell.first >> low_bit & ((1 << bits) - 1);
    cell.colour = static_cast<int>(bits == 0 ? (cell.first - lowest.first) / band : changed << std::max(0, 3 - bits));
  }
  view.colour_key = bits > 0   ? "The hue follows the bits that the swizzle changes."
                    : band > 1 ? str("A hue is ", band, " consecutive offsets.")
                               : "";
}

/// Each cell stands for `run` elements that are adjacent in memory.
Picture offsets_picture(const Layout& layout, std::optional<int> element_bits, int run) {
  require(layout.refusal);
  const i64 rows = rank(layout) == 1 ? 1 : size(mode(layout, 0));
  Picture picture{.title = str(layout), .tiles = {make_tile(rows, size(layout) / rows, element_bits.value_or(32))}};
  Tile& tile = picture.tiles[0];
  tile.layout = picture.title;
  for (int index = 0; index < tile.rows * tile.cols; ++index) {
    const i64 offset = tile.offsets.emplace_back(layout(index));
    if (detail::magnitude(offset) >= max_offset) {
      throw Error(text("a picture's offsets are within 2^44 of 0, and ", offset, " is not"));
    }
  }
  View view = offset_view(picture, 0, run);
  if (!element_bits) colour_by_offset(view, layout.swizzle);
  view.rule_rows = rank(layout) == 1 ? 0 : inner_extent(mode(layout, 0));
  view.rule_cols = rank(layout) == 1   ? inner_extent(mode(layout, 0))
                   : rank(layout) == 2 ? inner_extent(mode(layout, 1))
                                       : static_cast<int>(size(mode(layout, 1)));
  if (rank(layout) > 2) picture.notes.emplace_back("The first mode runs down, and all the others across.");
  add_line(picture, {std::move(view)});
  if (element_bits && fits_memory_view(tile)) add_line(picture, {memory_view(picture, 0, longest_run(tile))});
  return picture;
}

std::string bit_range(int low, int count) {
  return count == 1 ? str("bit ", low) : str("bits ", low, count == 2 ? " and " : " to ", low + count - 1);
}

/// How many values a thread moves with one instruction.
int values_moved(const CopyAtom& atom, int element_bits) {
  require(check(atom));
  require_element_bits(element_bits);
  const int piece = !atom.is_matrix() ? 8 * atom.bytes : atom.transposed ? 16 : 32;
  if (element_bits > piece) throw Error(text(atom, " moves pieces of ", piece, " bits, not of ", element_bits));
  return 8 * atom.bytes / element_bits;
}

/// (lane, value) -> element of the matrices as they lie in memory.
Layout matrix_elements(const CopyAtom& atom, int element_bits) {
  return upcast(detail::matrix_register_bits(atom), element_bits);
}

/// Follows each element from its register back to the lane that addresses its row.
Assignment addressers_of(const Assignment& registers, const CopyAtom& atom, int element_bits) {
  const int moved = values_moved(atom, element_bits);
  Assignment out = registers;
  out.role = Assignment::Role::addresses;
  out.run = 8 * atom.addressed_bytes() / element_bits;
  if (!atom.is_matrix()) return out;
  const Layout in_memory = matrix_elements(atom, element_bits);
  out.elements.assign(registers.elements.size() / moved * out.run, -1);
  for (int value = 0; value < registers.values(); ++value) {
    for (int thread = 0; thread < out.threads; ++thread) {
      const int place = static_cast<int>(in_memory(thread % 32, value % moved));
      const int addresser = thread / 32 * 32 + place / out.run;
      out.elements[addresser + out.threads * (value / moved * out.run + place % out.run)] =
          registers.elements[thread + out.threads * value];
    }
  }
  return out;
}

}  // namespace

Picture layout_picture(const Layout& layout, std::optional<int> element_bits) {
  return offsets_picture(layout, element_bits, 1);
}

Picture swizzle_picture(const Swizzle& swizzle, std::optional<int> element_bits) {
  require(swizzle.fault());
  const i64 rows = i64{1} << swizzle.bits;
  const i64 cols = i64{1} << (swizzle.base + std::abs(swizzle.shift));
  require_drawable(rows, cols);
  Layout layout = make_layout(Layout(rows, cols), Layout(cols, 1));
  layout.swizzle = swizzle;
  Picture picture = offsets_picture(layout, element_bits, 1 << swizzle.base);
  picture.title = str(swizzle);
  const std::string read = bit_range(swizzle.base + std::max(0, swizzle.shift), swizzle.bits);
  const std::string written = bit_range(swizzle.base + std::max(0, -swizzle.shift), swizzle.bits);
  picture.notes = {swizzle.bits == 0 ? "It changes no offset."
                                     : "It XORs " + read + " of an offset into " + written + ". This is one period."};
  return picture;
}

Picture ownership_picture(const Ownership& owners, int element_bits, Colouring colouring) {
  require(make_ownership(owners.rows, owners.cols, owners.tv).tv.refusal);
  Picture picture{.title = str(owners), .tiles = {make_tile(owners.rows, owners.cols, element_bits)}};
  View view = thread_view(picture, add_register_assignment(picture, 0, owners, ""), colouring);
  view.title = counted(owners.threads(), "thread") + " of " + counted(owners.values(), "value");
  add_line(picture, {std::move(view)});
  return picture;
}

Picture mma_picture(const TiledMma& mma, const MmaTile& tile, Colouring colouring) {
  require(check(mma));
  const MmaAtom& atom = mma.atom;
  const char* const axes[] = {"m", "n", "k"};
  const int atom_extents[] = {atom.m, atom.n, atom.k};
  std::array<int, 3> extents = tile.extents;
  Sequence sequence{.name = str(atom), .warps = (mma.threads() + 31) / 32};
  Picture picture{.title = sequence.name};
  std::string permuted;
  for (int axis = 0; axis < 3; ++axis) {
    if (extents[axis] <= 0) extents[axis] = detail::least_extent(mma, axis);
    const int covered = atom_extents[axis] * static_cast<int>(size(mode(mma.grid, axis)));
    sequence.loops.push_back({axes[axis], extents[axis] / covered});
    if (size(mma.permutations[axis]) > 1) permuted += str(", ", axes[axis], " permuted by ", mma.permutations[axis]);
  }
  const auto rule = [&](int axis) { return size(mma.permutations[axis]) > 1 ? 0 : atom_extents[axis]; };

  std::vector<View> views;
  for (const Operand operand : {Operand::a, Operand::b, Operand::c, Operand::e}) {
    if (operand == Operand::e && !atom.is_sparse()) break;
    const int number = static_cast<int>(operand);
    const int down = detail::row_axis(operand);
    const int across = detail::col_axis(operand);
    // A column of a sparse A stands for two of K, and one of its metadata for four.
    const int stands_for = atom_extents[across] / atom.cols(operand);
    Tile& own =
        picture.tiles.emplace_back(make_tile(extents[down], extents[across] / stands_for, bits(atom.type(operand))));
    own.name = str(operand);
    own.row_axis = axes[down];
    own.col_axis = stands_for == 1 ? axes[across] : stands_for == 2 ? "kept" : "four";
    const bool in_place =
        atom.reads_in_place() && (operand == Operand::b || (operand == Operand::a && tile.a_in_shared));
    const Ownership owners = in_place ? detail::shared_ownership(mma, operand, own.rows, own.cols)
                                      : ownership(mma, operand, own.rows, own.cols);
    if (!owners.ok()) throw Error(text("operand ", operand, ": ", owners.tv.refusal));
    const int width = atom.rows(operand) * atom.cols(operand) / (in_place ? atom.blocks() : atom.threads());
    const int assignment = in_place ? add_wgmma_assignment(picture, number, owners, width, "")
                                    : add_register_assignment(picture, number, owners, "");

    Sequence::Share& share = sequence.shares.emplace_back(Sequence::Share{assignment, width, {0, 0, 0}});
    share.strides[down] = 1;
    share.strides[across] = sequence.loops[down].extent;

    const bool turned = operand == Operand::b;
    View& view = views.emplace_back(thread_view(picture, assignment, colouring, View::Space::tile, turned));
    view.title = str(operand, ": ", own.rows, 'x', own.cols, ' ', atom.type(operand));
    view.rule_rows = rule(turned ? across : down);
    view.rule_cols = rule(turned ? down : across) / stands_for;
    view.line = turned ? 0 : operand == Operand::e ? 2 : 1;
    view.column = operand == Operand::a || operand == Operand::e ? 0 : 1;
  }
  std::swap(views[0], views[1]);
  picture.views = std::move(views);
  picture.sequences = {sequence};
  picture.notes = {str("Tile ", extents[0], 'x', extents[1], 'x', extents[2], ", ") + counted(mma.threads(), "thread") +
                   (size(mma.grid) > 1 ? str(", atoms ", mma.grid) : "") + permuted + "."};
  if (atom.is_tcgen05())
    picture.notes.emplace_back(
        "One thread issues it. For A and B, G is the block that holds them. For C, T is the lane of tensor memory, "
        "counted through the pair, and V its column.");
  if (atom.is_sparse())
    picture.notes.emplace_back(
        "A has the two that are kept of each four along K, and an element of E has their positions.");
  return picture;
}

Picture copy_picture(const CopyAtom& atom, int element_bits) {
  const int moved = values_moved(atom, element_bits);
  if (!atom.is_matrix()) return copy_picture(atom, {1, moved, make_layout(Layout(), Layout(moved, 1))}, element_bits);
  const int width = 128 / element_bits;
  const int matrices = atom.bytes / 4;
  const Layout side_by_side = make_layout(Layout(width, 8), Layout(8, 1), Layout(matrices, 8 * width));
  const Ownership registers{8, width * matrices, composition(side_by_side, matrix_elements(atom, element_bits))};
  Picture picture = copy_picture(atom, registers, element_bits);
  for (View& view : picture.views) view.rule_cols = width;
  return picture;
}

Picture copy_picture(const CopyAtom& atom, const Ownership& registers, int element_bits, Colouring colouring) {
  require(make_ownership(registers.rows, registers.cols, registers.tv).tv.refusal);
  const int moved = values_moved(atom, element_bits);
  if (registers.values() % moved != 0 || registers.threads() % atom.threads() != 0) {
    throw Error(str(atom, " takes ") + counted(atom.threads(), "thread") + " of " + counted(moved, "value") +
                " at a time, which does not divide " + counted(registers.threads(), "thread") + " of " +
                counted(registers.values(), "value"));
  }
  Picture picture{.title = str(atom), .tiles = {make_tile(registers.rows, registers.cols, element_bits)}};
  picture.notes = {str(registers.rows, 'x', registers.cols, " elements of ", element_bits, " bits.")};
  const int held = add_register_assignment(picture, 0, registers, "");
  const int addressed = held + 1;
  picture.assignments.push_back(addressers_of(picture.assignments[held], atom, element_bits));
  picture.sequences = {sequence_of(picture, addressed, picture.title)};

  using Kind = CopyAtom::Kind;
  const bool store = atom.kind == Kind::store || atom.kind == Kind::store_matrix;
  const bool async = atom.kind == Kind::async;
  if (async) picture.assignments.erase(picture.assignments.begin() + held);  // cp.async uses no register.
  if (async) picture.sequences[0].shares[0].assignment = held;
  View source = thread_view(picture, store || async ? held : addressed, colouring);
  View destination = thread_view(picture, store ? addressed : held, colouring);
  const std::string memory = atom.is_matrix() ? "shared memory" : "memory";
  source.title = "Source: " + (async ? "global memory" : store ? "registers" : memory);
  destination.title = "Destination: " + (async ? "shared memory" : store ? memory : "registers");
  add_line(picture, {std::move(source), std::move(destination)});
  return picture;
}

Picture bank_picture(const CopyAtom& atom, const WarpAddresses& addresses) {
  require(check(atom));
  WarpAddresses used = addresses;
  std::fill(used.lanes + atom.addressing_lanes(), used.lanes + 32, -1);
  for (const i64 address : used.lanes) {
    if (address < 0 || (address < max_offset && address % atom.addressed_bytes() == 0)) continue;
    throw Error(
        text(atom, " needs addresses below 2^44, aligned to ", atom.addressed_bytes(), " bytes, not ", address));
  }
  if (std::ranges::max(used.lanes) < 0) throw Error("no lane gives an address, so there is nothing to draw");
  Picture picture{.title = str(atom)};
  picture.sequences = {
      {.name = picture.title, .loops = {{"", 1}}, .bytes = atom.addressed_bytes(), .accesses = {serve(atom, used)}}};
  View view = bank_view(picture, 0);
  view.title = "Banks by phase";
  add_line(picture, {std::move(view)});
  return picture;
}

}  // namespace heddle::draw
