#include "analysis/read.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <sstream>

#include "analysis/atoms.hpp"
#include "analysis/cute/element_types.hpp"
#include "analysis/cute/tiled.hpp"
#include "analysis/expression.hpp"
#include "analysis/functions.hpp"
#include "analysis/shapes.hpp"
#include "runtime/in_quotes.hpp"
#include "runtime/read_number.hpp"
#include "runtime/text.hpp"

namespace heddle::analysis {
namespace {

/// Evaluates and converts, and puts the parameter's name before any error.
template <class Convert>
auto converted(Name name, const Expression& expression, Convert convert) try {
  return convert(expression.value ? Evaluated{*expression.value, {}}
                                  : evaluate_object(expression.text, *expression.source));
} catch (const InputError& error) {
  throw InputError(name + ": " + error.message(), error.excerpt());
} catch (const Error& error) {
  throw InputError(name + ": " + error.what());
}

bool looks_like_extents(const std::string& text) {
  return text.find_first_not_of("0123456789xX ") == std::string::npos && text.find_first_of("xX") != std::string::npos;
}

/// Without a source any bare word counts as a name, because it cannot be a layout, and a misspelt name should get a
/// suggestion.
bool names_an_atom(const Expression& expression) {
  const std::string bare = trimmed(expression.text);
  if (bare.empty() || std::isalpha(static_cast<unsigned char>(bare.front())) == 0) return false;
  const bool is_word = bare.find_first_of("()<{:") == std::string::npos;
  if (expression.source->empty() && is_word) return true;
  const bool may_use_names = !expression.source->empty() &&
                             (bare.find('<') != std::string::npos || !expression.source->declarations_of(bare).empty());
  return !may_use_names && find_atom(bare.c_str()).kind != NamedAtom::Kind::unknown;
}

/// A text that is no expression at all is taken for a misspelt name, as it is without a source.
bool is_plain_name(const Expression& expression) {
  return names_an_atom(expression) ||
         (expression.source->empty() && expression.text.find_first_of("(<\n") == std::string::npos);
}

void set_mma(PartitionRequest& request, const Object& object) {
  if (const auto* atom = object.as<CuteMmaAtom>()) {
    request.mma = atom->named;
    request.cute_mma = CuteMma{*atom, {atom->named.mma}};
    return;
  }
  const CuteMma& tiled = expect<CuteMma>(object, "an MMA atom or a tiled MMA");
  request.mma = tiled.atom.named;
  if (!request.atoms) request.atoms = tiled.mma.grid;
  if (!request.permutation) request.permutation = permutations_of(tiled.mma);
  request.cute_mma = tiled;
}

CopyAtom instruction_in(const Object& object) {
  const CuteCopyAtom& atom =
      object.as<CuteCopy>() != nullptr ? object.as<CuteCopy>()->atom : expect<CuteCopyAtom>(object, "a copy atom");
  if (const Refusal why = check(atom.instruction)) throw Error(text(why));
  return atom.instruction;
}

template <class T, class U>
void set_once(std::optional<T>& field, Name name, const U& value) {
  if (field) throw InputError("what to draw is given twice: as the subject, and as " + name);
  field = value;
}

void set_copy(DrawRequest& request, const Object& object) {
  if (const auto* tiled = object.as<CuteCopy>()) return request.tile.copies.push_back(*tiled);
  set_once(request.copy, parameter::copy, instruction_in(object));
  const std::optional<ElementType>& element = object.as<CuteCopyAtom>()->element;
  if (element && !request.tile.element_bits) request.tile.element_bits = element->bits;
}

}  // namespace

Layout read_layout(Name name, const Expression& expression) { return read_named_layout(name, expression).first; }

std::pair<Layout, std::optional<Declared>> read_named_layout(Name name, const Expression& expression) {
  return converted(name, expression,
                   [](const Evaluated& found) { return std::pair(to_layout(to_value(found.object)), found.declared); });
}

Tiler read_tiler(Name name, const Expression& expression) {
  return converted(name, expression, [](const Evaluated& found) { return to_tiler(to_value(found.object)); });
}

Extents read_tile(const Expression& expression) {
  if (expression.source->empty() || expression.text.find_first_not_of("0123456789xX, ") == std::string::npos) {
    return read_extents(parameter::tile, expression.text);
  }
  return converted(parameter::tile, expression, [](const Evaluated& found) {
    Extents extents;
    for (const i64 extent : integers_in(product_each(call("shape", {to_value(found.object)})))) {
      if (extent < 1 || extent > max_tile_elements)
        throw Error(text("an extent is 1 to ", max_tile_elements, ", not ", extent));
      extents.push_back(static_cast<int>(extent));
    }
    return extents;
  });
}

Layout read_ownership(Name name, const Expression& expression, const PartitionRequest& request) {
  return converted(name, expression, [&](const Evaluated& found) {
    const auto* copy = found.object.as<CuteCopy>();
    if (copy == nullptr) return to_layout(to_value(found.object));
    const Extents tile = request.tile.value_or(tile_of(*copy));
    require_rows_and_columns(tile);
    require_tile_size(tile[0], tile[1]);
    return to_layout(accepted(ownership_of(*copy, tile[0], tile[1]).tv));
  });
}

void read_mma(PartitionRequest& request, const Expression& expression) {
  if (is_plain_name(expression)) {
    request.mma = atom_named(expression.text);
  } else {
    converted(parameter::mma, expression, [&](const Evaluated& found) { set_mma(request, found.object); });
  }
}

CuteCopy read_tiled_copy(const Expression& expression) {
  return converted(parameter::copy, expression, [](const Evaluated& found) {
    if (found.object.as<CuteCopyAtom>() != nullptr) {
      throw Error("this is only an atom. Say who copies what, as in make_tiled_copy_A(ATOM, TILED_MMA)");
    }
    return expect<CuteCopy>(found.object, "a tiled copy");
  });
}

void read_drawn_copy(DrawRequest& request, const Expression& expression) {
  if (is_plain_name(expression))
    return set_once(request.copy, parameter::copy, read_copy_atom(parameter::copy, expression.text));
  converted(parameter::copy, expression, [&](const Evaluated& found) { set_copy(request, found.object); });
}

Declared::Form form_of(const Source& source) {
  return source.is_python() ? Declared::Form::python : Declared::Form::type;
}

Layout read_atom_grid(const Expression& expression) {
  if (!looks_like_extents(expression.text)) return read_layout(parameter::atoms, expression);
  const Extents counts = read_extents(parameter::atoms, expression.text);
  if (counts.size() != 3) {
    throw InputError(parameter::atoms + " takes three extents, as in 2x2x1, not " + in_quotes(expression.text));
  }
  return col_major(counts[0], counts[1], counts[2]);
}

Extents read_extents(Name name, const std::string& text) {
  std::string words = lower_case(text);
  std::erase(words, ' ');
  Extents extents;
  for (std::size_t start = 0; start <= words.size();) {
    const std::size_t end = std::min(words.find_first_of("x,", start), words.size());
    const auto [last, error] = std::from_chars(words.data() + start, words.data() + end, extents.emplace_back());
    if (error != std::errc{} || last != words.data() + end || extents.back() < 1) {
      throw InputError(name + " takes positive extents as in " + (name == parameter::atoms ? "2x2x1" : "64x32") +
                       ", not " + in_quotes(text));
    }
    start = end + 1;
  }
  return extents;
}

int read_element_bits(const std::string& type, const Source& source) {
  const std::map<std::string, int> others = {
      {"b4", 4},     {"int4", 4},     {"b8", 8},       {"int8", 8},      {"uint8", 8},  {"i8", 8},
      {"fp8", 8},    {"b16", 16},     {"s16", 16},     {"u16", 16},      {"int16", 16}, {"half", 16},
      {"fp16", 16},  {"float16", 16}, {"b32", 32},     {"bfloat16", 16}, {"int32", 32}, {"i32", 32},
      {"float", 32}, {"fp32", 32},    {"float32", 32}, {"b64", 64},      {"s64", 64},   {"u64", 64},
      {"int64", 64}, {"double", 64},  {"fp64", 64},    {"float64", 64},  {"b128", 128}};
  const std::string word = lower_case(type);
  std::string names;
  for (int i = 0; i < detail::type_count; ++i) {
    if (word == name(static_cast<Type>(i))) return bits(static_cast<Type>(i));
    names += str(static_cast<Type>(i), ", ");
  }
  if (const auto found = others.find(word); found != others.end()) return found->second;
  if (const std::optional<ElementType> known = element_type_named(type); known && source.empty()) return known->bits;
  if (!source.empty()) {
    return converted(parameter::element_type, {type, source},
                     [](const Evaluated& found) { return expect<ElementType>(found.object, "a number type").bits; });
  }
  throw InputError(parameter::element_type + " is one of " + names + "or b4 to b128, not " + in_quotes(type));
}

CopyAtom read_copy_atom(Name name, const std::string& text, const Source& source) {
  if (!is_plain_name({text, source})) {
    return converted(name, {text, source}, [](const Evaluated& found) { return instruction_in(found.object); });
  }
  const NamedAtom found = atom_named(text);
  if (found.kind == NamedAtom::Kind::copy) return found.copy;
  throw InputError(name + " takes an instruction that moves data, such as ld.b128 or ldmatrix.x4, not " +
                   name_of(found));
}

ExactAccess read_access(const std::string& text, const Source& source) {
  const std::size_t mark = text.find('=');
  if (mark == std::string::npos) {
    throw InputError(parameter::accesses + " takes OP=TV, as in 'ld.b128=((8,4),8):((512,1),64)', not " +
                     in_quotes(text));
  }
  return {read_copy_atom(parameter::accesses, text.substr(0, mark), source),
          read_layout(parameter::accesses, {text.substr(mark + 1), source})};
}

std::vector<i64> read_addresses(std::string text) {
  std::ranges::replace_if(text, [](char c) { return c == ',' || c == '[' || c == ']'; }, ' ');
  std::vector<i64> addresses;
  std::istringstream words(text);
  try {
    for (std::string word; words >> word;) addresses.push_back(read_number<i64>(word));
  } catch (const Error& error) {
    throw InputError(parameter::addresses + ", lane " + std::to_string(addresses.size()) + ": " + error.what());
  }
  return addresses;
}

void read_subject(DrawRequest& request, const Expression& expression, std::span<const i64> run_time_values) {
  if (names_an_atom(expression)) {
    const NamedAtom atom = atom_named(expression.text);
    if (atom.kind == NamedAtom::Kind::mma) return set_once(request.tile.mma, parameter::mma, atom);
    if (atom.kind == NamedAtom::Kind::copy) return set_once(request.copy, parameter::copy, atom.copy);
    const Ownership held = warp_ownership(atom.tmem_copy);
    set_once(request.tile.tile, parameter::tile, Extents{held.rows, held.cols});
    if (!request.title) request.title = str(atom.tmem_copy, ", whose rows are lanes of tensor memory");
    return set_once(request.tv, parameter::tv, held.tv);
  }
  const Object subject = evaluate_object(expression.text, *expression.source, run_time_values).object;
  if (subject.as<CuteCopy>() != nullptr || subject.as<CuteCopyAtom>() != nullptr) return set_copy(request, subject);
  if (subject.as<CuteMma>() == nullptr && subject.as<CuteMmaAtom>() == nullptr) {
    return set_once(request.layout, parameter::layout, to_value(subject));
  }
  set_once(request.tile.mma, parameter::mma, NamedAtom());
  set_mma(request.tile, subject);
}

std::size_t choose_word(Name name, const std::string& text, const std::vector<std::string>& words) {
  std::string all;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (lower_case(words[i]) == lower_case(text)) return i;
    all += (i == 0 ? "" : ", ") + words[i];
  }
  throw InputError(name + ": " + in_quotes(text) + " is not one of " + all);
}

Choice<Operand> operand_choice() {
  return {parameter::operand, {{"A", Operand::a}, {"B", Operand::b}, {"C", Operand::c}, {"E", Operand::e}}};
}

Choice<GlobalOrder> global_order_choice() {
  using enum GlobalOrder;
  return {parameter::global_order, {{"row", row}, {"col", col}, {"m", m}, {"n", n}, {"k", k}}};
}

Choice<int> arch_choice() {
  return {parameter::arch, {{"sm_80", 80}, {"sm_86", 86}, {"sm_89", 89}, {"sm_90", 90}, {"sm_90a", 90}}};
}

Choice<draw::Colouring> colour_choice() {
  return {parameter::colour, {{"lane", draw::Colouring::lane}, {"warp", draw::Colouring::warp}}};
}

Choice<draw::View::Topic> view_choice() {
  using enum draw::View::Topic;
  return {
      parameter::only,
      {{"layout", layout}, {"memory", memory}, {"addresses", addresses}, {"registers", registers}, {"banks", banks}}};
}

}  // namespace heddle::analysis
