#include "cli/eval_functions.hpp"

#include <algorithm>
#include <numeric>

#include "heddle/layout/algebra.hpp"
#include "heddle/layout/cute_source.hpp"
#include "heddle/layout/notation.hpp"

namespace heddle::eval {
namespace {

constexpr i64 max_listed_offsets = 1 << 16;

template <class T>
bool holds(const Value& value) {
  return std::holds_alternative<T>(value);
}

[[noreturn]] void wrong_kind(const char* wanted, const Value& value) {
  throw Error(std::string("expected ") + wanted + ", but got the " + kind(value) + " " + to_string(value));
}

bool is_tuple_entry(const Value& value) { return holds<i64>(value) || holds<Tuple>(value); }

int to_index(const Value& value) {
  const i64 index = to_integer(value);
  if (index < 0 || index > Layout::max_leaves) throw Error(text("there is no mode ", index));
  return static_cast<int>(index);
}

/// The mode of the first argument that the others lead to.
Value descend(const Values& arguments) {
  Value part = arguments[0];
  for (const Value& step : std::span(arguments).subspan(1)) {
    if (holds<Tiler>(part)) {
      part = accepted(mode(to_tiler(part), to_index(step)));
    } else if (is_tuple_entry(part)) {
      part = accepted(mode(to_tuple(part), to_index(step)));
    } else {
      part = accepted(mode(to_layout(part), to_index(step)));
    }
  }
  return part;
}

/// The tree of a tuple or a layout, where only the nesting matters.
Layout nesting(const Value& value) { return is_tuple_entry(value) ? to_tuple(value).tree : to_layout(value); }

Value build_layout(const Values& arguments) {
  if (std::ranges::all_of(arguments, is_tuple_entry) && arguments.size() <= 2) {
    if (arguments.size() == 1) return to_layout(arguments[0]);
    return make_layout(to_tuple(arguments[0]), to_tuple(arguments[1]));
  }
  if (arguments.size() == 2 && is_tuple_entry(arguments[0]) && holds<std::string>(arguments[1])) {
    return detail::packed(to_tuple(arguments[0]), std::get<std::string>(arguments[1]) == "LayoutRight");
  }
  detail::LayoutBuilder out;
  out.open();
  for (const Value& part : arguments) out.add(to_layout(part));
  out.close();
  return out.finish();
}

Tuple extents(const Values& arguments) { return to_tuple(join(arguments)); }

Value list_offsets(const Layout& layout) {
  if (size(layout) > max_listed_offsets) throw Error(text("at most ", max_listed_offsets, " offsets can be listed"));
  std::string list;
  for (i64 i = 0; i < size(layout); ++i) list += (i == 0 ? "" : ",") + std::to_string(layout(i));
  return list;
}

struct Function {
  std::string_view name;
  std::string_view parameters;
  std::size_t fewest;
  std::size_t most;
  Value (*apply)(const Values&);
};

constexpr std::size_t any = Layout::max_leaves;

template <Layout (*Operation)(const Layout&)>
constexpr Function unary(std::string_view name) {
  return {name, "layout", 1, 1, [](const Values& a) -> Value { return Operation(to_layout(a[0])); }};
}

template <Layout (*Operation)(const Layout&, const Layout&)>
constexpr Function binary(std::string_view name) {
  return {name, "layout, layout", 2, 2,
          [](const Values& a) -> Value { return Operation(to_layout(a[0]), to_layout(a[1])); }};
}

template <Layout (*Operation)(const Layout&, const Tiler&)>
constexpr Function tiling(std::string_view name) {
  return {name, "layout, layout or tiler", 2, 2,
          [](const Values& a) -> Value { return Operation(to_layout(a[0]), to_tiler(a[1])); }};
}

template <bool Wider>
Value recast(const Values& a) {
  const i64 factor = to_integer(a[1]);
  if (const auto* swizzle = std::get_if<Swizzle>(a.data())) {
    return Wider ? upcast(*swizzle, factor) : downcast(*swizzle, factor);
  }
  return Wider ? upcast(to_layout(a[0]), factor) : downcast(to_layout(a[0]), factor);
}

// clang-format off
constexpr Function functions[] = {
    {"size", "layout or shape[, mode...]", 1, any, [](const Values& a) -> Value { return size(to_layout(descend(a))); }},
    {"cosize", "layout[, mode...]", 1, any, [](const Values& a) -> Value { return cosize(to_layout(descend(a))); }},
    {"rank", "layout, tuple or tiler[, mode...]", 1, any, [](const Values& a) -> Value {
       const Value part = descend(a);
       return i64{holds<Tiler>(part) ? rank(to_tiler(part)) : rank(nesting(part))};
     }},
    {"depth", "layout or tuple[, mode...]", 1, any, [](const Values& a) -> Value {
       return i64{depth(nesting(descend(a)))};
     }},
    {"shape", "layout[, mode...]", 1, any, [](const Values& a) -> Value { return shape(to_layout(descend(a))); }},
    {"stride", "layout[, mode...]", 1, any, [](const Values& a) -> Value { return stride(to_layout(descend(a))); }},
    {"mode", "layout, tuple or tiler, mode...", 2, any, descend},
    {"get", "layout, tuple or tiler, mode...", 2, any, descend},
    {"at", "layout or swizzle, coordinate", 2, 2, [](const Values& a) -> Value {
       if (const auto* swizzle = std::get_if<Swizzle>(a.data())) return (*swizzle)(to_integer(a[1]));
       return at(to_layout(a[0]), to_tuple(a[1]));
     }},
    {"slice", "layout, coordinate", 2, 2, [](const Values& a) -> Value {
       const std::size_t layout = holds<Layout>(a[1]) ? 1 : 0;  // CuTe puts the coordinate first.
       return slice(to_layout(a[layout]), to_tuple(a[1 - layout]));
     }},
    {"offsets", "layout", 1, 1, [](const Values& a) { return list_offsets(to_layout(a[0])); }},
    {"idx2crd", "index, shape", 2, 2, [](const Values& a) -> Value {
       return idx2crd(to_integer(a[0]), to_tuple(a[1]));
     }},
    {"crd2idx", "coordinate, shape[, stride]", 2, 3, [](const Values& a) -> Value {
       return at(to_layout(accepted(build_layout({a.begin() + 1, a.end()}))), to_tuple(a[0]));
     }},
    {"is_injective", "layout", 1, 1, [](const Values& a) -> Value { return is_injective(to_layout(a[0])); }},
    {"same_function", "layout, layout", 2, 2, [](const Values& a) -> Value {
       return same_function(to_layout(a[0]), to_layout(a[1]));
     }},
    {"max_common_vector", "layout, layout", 2, 2, [](const Values& a) -> Value {
       return max_common_vector(to_layout(a[0]), to_layout(a[1]));
     }},
    {"to_cute_source", "layout", 1, 1, [](const Values& a) -> Value {
       return std::string(to_cute_source(to_layout(a[0])).c_str());
     }},

    {"make_layout", "shape[, stride] or layout...", 1, any, build_layout},
    {"make_shape", "entry...", 1, any, [](const Values& a) -> Value { return extents(a); }},
    {"make_stride", "entry...", 1, any, [](const Values& a) -> Value { return extents(a); }},
    {"make_coord", "entry...", 1, any, [](const Values& a) -> Value { return extents(a); }},
    {"make_tiler", "entry...", 1, any, [](const Values& a) -> Value { return join_as_tiler(a); }},
    {"make_tile", "entry...", 1, any, [](const Values& a) -> Value { return join_as_tiler(a); }},
    {"col_major", "extent...", 1, any, [](const Values& a) -> Value { return detail::packed(extents(a), false); }},
    {"row_major", "extent...", 1, any, [](const Values& a) -> Value { return detail::packed(extents(a), true); }},
    binary<append>("append"),
    binary<prepend>("prepend"),
    {"group", "layout, first mode, end mode", 3, 3, [](const Values& a) -> Value {
       return group(to_layout(a[0]), to_index(a[1]), to_index(a[2]));
     }},
    {"unswizzled", "layout", 1, 1, [](const Values& a) -> Value { return unswizzled(to_layout(a[0])); }},

    {"flatten", "layout", 1, 1, [](const Values& a) -> Value { return flatten(to_layout(a[0])); }},
    unary<coalesce>("coalesce"),
    unary<coalesce_modes>("coalesce_modes"),
    unary<filter>("filter"),
    {"composition", "layout or swizzle, layout or tiler", 2, 3, [](const Values& a) {
       return compose(a[0], a.size() == 2 ? a[1] : compose(a[1], a[2]));
     }},
    {"complement", "layout[, bound]", 1, 2, [](const Values& a) -> Value {
       if (a.size() == 1) return complement(to_layout(a[0]));
       return complement(to_layout(a[0]), holds<Tuple>(a[1]) ? size(to_tuple(a[1])) : to_integer(a[1]));
     }},
    unary<right_inverse>("right_inverse"),
    unary<left_inverse>("left_inverse"),
    tiling<logical_divide>("logical_divide"),
    tiling<zipped_divide>("zipped_divide"),
    tiling<tiled_divide>("tiled_divide"),
    tiling<flat_divide>("flat_divide"),
    tiling<logical_product>("logical_product"),
    tiling<zipped_product>("zipped_product"),
    tiling<tiled_product>("tiled_product"),
    tiling<flat_product>("flat_product"),
    binary<blocked_product>("blocked_product"),
    binary<raked_product>("raked_product"),
    {"tile_to_shape", "layout, shape[, order]", 2, 3, [](const Values& a) -> Value {
       if (a.size() == 2) return tile_to_shape(to_layout(a[0]), to_tuple(a[1]));
       return tile_to_shape(to_layout(a[0]), to_tuple(a[1]), to_tuple(a[2]));
     }},
    {"upcast", "layout or swizzle, factor", 2, 2, recast<true>},
    {"downcast", "layout or swizzle, factor", 2, 2, recast<false>},
};
// clang-format on

std::string signature(const Function& function) {
  return std::string(function.name) + "(" + std::string(function.parameters) + ")";
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c == b[j - 1] ? 0 : 1)});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace

