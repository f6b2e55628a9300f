// Checks a checkpoint's tensors against one another, and packs them.
#include "ops/gemm/pack.hpp"

#include <algorithm>
#include <numeric>

#include "ops/core/parts.hpp"
#include "ops/core/refusals.hpp"
#include "ops/core/single_kernel.hpp"

namespace heddle::ops {
namespace {

std::int64_t group_size(const QuantizedWeight& weight) {
  return weight.group == 0 || weight.group >= weight.k ? std::max<std::int64_t>(weight.k, 1) : weight.group;
}
std::int64_t group_count(const QuantizedWeight& weight) {
  return std::max<std::int64_t>(ceil_div(weight.k, group_size(weight)), 1);
}

void check_tensor(const char* name, const ConstMatrixView& view, std::int64_t rows, std::int64_t cols,
                  std::int64_t batch) {
  if (static_cast<unsigned>(view.type) >= type_count || bits(view.type) < 8 || bits(view.type) > 32)
    refuse(name, " must have elements of 8 to 32 bits");
  if (view.rows != rows || view.cols != cols)
    refuse(name, " is ", size_of(view), ", but must be ", i64{rows}, 'x', i64{cols});
  if (view.batch != batch && view.batch != 1)
    refuse(name, " has a batch of ", i64{view.batch}, ", but there are ", i64{batch}, " weights");
  if (!is_empty(view)) check_memory(name, view);
}

/// Checks that it holds rows x cols numbers of this type.
CodeMatrix code_matrix(const char* name, const Codes& codes, Type type, std::int64_t rows, std::int64_t cols,
                       std::int64_t batch) {
  check_tensor(name, codes.words, codes.words.rows, codes.words.cols, batch);
  if (codes.packing > Packing::along_n_awq) refuse(name, " has no valid packing");
  const Type given = codes.words.type;
  const bool is_packed = codes.packing != Packing::none && bits(given) > bits(type);
  if (is_packed ? !is_integer(given) : !is_integer(type) && given != type && !(type == Type::e2m1 && given == Type::u8))
    refuse(name, " is ", given, ", which cannot hold numbers in ", type);
  if (codes.packing == Packing::along_n_awq && bits(given) != 8 * bits(type))
    refuse(name, " must have eight numbers in each element, to be in AWQ's order");
  const int shift = is_packed ? floor_log2(bits(given) / bits(type)) : 0;
  const CodeMatrix matrix{.words = typed_argument(codes.words),
                          .bits = bits(type),
                          .row_shift = codes.packing == Packing::along_k ? 0 : shift,
                          .col_shift = codes.packing == Packing::along_k ? shift : 0,
                          .awq_order = codes.packing == Packing::along_n_awq,
                          .offset = codes.offset};
  check_tensor(name, codes.words, ceil_div(rows, 1 << matrix.row_shift), ceil_div(cols, 1 << matrix.col_shift), batch);
  return matrix;
}

/// All of the kernel's arguments that describe its source, which this checks.
PackArguments source_arguments(const QuantizedWeight& weight, const WeightNames& names) {
  const std::int64_t n = weight.n, batch = weight.values.words.batch;
  PackArguments arguments;
  arguments.values = code_matrix(names.values, weight.values, weight.type, n, weight.k, batch);
  // A signed byte is stored as the unsigned one that is 128 more.
  if (weight.type == Type::s8 && !weight.sparse) arguments.values.offset += 128;
  if (weight.scales) {
    const std::int64_t rows = weight.scales->rows;
    const bool in_blocks = rows != n && rows != 1 && rows == ceil_div(n, 128);
    check_tensor(names.scales, *weight.scales, rows == 1 || in_blocks ? rows : n, group_count(weight), batch);
    arguments.scales = typed_argument(*weight.scales);
    arguments.scale_rows = in_blocks ? 128 : 1;
    arguments.scale_cols = static_cast<int>(group_size(weight));
  }
  if (weight.zeros) {
    if (!weight.scales || weight.type == Type::s8) refuse(names.zeros, " needs scales, and values that are unsigned");
    arguments.zeros =
        code_matrix(names.zeros, *weight.zeros, weight.type, weight.scales->rows, group_count(weight), batch);
  }
  if (weight.factors) {
    check_tensor(names.factors, *weight.factors, weight.factors->rows == 1 ? 1 : n, 1, batch);
    arguments.factors = typed_argument(*weight.factors);
    arguments.factors_divide = weight.factors_divide;
  }
  return arguments;
}

/// For each weight in turn, the elements of K sorted by group. It is empty if they all have that order already.
std::vector<int> order_by_group(runtime::Device& device, const QuantizedWeight& weight, const WeightNames& names) {
  if (!weight.group_indices || weight.k == 0) return {};
  const ConstMatrixView view = as_matrix(names.group_indices, *weight.group_indices);
  const std::int64_t k = weight.k, batch = weight.values.words.batch;
  if (view.rows != k || view.cols != batch)
    refuse(names.group_indices, " is ", size_of(view), ", but must be ", i64{k}, 'x', i64{batch});
  if (batch == 0) return {};
  check_memory(names.group_indices, view);
  const Span span = span_of(view);
  const auto* const data = static_cast<const std::byte*>(view.data);
  const auto before = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(data) - span.first);
  std::vector<std::int64_t> copy(ceil_div(span.bytes, 8));
  device.synchronize();
  device.download(copy.data(), data - before, span.bytes);
  IndexArgument indices = argument(*weight.group_indices);
  indices.data = reinterpret_cast<const std::byte*>(copy.data()) + before;

