#include "cli/draw_subject.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "cli/eval_expression.hpp"
#include "cli/tile_report.hpp"
#include "draw/subjects.hpp"

namespace heddle::cli {
namespace {

using draw::Picture;

/// A bare word counts too: it is no layout, and a misspelt name should get a suggestion.
bool names_an_atom(const std::string& source) {
  const std::size_t first = source.find_first_not_of(" \t\r\n");
  if (first == std::string::npos || std::isalpha(static_cast<unsigned char>(source[first])) == 0) return false;
  const std::string bare = source.substr(first, source.find_last_not_of(" \t\r\n") + 1 - first);
  return bare.find_first_of("()<{:") == std::string::npos || find_atom(bare.c_str()).kind != NamedAtom::Kind::unknown;
}

class SubjectReader : SubjectOptions {
 public:
  explicit SubjectReader(const SubjectOptions& options) : SubjectOptions(options) {
    if (expression && names_an_atom(*expression)) {
      std::optional<std::string>& option = read_atom(*expression).kind == NamedAtom::Kind::mma ? tile.mma : copy;
      if (option) throw Error("the atom is given twice, as '" + *expression + "' and '" + *option + "'");
      option = std::exchange(expression, {});
    }
    if (expression && layout) throw Error("give the layout once, as EXPR or as --layout");
    if (expression) layout = expression;
    if (layout) value_ = evaluate(*layout);
    if (!layout && !integers.empty()) throw Error("--int goes with a pasted layout");
  }

  Picture picture(bool with_addresses) {
    if (lanes.op || lanes.list || lanes.stride) {
      allow("one instruction's banks", {"--op"});
      const auto [atom, addresses] = lanes.read();
      return draw::bank_picture(atom, addresses);
    }
    const bool has_owners = tv || thread_layout || value_layout;
    if (copy && !layout) return copy_picture(has_owners);
    if (has_owners && !copy) {
      allow("an ownership without --copy",
            {"--tv", "--thread-layout", "--value-layout", "--tile", "--type", "--colour"});
      return draw::ownership_picture(read_owners(), element_bits().value_or(32), colouring());
    }
    if (tile.mma && !tile.operand) return mma_picture(with_addresses);
    const bool has_uses = !tile.accesses.empty() || !tile.loads.empty() || !tile.stores.empty();
    if (copy || tile.mma || tile.global || has_uses) return shared_tile_picture();
    if (!layout) throw Error("say what to draw: a layout, an atom, or a tile and its uses (see heddle draw --help)");
    allow("a layout alone", {"a layout", "--type"});
    const auto* swizzle = std::get_if<Swizzle>(&value_);
    return swizzle != nullptr ? draw::swizzle_picture(*swizzle, element_bits())
                              : draw::layout_picture(eval::to_layout(value_), element_bits());
  }

 private:
  [[nodiscard]] eval::Value evaluate(const std::string& source) const {
    std::vector<i64> values;
    for (const std::string& list : integers) {
      std::istringstream in(list);
      for (std::string word; std::getline(in, word, ',');) read_value(word, values.emplace_back());
    }
    try {
      return eval::evaluate(source, values);
    } catch (const eval::SyntaxError& error) {
      throw Error(error.what() + ("\n" + error.excerpt()));
    }
  }

