#include "analysis/cute/write.hpp"

#include <algorithm>
#include <cctype>

#include "analysis/cute/element_types.hpp"
#include "analysis/cute/instructions.hpp"
#include "analysis/cute/tiled.hpp"
#include "analysis/modes.hpp"
#include "analysis/shapes.hpp"
#include "heddle/layout/cute_source.hpp"
#include "runtime/text.hpp"

namespace heddle::analysis {
namespace {

using Form = Declared::Form;

std::string upper_case(std::string words) {
  for (char& c : words) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return words;
}

std::string cpp_layout(const Layout& layout) { return to_cute_source(layout).c_str(); }
std::string python_type(Type type) { return "cutlass." + element_type_of(type).python_name; }

// NOLINTBEGIN(misc-no-recursion): the evaluator bounds the depth of a value.

std::string python_value(const Value& value);

std::string python_tuple(const Value& whole) {
  const Values modes = modes_of(whole);
  std::string all;
  for (const Value& mode : modes) all += (all.empty() ? "" : ", ") + python_value(mode);
  return "(" + all + (modes.size() == 1 ? ",)" : ")");
}

/// Whether a tiler's entry is n:1, which is written n.
bool is_plain_extent(const Layout& layout) { return layout == Layout(size(layout), 1) || layout == Layout(); }

std::string python_layout(const Layout& layout) {
  std::string plain = "cute.make_layout(" + python_value(accepted(shape(layout))) +
                      ", stride=" + python_value(accepted(stride(layout))) + ")";
  if (layout == bare(layout)) return plain;
  const auto [bits, base, shift] = layout.swizzle;
  return str("cute.make_composed_layout(cute.make_swizzle(", bits, ", ", base, ", ", shift, "), ", layout.origin,
             ", ") +
         plain + ")";
}

/// A layout here is an entry of a tiler.
std::string python_value(const Value& value) {
  if (const auto* layout = std::get_if<Layout>(&value))
    return is_plain_extent(*layout) ? str(size(*layout)) : python_layout(*layout);
  if (value == Value(Tuple(_))) return "None";
  return std::holds_alternative<i64>(value) ? to_string(value) : python_tuple(value);
}

/// The type of an integer, of `_`, of a layout in a tiler, or of a list of those under the given template.
std::string cpp_value(const Value& value, const char* list) {
  const auto* layout = std::get_if<Layout>(&value);
  if (layout != nullptr && !is_plain_extent(*layout)) return cpp_layout(*layout);
  if (value == Value(Tuple(_))) return "Underscore";
  if (layout != nullptr || std::holds_alternative<i64>(value)) {
    Text out;
    detail::write_cute_integer(out, layout != nullptr ? size(*layout) : to_integer(value));
    return out.c_str();
  }
  std::string all;
  for (const Value& mode : modes_of(value)) all += (all.empty() ? "" : ",") + cpp_value(mode, list);
  return list + ("<" + all + ">");
}

// NOLINTEND(misc-no-recursion)

std::string python_source(const CuteMmaAtom& given) {
  const MmaAtom& atom = given.named.mma;
  if (atom.kind == MmaAtom::Kind::fma) return "cute.nvgpu.MmaUniversalOp(" + python_type(atom.c) + ")";
  const std::string shape = str('(', atom.m, ", ", atom.n, ", ", atom.k, ')');
  const std::string types = python_type(atom.a) + ", " + python_type(atom.c) + ", " + shape;
  if (atom.kind == MmaAtom::Kind::mma) {
    if (atom.a == Type::tf32) return "cute.nvgpu.warp.MmaTF32Op(" + shape + ")";
    return (bits(atom.a) == 16 ? "cute.nvgpu.warp.MmaF16BF16Op(" : "cute.nvgpu.warp.MmaFP8Op(") + types + ")";
  }
  const std::string space = "cute.nvgpu.warpgroup.";
  std::string words = bits(atom.a) == 16 ? "MmaF16BF16Op(" + types
                                         : (is_integer(atom.a) ? "MmaI8Op(" : "MmaF8Op(") + python_type(atom.a) + ", " +
                                               python_type(atom.b) + ", " + python_type(atom.c) + ", " + shape;
  words += ", " + space +
           (given.named.place_of_a == NamedAtom::PlaceOfA::registers ? "OperandSource.RMEM" : "OperandSource.SMEM");
  for (const std::optional<bool>& transposed : given.transposed) {
    words += ", " + space + (transposed.value_or(false) ? "OperandMajorMode.MN" : "OperandMajorMode.K");
  }
  return space + words + ")";
}

std::string python_source(const CuteMma& mma) {
  return "cute.make_tiled_mma(" + python_source(mma.atom) + ", " + python_layout(mma.mma.grid) +
         ", permutation_mnk=" + python_value(permutations_of(mma.mma)) + ")";
}

std::string python_source(const CuteCopyAtom& atom) {
  const CopyAtom& instruction = atom.instruction;
  std::string operation = "CopyUniversalOp()";
  if (instruction.is_matrix()) {
    operation = str(instruction.kind == CopyAtom::Kind::load_matrix ? "warp.Ld" : "warp.St",
                    "Matrix8x8x16bOp(transpose=", instruction.transposed ? "True" : "False",
                    ", num_matrices=", instruction.bytes / 4, ')');
  } else if (instruction.kind == CopyAtom::Kind::async) {
    operation = str("cpasync.CopyG2SOp(", atom.caches_globally ? "cute.nvgpu.cpasync.LoadCacheMode.GLOBAL)" : ")");
  }
  const bool has_width = !instruction.is_matrix() && !atom.vectorises;
  return "cute.make_copy_atom(cute.nvgpu." + operation + ", cutlass." + atom.element->python_name +
         (has_width ? str(", num_bits_per_copy=", 8 * instruction.bytes, ')') : ")");
}

/// The layouts of the threads and of the values from which `make_tiled_copy` makes this copy, if there are such.
std::optional<std::pair<Layout, Layout>> patches_of(const CuteCopy& copy) {
  if (rank(copy.tiler) != 2) return std::nullopt;
  const i64 rows = size(mode(copy.tiler, 0).tree);
  const i64 cols = size(mode(copy.tiler, 1).tree);
  const i64 threads = size(mode(copy.tv, 0));
  const i64 last = copy.tv(0, size(mode(copy.tv, 1)) - 1);
  const i64 patch_rows = last % rows + 1;
  const i64 patch_cols = last / rows + 1;
  const Layout holder = right_inverse(copy.tv);
  if (size(holder) != rows * cols || rows % patch_rows != 0 || cols % patch_cols != 0) return std::nullopt;
  const Layout by_thread = coalesce_modes(composition(
      holder, make_layout(Layout(rows / patch_rows, patch_rows), Layout(cols / patch_cols, patch_cols * rows))));
  const Layout by_value =
      coalesce_modes(composition(make_layout(Layout(threads, 0), Layout(size(holder) / threads, 1)),
                                 composition(holder, make_layout(Layout(patch_rows, 1), Layout(patch_cols, rows)))));
  if (!by_thread.ok() || !by_value.ok() || !detail::is_permutation(by_thread) || !detail::is_permutation(by_value))
    return std::nullopt;
  const auto [tiler, tv] = make_layout_tv(by_thread, by_value);
  if (!same_function(tv, copy.tv) || to_tiler(tiler) != copy.tiler) return std::nullopt;
  return std::pair(by_thread, by_value);
}

std::string python_source(const CuteCopy& copy) {
  const std::string atom = python_source(copy.atom) + ", ";
  if (copy.mma) {
    return str("cute.make_tiled_copy_", copy.operand, '(') + atom +
           (copy.mma->declared ? copy.mma->declared->name : python_source(*copy.mma)) + ")";
  }
  if (const auto patches = patches_of(copy)) {
    return "cute.make_tiled_copy_tv(" + atom + python_layout(patches->first) + ", " + python_layout(patches->second) +
           ")";
  }
  return "cute.make_tiled_copy(" + atom + python_layout(copy.tv) + ", " + python_value(copy.tiler) + ")";
}

/// An expression that makes the copy. With `by_name` it may mention the tiled MMA's name.
std::string cpp_expression(const CuteCopy& copy, bool by_name) {
  const std::string atom = cute_type(copy.atom) + "{}, ";
  if (copy.mma) {
    const std::optional<Declared>& declared = copy.mma->declared;
    const std::string mma =
        by_name && declared ? declared->name + (declared->form == Form::type ? "{}" : "") : cute_type(*copy.mma) + "{}";
    return str("make_tiled_copy_", copy.operand, '(') + atom + mma + ")";
  }
  if (const auto patches = patches_of(copy)) {
    return "make_tiled_copy(" + atom + cpp_layout(patches->first) + "{}, " + cpp_layout(patches->second) + "{})";
  }
  return "TiledCopy<" + cute_type(copy.atom) + ", " + cpp_layout(copy.tv) + ", " + cpp_value(copy.tiler, "Tile") +
         ">{}";
}

std::string type_of_expression(const std::string& expression) {
  return expression.ends_with("{}") ? expression.substr(0, expression.size() - 2) : "decltype(" + expression + ")";
}

std::string statement(const Declared& declared, const std::string& expression) {
  if (declared.form == Form::python) return declared.name + " = " + expression;
  if (declared.form == Form::variable) return "auto " + declared.name + " = " + expression + ";";
  return "using " + declared.name + " = " + type_of_expression(expression) + ";";
}

/// The call of `tile_to_shape` on one of the hardware's atoms that gives these offsets, if there is one.
std::optional<std::string> tiled_hardware_atom(const Layout& layout, const ElementType& element, bool in_python) {
  const Value extents = product_each(accepted(shape(layout)));
  for (const char* kind : {"k_sw128", "k_sw64", "k_sw32", "k_inter", "mn_sw128", "mn_sw64", "mn_sw32", "mn_inter"}) {
    for (const i64 first : {0, 1}) {
      Values order = {first, 1 - first};
      while (std::ssize(order) < rank(layout)) order.emplace_back(std::ssize(order));
      const Layout tiled =
          tile_to_shape(*shared_layout_atom(kind, element.bits), to_tuple(extents), to_tuple(join(order)));
      if (!tiled.ok() || !same_function(tiled, layout)) continue;
      if (in_python) {
        return "cute.tile_to_shape(cute.nvgpu.warpgroup.make_smem_layout_atom(cute.nvgpu.warpgroup."
               "SmemLayoutAtomKind." +
               upper_case(kind) + ", cutlass." + element.python_name + "), " + python_value(extents) + ", " +
               python_value(join(order)) + ")";
      }
      return "tile_to_shape(GMMA::Layout_" + upper_case(kind) + "_Atom<" + element.cpp_name + ">{}, " +
             cpp_value(extents, "Shape") + "{}, " + cpp_value(join(order), "Step") + "{})";
    }
  }
  return std::nullopt;
}

}  // namespace

std::string cute_type(const CuteMmaAtom& atom) {
  const MmaAtom& mma = atom.named.mma;
  std::string name = str(cute_name(mma));
  if (mma.is_wgmma() && atom.named.place_of_a == NamedAtom::PlaceOfA::shared) name.replace(name.find("_RS"), 3, "_SS");
  if (mma.is_wgmma() && bits(mma.a) == 16) {
    const auto major = [&](int i) { return atom.transposed[i].value_or(false) ? "GMMA::Major::MN" : "GMMA::Major::K"; };
    name += str('<', major(0), ", ", major(1), '>');
  } else if (mma.is_wgmma() && !is_integer(mma.a)) {
    name += "<>";
  }
  return "MMA_Atom<" + name + ">";
}

std::string cute_type(const CuteMma& mma) {
  return "TiledMMA<" + cute_type(mma.atom) + ", " + cpp_layout(mma.mma.grid) + ", " +
         cpp_value(permutations_of(mma.mma), "Tile") + ">";
}

std::string cute_type(const CuteCopyAtom& atom) {
  const CopyAtom& instruction = atom.instruction;
  if (instruction.bytes == 0) return instruction.kind == CopyAtom::Kind::async ? "CopyG2SOp()" : "CopyUniversalOp()";
  std::string operation = str(cute_name(instruction));
  if (atom.vectorises) operation = str("AutoVectorizingCopyWithAssumedAlignment<", 8 * instruction.bytes, '>');
  if (atom.caches_globally && instruction.bytes == 16) operation = "SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>";
  return atom.element ? "Copy_Atom<" + operation + ", " + atom.element->cpp_name + ">" : operation;
}

std::string cute_type(const CuteCopy& copy) { return type_of_expression(cpp_expression(copy, false)); }

std::string declaration_of(const Declared& declared, const Layout& layout,
                           const std::optional<ElementType>& hardware_element) {
  const bool in_python = declared.form == Form::python;
  if (hardware_element) {
    if (const auto tiled = tiled_hardware_atom(layout, *hardware_element, in_python))
      return statement(declared, *tiled);
  }
  if (in_python) return statement(declared, python_layout(layout));
  if (layout.swizzle.bits == 0 || layout.origin != 0) return statement(declared, cpp_layout(layout) + "{}");
  const auto [bits, base, shift] = layout.swizzle;
  return statement(declared, str("composition(Swizzle<", bits, ',', base, ',', shift, ">{}, ") +
                                 cpp_layout(unswizzled(layout)) + "{})");
}

std::string declaration_of(const Declared& declared, const CuteMma& mma) {
  return statement(declared, declared.form == Form::python ? python_source(mma) : cute_type(mma) + "{}");
}

std::string declaration_of(const Declared& declared, const CuteCopy& copy) {
  return statement(declared, declared.form == Form::python ? python_source(copy) : cpp_expression(copy, true));
}

}  // namespace heddle::analysis