  std::vector<int> order(k * batch);
  bool is_permuted = false;
  for (std::int64_t b = 0; b < batch; ++b) {
    const std::span<int> columns(order.data() + b * k, k);
    std::iota(columns.begin(), columns.end(), 0);
    std::ranges::stable_sort(columns, {}, [&](int column) { return indices(column, b); });
    for (std::int64_t i = 0; i < k; ++i) {
      if (indices(columns[i], b) != i / group_size(weight)) {
        refuse(names.group_indices, " must put ", i64{group_size(weight)}, " columns in each group from 0 to ",
               i64{group_count(weight) - 1}, ", but column ", columns[i], " is in group ", indices(columns[i], b),
               ", which leaves group ", i64{i / group_size(weight)}, " with another number");
      }
      is_permuted |= columns[i] != i;
    }
  }
  return is_permuted ? order : std::vector<int>{};
}

PackedWeight packed_form(const QuantizedWeight& weight, bool permuted, const WeightNames& names) {
  PackedWeight packed{.format = {weight.type == Type::s8 && !weight.sparse ? Type::u8 : weight.type, weight.sparse},
                      .n = weight.n,
                      .k = weight.k,
                      .batch = weight.values.words.batch};
  check_format(names.values, packed);
  if (weight.group < 0 || (group_count(weight) > 1 && weight.group % 16 != 0))
    refuse("a group has ", i64{weight.group}, " elements, but must have a multiple of 16");
  // A larger group is stored as several that have the same scale.
  const bool has_groups = weight.scales && (group_count(weight) > 1 || weight.zeros);
  if (has_groups) packed.format.group = group_count(weight) > 1 ? static_cast<int>(std::gcd(weight.group, 128)) : 128;
  if (weight.scales) packed.format.scales = weight.scales->type;
  packed.format.zeros = weight.zeros.has_value();
  packed.format.factors = weight.factors || (weight.scales && !has_groups);
  packed.format.permuted = permuted;
  check_format("the weight", packed);
  if (!has_groups) packed.format.scales = PackedFormat{}.scales;
  return packed;
}

[[noreturn]] void refuse_fault(std::uint64_t fault, const QuantizedWeight& weight, const WeightNames& names) {
  const auto index = static_cast<std::int64_t>(fault / 4);
  Text place = text("row ", i64{index / weight.k % weight.n});
  if (weight.values.words.batch > 1) place << " of weight " << i64{index / weight.k / weight.n};
  const i64 col = index % weight.k, most = (1 << bits(weight.type)) - 1;
  switch (static_cast<PackingFault>(fault % 4)) {
    case PackingFault::value:
      refuse(names.values, " is not a whole number that ", weight.type, " holds in ", place, ", column ", col);
    case PackingFault::zero:
      refuse(names.zeros, " is not a whole number from 0 to ", most, " in ", place, ", group ", col);
    case PackingFault::not_finite: refuse(names.values, " is not finite in ", place, ", column ", col);
    default:
      refuse(names.values, " is not 2:4 sparse: more than two are not zero in ", place, ", columns ", col, " to ",
             std::min<i64>(col + 4, weight.k) - 1);
  }
}

}  // namespace