const char* kind(const Value& value) {
  constexpr const char* names[] = {"integer", "boolean", "tuple", "layout", "tiler", "swizzle", "text"};
  return names[value.index()];
}

std::string to_string(const Value& value) {
  if (const auto* words = std::get_if<std::string>(&value)) return *words;
  if (const auto* truth = std::get_if<bool>(&value)) return *truth ? "true" : "false";
  Text out;
  if (const auto* number = std::get_if<i64>(&value)) out << *number;
  if (const auto* tuple = std::get_if<Tuple>(&value)) out << *tuple;
  if (const auto* layout = std::get_if<Layout>(&value)) out << *layout;
  if (const auto* tiler = std::get_if<Tiler>(&value)) out << *tiler;
  if (const auto* swizzle = std::get_if<Swizzle>(&value)) out << *swizzle;
  if (out.length == Text::capacity) throw Error(text("the value takes over ", out.length, " characters to write"));
  return out.c_str();
}

Value accepted(Value value) {
  if (const auto* layout = std::get_if<Layout>(&value)) detail::require(*layout);
  if (const auto* tiler = std::get_if<Tiler>(&value)) {
    detail::require(tiler->tree);
    if (tiler->is_underscore()) return Tuple(_);
    if (tiler->is_layout()) return tiler->tree;
  }
  if (const auto* tuple = std::get_if<Tuple>(&value)) {
    detail::require(tuple->tree);
    if (depth(*tuple) == 0 && !detail::has_underscore(*tuple)) return tuple->tree.leaves[0].extent;
  }
  if (const auto* swizzle = std::get_if<Swizzle>(&value); swizzle != nullptr && swizzle->fault()) {
    throw Error(text(swizzle->fault()));
  }
  return value;
}

