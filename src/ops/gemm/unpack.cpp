// Writes a packed weight out as a plain matrix.
#include "ops/core/parts.hpp"
#include "ops/core/refusals.hpp"
#include "ops/gemm/pack.hpp"

namespace heddle::ops {
namespace {

void unpack(runtime::Device& device, const PackedWeight& weight, const MatrixView& result, bool codes, Stream stream) {
  within("dequantize", [&] {
    check_format("the weight", weight);
    check_extents_and_type("the result", result);
    if (result.rows != weight.n || result.cols != weight.k || result.batch != weight.batch) {
      refuse("the result is a batch of ", i64{result.batch}, " of ", size_of(result), ", but the weight is one of ",
             i64{weight.batch}, " of ", i64{weight.n}, 'x', i64{weight.k});
    }
    if (is_empty(result)) return;
    check_memory("the weight", weight);
    check_memory("the result", result);
    if (overlaps_itself(result) || overlap(result, memory_of(weight)))
      refuse("the result overlaps itself or the weight");
  });
  if (is_empty(result)) return;
  const UnpackArguments arguments{packing_work(weight), argument(weight), argument(result)};
  Parameters parameters;
  parameters.add(arguments);
  constexpr int threads = 32 * PackingWork::warps;
  KernelKey key = key_of("heddle_unpack", weight.format);
  key.choices.back() = 2 * static_cast<int>(result.type) + (codes ? 1 : 0);
  const auto source = [&] {
    return kernel_source({.entry = key.entry,
                          .skeleton = part_source(UnpackConfig{weight.format, result.type, codes}),
                          .values = {{"", "UnpackArguments"}},
                          .most_threads = threads});
  };
  run_kernel(device, key, source, static_cast<std::int64_t>(ceil_div(arguments.work.count, PackingWork::warps)),
             threads, parameters, stream);
}

}  // namespace

void dequantize(runtime::Device& device, const PackedWeight& weight, const MatrixView& result, Stream stream) {
  unpack(device, weight, result, false, stream);
}

void unpack_values(runtime::Device& device, const PackedWeight& weight, const MatrixView& result, Stream stream) {
  unpack(device, weight, result, true, stream);
}

}  // namespace heddle::ops

void heddle::dequantize(const PackedWeight& weight, const MatrixView& result, Stream stream) {
  ops::dequantize(runtime::current_gpu(stream), weight, result, stream);
}