PackingWork packing_work(const PackedWeight& weight) {
  const std::int64_t row_groups = ceil_div(weight.n, 16), lines = parts_of(weight).planes[0].rows;
  return {static_cast<u32>(row_groups), static_cast<u32>(lines), static_cast<u64>(row_groups * lines * weight.batch)};
}

PackedWeight packed_like(runtime::Device& device, const QuantizedWeight& weight, const WeightNames& names) {
  return within("pack", [&] {
    packed_form(weight, false, names);
    source_arguments(weight, names);
    return packed_form(weight, !order_by_group(device, weight, names).empty(), names);
  });
}

void pack(runtime::Device& device, const QuantizedWeight& weight, const PackedWeight& packed, Stream stream,
          const WeightNames& names) {
  within("pack", [&] {
    if (device.is_capturing(stream) || KernelCollector::of_this_thread() != nullptr)
      refuse("it waits for its own kernel, so it cannot be captured or be part of a warm-up");
    packed_form(weight, false, names);
    PackArguments arguments = source_arguments(weight, names);
    const std::vector<int> order = order_by_group(device, weight, names);
    const PackedWeight form = packed_form(weight, !order.empty(), names);
    if (packed.format != form.format || packed.n != form.n || packed.k != form.k || packed.batch != form.batch)
      refuse("the packed weight is not the one that packed_like gives");
    check_memory("the packed weight", packed);
    for (const ConstMatrixView& source :
         {weight.values.words, weight.scales.value_or(ConstMatrixView{}), weight.zeros.value_or(Codes{}).words,
          weight.factors.value_or(ConstMatrixView{})}) {
      if (!is_empty(source) && overlap(source, memory_of(packed))) refuse("the packed weight overlaps its source");
    }
    if (is_empty(memory_of(packed))) return;

    // The gaps between the parts are cleared, so that equal weights have equal bytes.
    device.synchronize();
    device.fill(packed.data, 0, packed_bytes(packed));
    arguments.work = packing_work(packed);
    arguments.to = argument(packed);
    for (std::int64_t b = 0; !order.empty() && b < packed.batch; ++b) {
      device.upload(static_cast<int*>(arguments.to.order.data) + b * arguments.to.order.batch_stride,
                    &order[b * packed.k], packed.k * sizeof(int));
    }
    if (arguments.work.count == 0) return;
    const runtime::Buffer fault_on_device(device, sizeof(std::uint64_t));
    device.fill(fault_on_device.data(), 0, sizeof(std::uint64_t));
    arguments.fault = static_cast<unsigned long long*>(fault_on_device.data());
    Parameters parameters;
    parameters.add(arguments);
    constexpr int threads = 32 * PackingWork::warps;
    const KernelOfParts kernel{.entry = "heddle_pack",
                               .skeleton = part_source(PackConfig{packed.format}),
                               .values = {{"", "PackArguments"}},
                               .most_threads = threads};
    run_kernel(
        device, key_of(kernel.entry, packed.format), [&] { return kernel_source(kernel); },
        static_cast<std::int64_t>(ceil_div(arguments.work.count, PackingWork::warps)), threads, parameters, stream);
    std::uint64_t fault = 0;
    device.synchronize();
    device.download(&fault, fault_on_device.data(), sizeof fault);
    if (fault != 0) refuse_fault(~fault, weight, names);
  });
}

}  // namespace heddle::ops

heddle::PackedWeight heddle::packed_like(const QuantizedWeight& weight, Stream stream) {
  return ops::packed_like(runtime::current_gpu(stream), weight);
}

void heddle::pack(const QuantizedWeight& weight, const PackedWeight& packed, Stream stream) {
  ops::pack(runtime::current_gpu(stream), weight, packed, stream);
}
