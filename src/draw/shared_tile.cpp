// The picture of a shared tile and its uses. It is apart from the other subjects because it needs the solver's headers.
#include <utility>

#include "draw/views.hpp"
#include "heddle/solve/inspection.hpp"

namespace heddle::draw {
namespace {

class SharedTilePainter {
 public:
  SharedTilePainter(const XorLayout& memory, int element_bits, const SharedTileOptions& options)
      : memory_(memory), element_bits_(element_bits), options_(options) {}

  Picture paint(const std::vector<Use>& uses) {
    if (rank(memory_.layout) != 2) throw Error("a shared tile's layout has the two modes (rows, cols)");
    require_drawable(size(mode(memory_.layout, 0)), size(mode(memory_.layout, 1)));
    rows_ = static_cast<int>(size(mode(memory_.layout, 0)));
    cols_ = static_cast<int>(size(mode(memory_.layout, 1)));
    const Refusal why = check(TileUses{rows_, cols_, element_bits_, uses.data(), static_cast<int>(uses.size())});
    if (why) throw Error(text(why));
    for (const Use& use : uses) require_drawable(rows_, cols_, size(use.owners.tv));
    Tile& tile = picture_.tiles.emplace_back(Tile{.rows = rows_, .cols = cols_, .element_bits = element_bits_});
    place_in_memory(tile, memory_);
    if (std::ranges::min(tile.offsets) < 0) throw Error("a shared tile's layout has no negative offset");
    picture_.title = tile.layout;
    add_line(picture_, {offset_view(picture_, 0, longest_run(tile))});

    copies_out_ = std::ranges::any_of(uses, [](const Use& use) { return use.kind == Use::Kind::store; });
    for (std::size_t i = 0; i < uses.size(); ++i) {
      add_use(uses[i], i < options_.labels.size() ? options_.labels[i] : str("use ", static_cast<int>(i) + 1));
    }
    if (uses.size() == 1) join_first_lines();
    if ((options_.warp || options_.step) && !found_choice_) {
      throw Error(
          text("no use has an instruction #", options_.step.value_or(0), " in warp ", options_.warp.value_or(0)));
    }
    return std::move(picture_);
  }

 private:
  /// If the tile has only one use, the view of its layout goes on the same line as that use's views.
  void join_first_lines() {
    for (View& view : picture_.views) {
      if (view.line > 1) break;
      view.column += std::exchange(view.line, 0);
      view.wide = false;
    }
  }

  View titled(int assignment, const std::string& title, View::Space space = View::Space::tile) {
    View view = thread_view(picture_, assignment, options_.colouring, space);
    view.title = title;
    return view;
  }

  int add_registers(const Use& use, const std::string& label) {
    return add_register_assignment(picture_, 0,
                                   {rows_, cols_, detail::tile_indices(use, rows_, cols_), use.owners.terms}, label);
  }

  void add_use(const Use& use, const std::string& label) {
    const detail::Inspection seen = detail::inspect(use, memory_, element_bits_);
    const bool has_registers = use.kind == Use::Kind::load || use.kind == Use::Kind::store;
    if (!seen.legal()) {
      picture_.legal = false;
      picture_.notes.push_back(label + " is not legal: " + str(seen.fault));
      if (has_registers) add_line(picture_, {titled(add_registers(use, label), "Registers of " + label)});
      if (use.kind != Use::Kind::access) return;
      const int wanted = add_address_assignment(picture_, 0, use.owners.tv, use.atom, label);
      return add_line(picture_, {titled(wanted, "What " + label + " asks for")});
    }
    if (use.by_hardware()) return add_hardware_use(use, label);

    CopyAtom named = seen.access.atom;
    if (use.kind == Use::Kind::copy && copies_out_) named.kind = CopyAtom::Kind::load;  // cp.async cannot read it.
    const std::string name = label + str(" by ", named);
    picture_.notes.push_back(
        name + ": " + counted(seen.instructions, "instruction") + ", " + counted(seen.total.wavefronts, "wavefront") +
        (seen.total.wavefronts == seen.total.ideal ? ", no conflict."
                                                   : str(", where the ideal is ", seen.total.ideal, '.')));
    const int addressed = add_address_assignment(picture_, 0, seen.access.tv, seen.access.atom, name);
    if (use.kind == Use::Kind::load) {
      add_line(picture_, {titled(addressed, "Source: shared memory"),
                          titled(add_registers(use, label), "Destination: registers of " + label)});
    } else if (use.kind == Use::Kind::store) {
      add_line(picture_, {titled(add_registers(use, label), "Source: registers of " + label),
                          titled(addressed, "Destination: shared memory")});
    } else {
      add_memory_use(use, addressed, name);
    }
    add_banks(seen, addressed, name);
  }