  /// An option that would have no effect is more likely a mistake than a wish.
  void allow(const std::string& subject, std::initializer_list<std::string_view> allowed) const {
    const std::pair<std::string, bool> given[] = {{"a layout", layout.has_value()},
                                                  {"--tv", tv.has_value()},
                                                  {"--thread-layout", thread_layout.has_value()},
                                                  {"--value-layout", value_layout.has_value()},
                                                  {"--copy", copy.has_value()},
                                                  {"--colour", colour.has_value()},
                                                  {"--warp", warp.has_value()},
                                                  {"--step", step.has_value()},
                                                  {"--type", tile.type.has_value()},
                                                  {"--mma", tile.mma.has_value()},
                                                  {"--atoms", tile.atoms.has_value()},
                                                  {"--permutation", tile.permutation.has_value()},
                                                  {"--operand", tile.operand.has_value()},
                                                  {"--tile", tile.tile.has_value()},
                                                  {"--instruction", tile.instruction.has_value()},
                                                  {"--global", tile.global.has_value()},
                                                  {"--tma", tile.tma},
                                                  {"--threads", tile.threads.has_value()},
                                                  {"--access", !tile.accesses.empty()},
                                                  {"--store", !tile.stores.empty()},
                                                  {"--load", !tile.loads.empty()}};
    for (const auto& [name, present] : given) {
      if (present && std::ranges::find(allowed, name) == allowed.end()) {
        throw Error(name + " does not go with a picture of " + subject);
      }
    }
  }

  [[nodiscard]] std::optional<int> element_bits() const {
    return tile.type ? std::optional(read_element_bits(*tile.type)) : std::nullopt;
  }

  [[nodiscard]] draw::Colouring colouring() const {
    return !colour ? draw::Colouring::automatic : colour == "lane" ? draw::Colouring::lane : draw::Colouring::warp;
  }

  /// From --tv, or from --thread-layout and --value-layout, which repeat over a larger --tile.
  [[nodiscard]] Ownership read_owners() const {
    if (tv.has_value() == thread_layout.has_value() || (tv && value_layout)) {
      throw Error("give --tv, or --thread-layout with or without --value-layout");
    }
    if (tv && !tile.tile) throw Error("--tv needs --tile");
    Ownership owners;
    if (thread_layout) {
      owners = tiled_copy(read_layout("--thread-layout", *thread_layout),
                          read_layout("--value-layout", value_layout.value_or("(1,1)")));
    }
    if (tile.tile) {
      const std::vector<int> extents = read_extents("--tile", *tile.tile, 2);
      owners = tv ? make_ownership(extents[0], extents[1], read_layout("--tv", *tv))
                  : repeat(owners, extents[0], extents[1]);
    }
    if (!owners.ok()) throw Error(text(owners.tv.refusal));
    return owners;
  }

  [[nodiscard]] Picture copy_picture(bool has_owners) const {
    const CopyAtom atom = read_copy_atom("--copy", *copy);
    if (has_owners) {
      allow("a copy", {"--copy", "--tv", "--thread-layout", "--value-layout", "--tile", "--type", "--colour"});
      if (!tile.type) throw Error("a tiled copy needs --type");
      return draw::copy_picture(atom, read_owners(), *element_bits(), colouring());
    }
    if (tile.mma) {
      allow("a copy", {"--copy", "--mma", "--atoms", "--permutation", "--operand", "--tile", "--type", "--colour"});
      const MmaOperand operand = tile.read();
      const int width = element_bits().value_or(bits(operand.mma.atom.type(operand.operand)));
      return draw::copy_picture(atom, operand.owners, width, colouring());
    }
    allow("one instruction", {"--copy", "--type"});
    return draw::copy_picture(atom, element_bits().value_or(std::min(16, 8 * atom.bytes)));
  }

  [[nodiscard]] Picture mma_picture(bool with_addresses) const {
    allow("a whole MMA; add --operand", {"--mma", "--atoms", "--permutation", "--tile", "--colour"});
    TileOptions one = tile;
    one.operand = "C";
    one.tile.reset();
    const MmaOperand c = one.read();
    draw::MmaTile extents{.a_in_shared = c.place_of_a == NamedAtom::PlaceOfA::shared};
    if (tile.tile) {
      if (std::ranges::count_if(*tile.tile, [](char mark) { return mark == 'x' || mark == 'X' || mark == ','; }) != 2) {
        throw Error("--tile of a whole MMA is MxNxK, as in 64x64x32; for the tile of one operand, add --operand");
      }
      std::ranges::copy(read_extents("--tile", *tile.tile, 3), extents.extents.begin());
    }
    Picture picture = draw::mma_picture(c.mma, extents, colouring());
    for (draw::Tile& operand : picture.tiles) {
      if (!with_addresses || (operand.name == "C" && c.owners.partial())) continue;
      one.operand = operand.name;
      one.tile = str(operand.rows, 'x', operand.cols);
      const XorLayout best = solve_and_advise(one.read_setup()).solution.best;
      if (best.layout.ok()) draw::place_in_memory(operand, best);
    }
    return picture;
  }

