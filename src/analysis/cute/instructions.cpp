#include "analysis/cute/instructions.hpp"

#include <algorithm>

#include "analysis/atoms.hpp"
#include "analysis/cute/element_types.hpp"
#include "analysis/cute/scanner.hpp"
#include "analysis/cute/tiled.hpp"
#include "analysis/shapes.hpp"
#include "heddle/atom/hardware_layout.hpp"
#include "runtime/text.hpp"

namespace heddle::analysis {
namespace {

using CopyKind = CopyAtom::Kind;

constexpr std::pair<std::string_view, int> line_bytes_of_kinds[] = {
    {"sw128", 128}, {"sw64", 64}, {"sw32", 32}, {"inter", 16}};

/// The DSL gives Float32 to the instructions that multiply in tf32.
Type factor_type(const Object& given, bool on_tensor_cores) {
  const ElementType& element = expect<ElementType>(given, "a number type");
  if (!element.type) throw Error("no MMA takes " + element.cpp_name);
  return on_tensor_cores && element.type == Type::f32 ? Type::tf32 : *element.type;
}

CuteMmaAtom checked_mma(const MmaAtom& atom) {
  if (const Refusal why = check(atom)) throw Error(text(why));
  return {detail::named(atom)};
}

std::string word_in(const Object& object) { return lower_case(expect<std::string>(object, "the name of an option")); }

const Object& field(const std::map<std::string, Object>& fields, const std::string& name) {
  const auto found = fields.find(name);
  if (found == fields.end()) throw Error("the printed block is cut short: paste it with all the lines of its atom");
  return found->second;
}

/// CuTe prints no number types, so this takes the first instruction that has these layouts.
CuteMmaAtom printed_mma_atom(const std::map<std::string, Object>& fields) {
  const Layout a = to_layout(to_value(field(fields, "a")));
  const Layout b = to_layout(to_value(field(fields, "b")));
  const Layout c = to_layout(to_value(field(fields, "c")));
  static const std::vector<MmaAtom> atoms = all_mma_atoms();
  for (const MmaAtom& atom : atoms) {
    if (size(c) != i64{atom.m} * atom.n || cosize(a) != i64{atom.m} * atom.k) continue;
    if (!same_function(ownership(atom, Operand::b).tv, b) || !same_function(ownership(atom, Operand::c).tv, c))
      continue;
    const bool is_wgmma = atom.is_wgmma();
    const bool in_shared = is_wgmma && same_function(detail::shared_ownership(atom, Operand::a).tv, a);
    if (!in_shared && !same_function(ownership(atom, Operand::a).tv, a)) continue;
    CuteMmaAtom found = checked_mma(atom);
    if (is_wgmma) found.named.place_of_a = in_shared ? NamedAtom::PlaceOfA::shared : NamedAtom::PlaceOfA::registers;
    return found;
  }
  throw Error("no MMA that heddle knows has these layouts");
}

/// A vector's layouts do not tell a load from a store or from cp.async. The banks treat them alike.
CuteCopyAtom printed_copy_atom(const std::map<std::string, Object>& fields) {
  const Object& type = field(fields, "type");
  const ElementType element =
      type.as<i64>() != nullptr ? element_type_with(to_number(type)) : expect<ElementType>(type, "a number type");
  const Layout source = to_layout(to_value(field(fields, "source")));
  const Layout target = to_layout(to_value(field(fields, "target")));
  for (const CopyAtom& atom : all_copy_atoms()) {
    const Layout from = upcast(detail::source_bits(atom), element.bits);
    const Layout to = upcast(detail::destination_bits(atom), element.bits);
    if (from.ok() && to.ok() && same_function(from, source) && same_function(to, target) &&
        atom.threads() == detail::size_of_mode(source, 0)) {
      return {.instruction = atom, .element = element};
    }
  }
  throw Error("no copy instruction that heddle knows has these layouts");
}

/// The grid that CuTe multiplied with the atom's threads to get the printed layout (thread, m, n, k) -> thread.
Layout grid_in(const Layout& vmnk, const MmaAtom& atom) {
  if (rank(vmnk) != 4) throw Error("ThrLayoutVMNK has four modes");
  const Layout places = complement(detail::thread_ids(atom), size(vmnk));
  return composition(left_inverse(places), make_layout(mode(vmnk, 1), mode(vmnk, 2), mode(vmnk, 3)));
}

}  // namespace

bool names_an_operation(std::string_view name) {
  return (name.size() > 4 && name.starts_with("SM") && is_digit(name[2]) && name.find('_') != std::string_view::npos) ||
         name.starts_with("MMA_64x");
}

Object operation_named(std::string_view name, const Objects& template_arguments) {
  if (name.find("_TMA_") != std::string_view::npos)
    throw Error("heddle reads no TMA copies; ask about the layout with TMA as a use");
  if (name.starts_with("SM80_CP_ASYNC_CACHE")) {
    if (template_arguments.empty()) throw Error(std::string(name) + " needs the type that it moves");
    CuteCopyAtom atom =
        copy_operation(CopyKind::async, expect<ElementType>(template_arguments[0], "a number type").bits);
    atom.caches_globally = name.starts_with("SM80_CP_ASYNC_CACHEGLOBAL");
    if (atom.caches_globally && atom.instruction.bytes != 16) throw Error("CACHEGLOBAL moves only 16 bytes");
    return atom;
  }
  const NamedAtom found = atom_named((name.starts_with("MMA_") ? "SM90::GMMA::" : "") + std::string(name));
  if (found.kind == NamedAtom::Kind::copy) return CuteCopyAtom{found.copy};
  if (found.kind == NamedAtom::Kind::tmem_copy)
    throw Error("heddle reads no tiled copies of tensor memory; ask about the instruction by its name");
  CuteMmaAtom atom{found};
  for (std::size_t i = 0; i < std::min<std::size_t>(template_arguments.size(), 2); ++i) {
    if (is_one_of(word_in(template_arguments[i]), "k mn")) atom.transposed[i] = is_mn_major(template_arguments[i]);
  }
  return atom;
}

CuteMmaAtom mma_operation(const Value& mnk, const Object& a, const Object& b, const Object& c) {
  const std::vector<i64> extents = integers_in(mnk);
  if (extents.size() != 3 || std::ranges::min(extents) < 1 || std::ranges::max(extents) > 1024) {
    throw Error("an instruction's shape is (m, n, k), not " + to_string(mnk));
  }
  const auto kind = extents[0] == 1 ? MmaAtom::Kind::fma : extents[0] < 64 ? MmaAtom::Kind::mma : MmaAtom::Kind::wgmma;
  const bool on_tensor_cores = kind != MmaAtom::Kind::fma;
  return checked_mma({kind, static_cast<int>(extents[0]), static_cast<int>(extents[1]), static_cast<int>(extents[2]),
                      factor_type(c, false), factor_type(a, on_tensor_cores), factor_type(b, on_tensor_cores)});
}

CuteMmaAtom wgmma_operation(CuteMmaAtom atom, const Object& place_of_a, const Object& major_a, const Object& major_b) {
  if (!atom.named.mma.is_wgmma()) return atom;
  const bool in_registers = !is_underscore(place_of_a) && is_one_of(word_in(place_of_a), "rmem rs");
  atom.named.place_of_a = in_registers ? NamedAtom::PlaceOfA::registers : NamedAtom::PlaceOfA::shared;
  atom.transposed[0] = !is_underscore(major_a) && is_mn_major(major_a);
  atom.transposed[1] = !is_underscore(major_b) && is_mn_major(major_b);
  return atom;
}

CuteMmaAtom selected_wgmma(const Objects& arguments, bool a_in_shared) {
  const std::vector<i64> tile = integers_in(product_each(to_value(arguments[3])));
  if (tile.size() != 3) throw Error("the tile's shape is (m, n, k)");
  const i64 k = 256 / expect<ElementType>(arguments[0], "a number type").bits;
  for (const i64 n : {256, 192, 128, 96, 64, 32, 16, 8}) {
    if (tile[1] % n != 0) continue;
    return wgmma_operation(mma_operation(make_shape(64, n, k), arguments[0], arguments[1], arguments[2]),
                           std::string(a_in_shared ? "smem" : "rmem"), arguments[4], arguments[5]);
  }
  throw Error(text("wgmma's N is a multiple of 8, and ", tile[1], " is not"));
}

CuteCopyAtom copy_operation(CopyAtom::Kind kind, i64 bits, bool transposed) {
  if (bits < 1 || bits > 128) throw Error(text("an instruction moves 8 to 128 bits for each thread, not ", bits));
  const NamedAtom found = detail::named(kind, static_cast<int>(bits), transposed);
  if (found.refusal) throw Error(text(found.refusal));
  return {found.copy};
}

CuteCopyAtom vectorising_copy(i64 bits) {
  CuteCopyAtom atom = copy_operation(CopyKind::load, bits);
  atom.vectorises = true;
  return atom;
}

bool is_mn_major(const Object& major) {
  const std::string word = word_in(major);
  if (!is_one_of(word, "k mn row_major col_major")) wrong_object("K or MN", major);
  return is_one_of(word, "mn col_major");
}

std::optional<Layout> shared_layout_atom(std::string_view kind, int element_bits) {
  for (const auto& [width, bytes] : line_bytes_of_kinds) {
    const bool mn_major = kind == "mn_" + std::string(width);
    if (!mn_major && kind != "k_" + std::string(width)) continue;
    const i64 line = 8 * bytes / element_bits;
    return composition(
        detail::hardware_swizzle(bytes, element_bits),
        mn_major ? make_layout(Layout(line, 1), Layout(8, line)) : make_layout(Layout(8, line), Layout(line, 1)));
  }
  return std::nullopt;
}

std::string widest_layout_kind(bool mn_major, i64 extent, int element_bits) {
  for (const auto& [width, bytes] : line_bytes_of_kinds) {
    if (extent % (8 * bytes / element_bits) == 0) return (mn_major ? "mn_" : "k_") + std::string(width);
  }
  throw Error(text(extent, " elements of ", element_bits, " bits are not a multiple of 16 bytes"));
}

Object printed_object(const std::map<std::string, Object>& fields) {
  const auto layout = [&](const char* name) { return to_layout(to_value(field(fields, name))); };
  const auto tiler = [&](const char* name) { return to_tiler(to_value(field(fields, name))); };
  if (fields.contains("tiler") || fields.contains("source")) {
    const CuteCopyAtom atom = printed_copy_atom(fields);
    if (!fields.contains("tiler")) return atom;
    return make_tiled_copy(atom, layout("tv"), tiler("tiler"));
  }
  const CuteMmaAtom atom = printed_mma_atom(fields);
  if (!fields.contains("vmnk")) return atom;
  const Layout grid = to_layout(accepted(grid_in(layout("vmnk"), atom.named.mma)));
  return make_tiled_mma(atom, grid, fields.contains("permutation") ? tiler("permutation") : Tiler(_));
}

Object ir_atom(const Objects& words) {
  const std::string name = word_in(words[0]);
  Values numbers;
  Objects types, majors;
  std::string flags;
  for (const Object& word : words) {
    if (word.as<i64>() != nullptr) {
      numbers.push_back(to_value(word));
    } else if (const std::optional<ElementType> type = element_type_named(word_in(word))) {
      types.emplace_back(*type);
    } else {
      flags += word_in(word) + " ";
      if (is_one_of(word_in(word), "k mn")) majors.push_back(word);
    }
  }
  if (is_one_of(name, "sm80.mma sm89.mma sm90.mma") && numbers.size() >= 3 && types.size() == 3) {
    majors.resize(2, Tuple(_));
    return wgmma_operation(mma_operation(join({numbers.begin(), numbers.begin() + 3}), types[0], types[1], types[2]),
                           std::string(is_one_of("rs", flags) ? "rs" : "ss"), majors[0], majors[1]);
  }
  if (name == "atom.universal_fma" && types.size() == 3)
    return mma_operation(make_shape(1, 1, 1), types[0], types[1], types[2]);
  const bool is_matrix = is_one_of(name, "atom.ldsm atom.stsm") && !numbers.empty();
  if (types.empty() || (!is_matrix && !is_one_of(name, "atom.universal_copy atom.simt_async_copy"))) {
    throw Error("heddle does not know the IR's atom " + name);
  }
  const ElementType element = *types[0].as<ElementType>();
  const i64 count = numbers.empty() ? element.bits : std::clamp<i64>(to_integer(numbers.back()), 0, 1024);
  CuteCopyAtom atom = is_matrix
                          ? copy_operation(name == "atom.ldsm" ? CopyKind::load_matrix : CopyKind::store_matrix,
                                           32 * count, is_one_of("t", flags))
                          : copy_operation(name == "atom.universal_copy" ? CopyKind::load : CopyKind::async, count);
  atom.caches_globally = is_one_of("global", flags);
  atom.element = element;
  return atom;
}

}  // namespace heddle::analysis
