#include "ops/gemm/quantize.hpp"

#include "ops/core/parts.hpp"
#include "ops/core/refusals.hpp"
#include "ops/core/single_kernel.hpp"

namespace heddle::ops {
namespace {

void check_quantize(const ConstMatrixView& x, const ConstMatrixView& values, const ConstMatrixView& scales,
                    const QuantizeOptions& options) {
  check_extents_and_type("x", x);
  if (x.type != Type::f16 && x.type != Type::bf16 && x.type != Type::f32)
    refuse("x is ", x.type, ", but must be f16, bf16 or f32");
  if (options.block_rows < 1 || options.block_cols < 1)
    refuse("a block is ", i64{options.block_rows}, 'x', i64{options.block_cols}, ", but must have an element");
  if (values.rows != x.rows || values.cols != x.cols || values.batch != x.batch)
    refuse("values is ", size_of(values), " and x is ", size_of(x), ", but they must have one size and batch");
  check_quantized("values", values, "scales", scales, options.block_rows, options.block_cols);
  if (is_empty(x)) return;
  check_memory("x", x);
  check_memory("values", values);
  check_memory("scales", scales);
  if (overlaps_itself(values) || overlaps_itself(scales) || overlap(values, scales) || overlap(values, x) ||
      overlap(scales, x))
    refuse("values and scales must not overlap themselves, one another or x");
}

}  // namespace

void check_quantized(const char* values_name, const ConstMatrixView& values, const char* scales_name,
                     const ConstMatrixView& scales, std::int64_t block_rows, std::int64_t block_cols) {
  check_extents_and_type(values_name, values);
  check_scales(scales_name, scales);
  if (!is_fp8(values.type) && values.type != Type::s8)
    refuse(values_name, " is ", values.type, ", but quantised values are e4m3, e5m2 or s8");
  if (scales.type == Type::f16) refuse(scales_name, " is f16, which is too narrow for the scale of a small block");
  const i64 rows = ceil_div(values.rows, std::min(block_rows, max_extent));
  const i64 cols = ceil_div(values.cols, std::min(block_cols, max_extent));
  if (scales.rows != rows || scales.cols != cols)
    refuse(scales_name, " is ", size_of(scales), ", but must be ", rows, 'x', cols, ", with a scale for each block");
  if (scales.batch != values.batch)
    refuse(scales_name, " has a batch of ", i64{scales.batch}, ", and ", values_name, " of ", i64{values.batch});
}

void quantize(runtime::Device& device, const ConstMatrixView& x, const MatrixView& values, const MatrixView& scales,
              const QuantizeOptions& options) {
  within("quantize", [&] { check_quantize(x, values, scales, options); });
  if (is_empty(x)) return;
  const bool by_rows = options.block_rows == 1 && options.block_cols == quantized_block && has_order(x, Order::row) &&
                       has_order(values, Order::row);
  const QuantizeArguments arguments{
      argument(x),
      argument(values),
      argument(scales),
      static_cast<int>(std::min(options.block_rows, x.rows)),
      static_cast<int>(std::min(options.block_cols, x.cols)),
      static_cast<u32>(by_rows ? ceil_div(x.rows, QuantizeRowsConfig::rows) : scales.rows),
      static_cast<u32>(scales.cols)};
  Parameters parameters;
  parameters.add(arguments);
  const KernelKey key{by_rows ? "heddle_quantize_rows" : "heddle_quantize_blocks",
                      {static_cast<int>(x.type), static_cast<int>(values.type), static_cast<int>(scales.type)}};
  const int threads = by_rows ? QuantizeRowsConfig::threads : QuantizeBlocksConfig::threads;
  const auto source = [&] {
    const QuantizingEpilogueConfig output{values.type, scales.type};
    return kernel_source({.entry = key.entry,
                          .skeleton = by_rows ? part_source(QuantizeRowsConfig{x.type, output})
                                              : part_source(QuantizeBlocksConfig{x.type, output}),
                          .values = {{"", "QuantizeArguments"}},
                          .most_threads = threads});
  };
  run_kernel(device, key, source, x.batch * arguments.down * arguments.across, threads, parameters, options.stream);
}

}  // namespace heddle::ops

void heddle::quantize(const ConstMatrixView& x, const MatrixView& values, const MatrixView& scales,
                      const QuantizeOptions& options) {
  ops::quantize(runtime::current_gpu(options.stream), x, values, scales, options);
}