  /// With a layout, a tiled copy is one more use of the tile.
  void add_copy_as_use() {
    if (tile.mma && !tv && !thread_layout && !value_layout) {
      if (tile.instruction) throw Error("give --copy or --instruction, not both");
      tile.instruction = copy;
      return;
    }
    const CopyAtom atom = read_copy_atom("--copy", *copy);
    const std::string owners = str(read_owners().tv);
    if (!atom.is_matrix()) return tile.accesses.push_back(*copy + "=" + owners);
    (atom.kind == CopyAtom::Kind::load_matrix ? tile.loads : tile.stores).push_back(owners);
    matrix_copy_ = atom;
  }

  Picture shared_tile_picture() {
    const Layout given = layout ? eval::to_layout(value_) : Layout();
    if (layout && !tile.tile) {
      if (rank(given) != 2) throw Error(text("a tile's layout has the two modes (rows, cols), not ", rank(given)));
      tile.tile = str(size(mode(given, 0)), 'x', size(mode(given, 1)));
    }
    if (copy) add_copy_as_use();
    TileSetup setup = tile.read_setup();
    for (const Use& use : setup.uses) draw::require_drawable(setup.rows, setup.cols, size(use.owners.tv));
    if (matrix_copy_) {
      using Method = CopyDemand::Method;
      const bool store = matrix_copy_->kind == CopyAtom::Kind::store_matrix;
      const std::size_t place = tile.accesses.size() + tile.stores.size() + (store ? 0 : tile.loads.size()) - 1;
      setup.uses[place].demand = {matrix_copy_->transposed ? Method::transposed_matrix : Method::matrix,
                                  matrix_copy_->bytes};
    }
    const XorLayout memory = layout ? XorLayout{read_tile_layout(setup, str(given))} : solved(setup);
    return draw::shared_tile_picture(memory, setup.element_bits, setup.uses, {setup.labels, colouring(), warp, step});
  }

  static XorLayout solved(const TileSetup& setup) {
    const SolveReport report = solve_and_advise(setup);
    if (!report.solution.best.layout.ok()) throw Error("no layout is legal for all uses; heddle solve says why");
    return report.solution.best;
  }

  eval::Value value_;
  std::optional<CopyAtom> matrix_copy_;
};

}  // namespace

void SubjectOptions::declare(Arguments& arguments) {
  arguments.add("EXPR", expression, "A layout expression, a swizzle, or an atom's name");
  arguments.add("--int", integers, "The values of a pasted type's run-time ints, left to right").value("N,...");
  arguments.add("--layout", layout, "The shared tile's layout; by default it is solved").value("LAYOUT");
  tile.declare(arguments);
  arguments.add("--tv", tv, "Draw this ownership: (thread, value) -> row + rows*col").value("TV");
  arguments.add("--thread-layout", thread_layout, "Instead: a tiled copy's (row, col) -> thread").value("LAYOUT");
  arguments.add("--value-layout", value_layout, "And each thread's (row, col) -> value").value("LAYOUT");
  arguments.add("--copy", copy, "Copy that ownership, or the operand, with this instruction").value("OP");
  lanes.declare(arguments);
  arguments.add("--warp", warp, "Show the banks of this warp").value("N");
  arguments.add("--step", step, "Show the banks of this instruction; by default the worst").value("N");
  arguments.add("--color,--colour", colour, "What a thread's hue follows").choices({"lane", "warp"});
}

Picture SubjectOptions::read(bool with_addresses) const { return SubjectReader(*this).picture(with_addresses); }

}  // namespace heddle::cli
