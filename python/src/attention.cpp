// attention, its backward pass, and paged_attention.
#include "ops/attention/attention.hpp"

#include <cmath>

#include "operands.hpp"

namespace heddle::python {
namespace {

/// The order of an array's dimensions.
enum class HeadsOrder : std::uint8_t { heads_first, tokens_first, packed };

HeadsView heads_of(const char* name, const Array& array, HeadsOrder order) {
  if (array.rank != (order == HeadsOrder::packed ? 3 : 4)) {
    raise_value_error(name, " has the shape ", shape_text(array.shape()).c_str(), ", but must be ",
                      order == HeadsOrder::packed        ? "tokens x heads x size, as there are offsets"
                      : order == HeadsOrder::heads_first ? "batch x heads x length x size"
                                                         : "batch or pages x tokens x heads x size");
  }
  const auto &extents = array.extents, &strides = array.strides;
  if (order == HeadsOrder::packed)
    return {array.data, array.type, 1, extents[1], extents[0], extents[2], 0, strides[1], strides[0], strides[2]};
  const int head = order == HeadsOrder::heads_first ? 1 : 2, token = 3 - head;
  return {array.data, array.type, extents[0],    extents[head],  extents[token],
          extents[3], strides[0], strides[head], strides[token], strides[3]};
}

/// One number, or a vector of them, as a column.
MatrixView column_of(const char* name, const Array& array) {
  if (array.rank > 1)
    raise_value_error(name, " has the shape ", shape_text(array.shape()).c_str(),
                      ", but must have a number for each head");
  return {array.data, array.type, array.rank == 0 ? 1 : array.extents[0], 1, array.rank == 0 ? 0 : array.strides[0]};
}

/// The arrays and the keywords of a call of any pass.
class AttentionReader {
 public:
  AttentionReader(const Library& library, const nb::tuple& arrays, const nb::dict& given, bool is_paged)
      : call(library, arrays[0]),
        keywords(given),
        order_(is_paged                               ? HeadsOrder::tokens_first
               : keywords["query_offsets"].is_valid() ? HeadsOrder::packed
                                                      : HeadsOrder::heads_first),
        q(input("q", arrays[0])),
        k(input(is_paged ? "k_pages" : "k", arrays[1])),
        v(input(is_paged ? "v_pages" : "v", arrays[2])) {
    const std::string causal = keywords.words("causal");
    options.causal = causal == "top_left"       ? Causal::top_left
                     : causal == "bottom_right" ? Causal::bottom_right
                                                : Causal::none;
    options.scale = number("scale");
    options.window = {side("left"), side("right")};
    options.soft_cap = number("soft_cap");
    options.sinks = column("sinks");
    options.query_lengths = list("query_lengths");
    options.key_lengths = list("key_lengths");
    options.query_offsets = list("query_offsets");
    options.key_offsets = list("key_offsets");
    options.scores.source = keywords.words("scores");
    options.sum_order = keywords.choice<SumOrder>("sum_order");
  }

  HeadsView input(const char* name, nb::handle array) { return heads_of(name, call.input(name, array), order_); }
  HeadsView output(const char* name, nb::handle array) { return heads_of(name, call.output(name, array), order_); }

  std::optional<ConstMatrixView> column(const char* name) {
    if (!keywords[name].is_valid()) return std::nullopt;
    return column_of(name, call.input(name, keywords[name]));
  }

  /// An array that has the shape of the result without its last dimension, but for packed sequences heads x tokens.
  [[nodiscard]] MatrixView for_each_query(const char* name, const Array& array) const {
    const MatrixView view = matrices_of(name, array, order_ == HeadsOrder::packed ? 2 : 3);
    return order_ == HeadsOrder::tokens_first ? view.transposed() : view;
  }