  /// Such a use has no registers to show, so the tile is drawn beside the memory that it lies in.
  void add_memory_use(const Use& use, int addressed, const std::string& name) {
    if (!fits_memory_view(picture_.tiles[0])) return add_line(picture_, {titled(addressed, "The tile: " + name)});
    const auto in_memory = [&](const char* title) {
      return titled(addressed, str(title, ", 128 bytes to a line"), View::Space::memory);
    };
    if (use.kind == Use::Kind::access) {
      add_line(picture_, {titled(addressed, "The tile: " + name), in_memory("Shared memory")});
    } else if (copies_out_) {
      add_line(picture_, {in_memory("Source: shared memory"), titled(addressed, "Destination: global memory")});
    } else {
      add_line(picture_, {titled(addressed, "Source: global memory"), in_memory("Destination: shared memory")});
    }
  }

  void add_hardware_use(const Use& use, const std::string& label) {
    const bool tma = use.kind == Use::Kind::tma;
    const std::string name = label + " by " + (tma ? "TMA" : detail::reader_name(use.mma.atom));
    picture_.notes.push_back(name + ": legal, and no lane gives an address.");
    const Tile& tile = picture_.tiles[0];
    if (tma) {
      if (fits_memory_view(tile)) add_line(picture_, {memory_view(picture_, 0, longest_run(tile))});
    } else if (const Ownership read = detail::shared_ownership(use.mma, use.operand, rows_, cols_); read.ok()) {
      const int run = use.mma.atom.rows(use.operand) * use.mma.atom.cols(use.operand);
      const int readers = add_wgmma_assignment(picture_, 0, read, run, name);
      picture_.sequences.push_back(sequence_of(picture_, readers, name));
      add_line(picture_, {titled(readers, "The tile: " + name)});
    }
  }

  void add_banks(const detail::Inspection& seen, int addressed, const std::string& name) {
    Sequence sequence = sequence_of(picture_, addressed, name);
    const int steps = sequence.loops[0].extent;
    sequence.bytes = seen.access.atom.addressed_bytes();
    for (int step = 0; step < steps; ++step) {
      for (int warp = 0; warp < sequence.warps; ++warp) {
        sequence.accesses.push_back(
            serve(seen.access.atom, detail::addresses_of(seen.access, memory_, element_bits_, warp, step)));
      }
    }
    const int warp = options_.warp.value_or(0);
    const int step = options_.step.value_or(0);
    const bool chosen =
        (options_.warp || options_.step) && warp >= 0 && warp < sequence.warps && step >= 0 && step < steps;
    found_choice_ |= chosen;
    sequence.shown = chosen ? warp + sequence.warps * step : seen.warp + sequence.warps * static_cast<int>(seen.step);
    picture_.sequences.push_back(std::move(sequence));
    add_line(picture_, {bank_view(picture_, static_cast<int>(picture_.sequences.size()) - 1)});
  }

  const XorLayout& memory_;
  int element_bits_;
  const SharedTileOptions& options_;
  Picture picture_;
  int rows_ = 1;
  int cols_ = 1;
  bool copies_out_ = false;  ///< Set if registers are stored to the tile, so a global copy must read it.
  bool found_choice_ = false;
};

}  // namespace

void place_in_memory(Tile& tile, const XorLayout& memory) {
  tile.layout = str(memory);
  tile.offsets.clear();
  for (int element = 0; element < tile.rows * tile.cols; ++element) tile.offsets.push_back(memory(element));
}

Picture shared_tile_picture(const XorLayout& memory, int element_bits, const std::vector<Use>& uses,
                            const SharedTileOptions& options) {
  return SharedTilePainter(memory, element_bits, options).paint(uses);
}

}  // namespace heddle::draw