i64 to_integer(const Value& value) {
  if (!holds<i64>(value)) wrong_kind("an integer", value);
  return std::get<i64>(value);
}

Tuple to_tuple(const Value& value) {
  if (!is_tuple_entry(value)) wrong_kind("an integer or a tuple", value);
  return holds<i64>(value) ? Tuple(std::get<i64>(value)) : std::get<Tuple>(value);
}

Layout to_layout(const Value& value) {
  if (holds<Layout>(value)) return std::get<Layout>(value);
  if (!is_tuple_entry(value)) wrong_kind("a layout", value);
  const Layout layout = make_layout(to_tuple(value));
  detail::require(layout);
  return layout;
}

Tiler to_tiler(const Value& value) {
  if (holds<Tiler>(value)) return std::get<Tiler>(value);
  if (!holds<Layout>(value) && !is_tuple_entry(value)) wrong_kind("a layout or a tiler", value);
  const Tiler tiler = holds<Layout>(value) ? Tiler(std::get<Layout>(value)) : Tiler(to_tuple(value));
  detail::require(tiler.tree);
  return tiler;
}

Tiler join_as_tiler(const Values& entries) {
  Tiler list;
  for (const Value& entry : entries) detail::extend_tiler(list, to_tiler(entry), &entry == entries.data());
  detail::require(list.tree);
  return list;
}

