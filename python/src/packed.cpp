// Packing, unpacking and quantising.
#include "packed.hpp"

#include "operands.hpp"
#include "ops/gemm/pack.hpp"
#include "ops/gemm/quantize.hpp"

namespace heddle::python {
namespace {

nb::tuple form_of(const PackedWeight& weight) {
  const auto& [values, sparse, group, scales, zeros, factors, permuted] = weight.format;
  return nb::make_tuple(weight.n, weight.k, static_cast<int>(values), int{sparse}, group, static_cast<int>(scales),
                        int{zeros}, int{factors}, int{permuted});
}

PackedWeight weight_of_form(nb::handle form) {
  if (nb::len(form) != 9) raise_value_error("a packed weight's form has 9 numbers");
  const auto at = [&](int index) { return nb::cast<int>(form[index]); };
  return {.format = {static_cast<Type>(at(2)), at(3) != 0, at(4), static_cast<Type>(at(5)), at(6) != 0, at(7) != 0,
                     at(8) != 0},
          .n = at(0),
          .k = at(1)};
}

/// The keywords are a description from _checkpoints.py. Each tensor comes as a pair of its name and itself.
nb::tuple pack(const Library& library, const nb::dict& given) {
  const Keywords keywords(given);
  Call call(library, keywords["values"][1]);
  std::array<std::string, 5> names;
  int rank = 0;
  const auto tensor = [&](const char* keyword, std::string& name) -> std::optional<ConstMatrixView> {
    if (!keywords[keyword].is_valid()) return std::nullopt;
    name = string_of(keywords[keyword][0]);
    const Array array = call.input(name.c_str(), keywords[keyword][1]);
    rank = std::max(rank, array.rank);
    return matrices_of(name.c_str(), array);
  };
  const auto number = [&](const char* keyword) { return std::llround(keywords.number(keyword, 0)); };
  QuantizedWeight weight{.n = number("n"),
                         .k = number("k"),
                         .type = static_cast<Type>(number("type")),
                         .values = {tensor("values", names[0]).value(), static_cast<Packing>(number("packing"))},
                         .scales = tensor("scales", names[1]),
                         .group = number("group"),
                         .factors = tensor("factors", names[4]),
                         .factors_divide = keywords.flag("factors_divide"),
                         .sparse = keywords.flag("sparse")};
  if (weight.scales && weight.scales->type == Type::u8) weight.scales->type = Type::e8m0;
  if (const std::optional<ConstMatrixView> zeros = tensor("zeros", names[2]))
    weight.zeros = {*zeros, static_cast<Packing>(number("zeros_packing")), static_cast<int>(number("zeros_offset"))};
  if (keywords["group_indices"].is_valid()) {
    names[3] = string_of(keywords["group_indices"][0]);
    weight.group_indices = call.indices(names[3].c_str(), keywords["group_indices"][1], 2);
  }
  const ops::WeightNames called{names[0].c_str(), names[1].c_str(), names[2].c_str(), names[3].c_str(),
                                names[4].c_str()};

  PackedWeight packed;
  call.run(0, [&](runtime::Device& device, Stream /*stream*/) { packed = ops::packed_like(device, weight, called); });
  const std::int64_t shape[] = {packed.batch, ops::parts_of(packed).bytes_each};
  const nb::object bytes = call.new_array(std::span(shape).last(rank - 1), Type::u8);
  packed.data = call.output("the packed weight", bytes).data;
  // Packing an element takes the emulator about as long as a thousand operations of a product.
  call.run(1e3 * static_cast<double>(packed.n * packed.k * packed.batch),
           [&](runtime::Device& device, Stream stream) { ops::pack(device, weight, packed, stream, called); });
  return nb::make_tuple(bytes, form_of(packed));
}

/// With `as_stored`, it gives the values with no zeros, scales or factors.
nb::object unpack(const Library& library, nb::handle bytes, nb::handle form, nb::handle dtype, bool as_stored) {
  Call call(library, bytes);
  const Array storage = call.input("the packed weight", bytes);
  const PackedWeight weight = packed_weight("the packed weight", storage, form);
  const std::int64_t shape[] = {weight.batch, weight.n, weight.k};
  nb::object result = call.new_array(std::span(shape).last(storage.rank + 1), dtype_named("dtype", dtype));
  const MatrixView view = matrices_of("the result", call.output("the result", result));
  call.run(0, [&](runtime::Device& device, Stream stream) {
    (as_stored ? ops::unpack_values : ops::dequantize)(device, weight, view, stream);
  });
  return result;
}

/// The first byte, the rows and the columns of the scales, the zeros, the factors and the order, in each weight.
nb::list packed_parts(nb::handle form) {
  const PackedWeight weight = weight_of_form(form);
  ops::check_format("the packed weight", weight);
  const ops::PackedParts parts = ops::parts_of(weight);
  nb::list places;
  for (const ConstMatrixView& part : {parts.planes[1], parts.planes[2], parts.factors, parts.order})
    places.append(nb::make_tuple(reinterpret_cast<std::uintptr_t>(part.data), part.rows, part.cols));
  return places;
}

nb::tuple quantize(const Library& library, nb::handle x_object, nb::handle dtype, nb::handle scale_dtype,
                   std::int64_t block_rows, std::int64_t block_cols) {
  Call call(library, x_object);
  const Array x = call.input("x", x_object);
  if (x.rank < 2)
    raise_value_error("x has the shape ", shape_text(x.shape()).c_str(), ", but must have rows and columns");
  if (block_rows < 1 || block_cols < 1)
    raise_value_error("block is (", i64{block_rows}, ", ", i64{block_cols}, "), but its extents must be positive");
  const Product whole{.batch_rank = x.rank - 2, .extents = x.extents, .m = x.shape().end()[-2], .n = x.shape().back()};
  Product blocks = whole.with_cols(ceil_div(whole.n, std::min(block_cols, ops::max_extent)));
  blocks.extents[x.rank - 2] = blocks.m = ceil_div(whole.m, std::min(block_rows, ops::max_extent));
  const nb::object values = call.new_array(whole.shape(), dtype_named("dtype", dtype));
  const nb::object scales = call.new_array(blocks.shape(), dtype_named("scale_dtype", scale_dtype));

  ConstMatrixView x_view;
  MatrixView values_view, scales_view;
  Operands operands(call);
  operands.add(operand_of("x", x, true, true, whole), x_view);
  operands.add(written("values", call.output("values", values), whole), values_view);
  Operand of_blocks = written("scales", call.output("scales", scales), blocks);
  of_blocks.has_m = block_rows == 1;  // Otherwise a batch must not be folded into the rows.
  operands.add(of_blocks, scales_view);
  operands.run(whole, 0, [&](runtime::Device& device, Stream stream) {
    x_view.rows = values_view.rows;
    if (x_view.batch == 1) x_view = x_view.batched(values_view.batch, 0);
    ops::quantize(device, x_view, values_view, scales_view, {block_rows, block_cols, stream});
  });
  return nb::make_tuple(values, scales);
}

}  // namespace

PackedWeight packed_weight(const char* name, const Array& bytes, nb::handle form) {
  PackedWeight weight = weight_of_form(form);
  weight.data = bytes.data;
  weight.batch = bytes.rank == 2 ? bytes.extents[0] : 1;
  ops::check_format(name, weight);
  const std::int64_t each = ops::parts_of(weight).bytes_each;
  const bool fits = bytes.type == Type::u8 && (bytes.rank == 1 || bytes.rank == 2) && bytes.shape().back() == each;
  if (!fits || (each > 0 && (bytes.strides[bytes.rank - 1] != 1 || (weight.batch > 1 && bytes.strides[0] != each))))
    raise_value_error("the data of ", name, " must be contiguous uint8, with ", i64{each}, " for each weight");
  return weight;
}

void bind_packed(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("pack", pack);
  module.def("unpack", unpack, any, any, any, any, any);
  module.def("packed_parts", packed_parts);
  module.def("quantize", quantize, any, any, any, any, any, any);
}

}  // namespace heddle::python