  /// Makes the results that the caller has not brought, and gives both.
  nb::tuple results(nb::object out, HeadsView& view) {
    std::vector<std::int64_t> shape{q.batch, q.heads, q.length, v.size};
    if (order_ != HeadsOrder::heads_first) std::swap(shape[1], shape[2]);
    if (order_ == HeadsOrder::packed) shape.erase(shape.begin());
    if (out.is_none()) out = call.new_array(shape, q.type);
    view = output("out", out);
    if (!keywords.flag("return_lse")) return nb::make_tuple(out, nb::none());
    shape.pop_back();
    if (order_ == HeadsOrder::packed) std::swap(shape[0], shape[1]);
    const nb::object totals = call.new_array(shape, Type::f32);
    options.log_sum_exp = for_each_query("lse", call.output("lse", totals));
    return nb::make_tuple(out, totals);
  }

  void run(const ops::AttentionCall& pass) {
    const double flops =
        4.0 * static_cast<double>(q.batch * q.heads * q.length) * static_cast<double>(k.length * q.size);
    call.run(flops, [&](runtime::Device& device, Stream stream) {
      options.stream = stream;
      call.lend(options.workspace, [&] { return ops::workspace_bytes(device, pass); });
      ops::run(device, pass);
    });
  }

  Call call;
  Keywords keywords;

 private:
  [[nodiscard]] std::optional<double> number(const char* name) const {
    return keywords[name].is_valid() ? std::optional(keywords.number(name, 0)) : std::nullopt;
  }
  [[nodiscard]] std::optional<std::int64_t> side(const char* name) const {
    const std::optional<double> keys = number(name);
    return keys ? std::optional<std::int64_t>(std::llround(std::clamp(*keys, -0x1p40, 0x1p40))) : std::nullopt;
  }
  std::optional<IndexView> list(const char* name) {
    return keywords[name].is_valid() ? std::optional(call.indices(name, keywords[name], 1)) : std::nullopt;
  }

  HeadsOrder order_;

 public:
  ConstHeadsView q, k, v;
  AttentionOptions options;
};

/// `arrays` are q, k and v.
nb::tuple attend(const Library& library, const nb::tuple& arrays, nb::object out, const nb::dict& given) {
  AttentionReader reader(library, arrays, given, false);
  HeadsView result;
  nb::tuple results = reader.results(std::move(out), result);
  reader.run({reader.q, reader.k, reader.v, result, reader.options});
  return results;
}

/// `arrays` are q, k, v, the two results and the first one's gradient. Those of q, k and v are written to the last
/// three.
void attend_backward(const Library& library, const nb::tuple& arrays, const nb::dict& given) {
  AttentionReader reader(library, arrays, given, false);
  const ConstHeadsView out = reader.input("out", arrays[3]);
  reader.options.log_sum_exp = reader.for_each_query("lse", reader.call.input("lse", arrays[4]));
  AttentionGradients gradients{reader.input("of_out", arrays[5]), reader.output("of_q", arrays[6]),
                               reader.output("of_k", arrays[7]), reader.output("of_v", arrays[8])};
  if (const nb::handle array = reader.keywords["of_sinks"]; array.is_valid())
    gradients.of_sinks = column_of("of_sinks", reader.call.output("of_sinks", array));
  if (const nb::handle array = reader.keywords["of_lse"]; array.is_valid())
    gradients.of_log_sum_exp = reader.for_each_query("of_lse", reader.call.input("of_lse", array));
  reader.run({reader.q, reader.k, reader.v, out, gradients, reader.options});
}

/// `arrays` are q, the pages of k and of v, the page table and the lengths.
nb::tuple attend_to_pages(const Library& library, const nb::tuple& arrays, nb::object out, const nb::dict& given) {
  AttentionReader reader(library, arrays, given, true);
  const PagedCache cache{reader.k,
                         reader.v,
                         reader.call.indices("page_table", arrays[3], 2),
                         reader.call.indices("lengths", arrays[4], 1),
                         reader.column("k_scale"),
                         reader.column("v_scale")};
  HeadsView result;
  nb::tuple results = reader.results(std::move(out), result);
  reader.run({reader.q, cache, result, reader.options});
  return results;
}

}  // namespace

void bind_attention(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("attention", attend, any, any, any, any);
  module.def("attention_backward", attend_backward, any, any, any);
  module.def("paged_attention", attend_to_pages, any, any, any, any);
}

}  // namespace heddle::python