Value join(const Values& entries) {
  if (!std::ranges::all_of(entries, is_tuple_entry)) return join_as_tiler(entries);
  Tuple tuple;
  for (const Value& entry : entries) detail::extend_tree(tuple.tree, to_tuple(entry).tree, &entry == entries.data());
  return accepted(tuple);
}

Value compose(const Value& outer, const Value& inner) {
  if (const auto* swizzle = std::get_if<Swizzle>(&outer)) return accepted(composition(*swizzle, to_layout(inner)));
  if (const auto* origin = std::get_if<i64>(&outer)) {
    Layout layout = to_layout(inner);
    if (layout.swizzle.bits != 0 && *origin != 0) throw Error("an origin goes beneath the swizzle, not before it");
    layout.origin = detail::add(layout.origin, *origin);
    layout.check();
    return accepted(layout);
  }
  if (holds<Layout>(inner)) return accepted(composition(to_layout(outer), to_layout(inner)));
  return accepted(composition(to_layout(outer), to_tiler(inner)));
}

bool is_function(std::string_view name) {
  return std::ranges::find(functions, name, &Function::name) != std::end(functions);
}

std::string_view nearest_function(std::string_view name) {
  const std::string_view start = name.substr(0, 64);
  const auto distance = [start](const Function& function) { return edit_distance(start, function.name); };
  const Function& nearest = *std::ranges::min_element(functions, {}, distance);
  return distance(nearest) <= (start.size() + 2) / 3 ? nearest.name : "";
}

Value call(std::string_view name, const Values& arguments) {
  const Function* function = std::ranges::find(functions, name, &Function::name);
  if (function == std::end(functions)) throw Error("there is no function " + std::string(name));
  if (arguments.size() < function->fewest || arguments.size() > function->most) {
    throw Error(signature(*function) + " cannot take " + std::to_string(arguments.size()) +
                (arguments.size() == 1 ? " argument" : " arguments"));
  }
  try {
    return accepted(function->apply(arguments));
  } catch (const Error& error) {
    // The arguments are shown as values, since they may have come from inner calls.
    std::string shown;
    for (const Value& argument : arguments) shown += (shown.empty() ? "" : ",") + to_string(argument);
    throw Error(std::string(name) + "(" + (shown.size() > 200 ? "..." : shown) + "): " + error.what());
  }
}

std::vector<std::string> signatures() {
  std::vector<std::string> all;
  for (const Function& function : functions) all.push_back(signature(function));
  return all;
}

}  // namespace heddle::eval
