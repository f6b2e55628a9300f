// Choosing which elements to recompute, and summing up what they show.
#include "harness/verify.hpp"

#include <algorithm>
#include <sstream>

#include "harness/kernels.hpp"
#include "harness/reference.hpp"

namespace heddle::harness {
namespace {

Operand operand(const ConstMatrixView& view) {
  return {view.data, view.type, bits(view.type), view.row_stride, view.col_stride};
}

// Patches grow until the check takes milliseconds on a GPU, or a fraction of the emulator's time.
void choose_patches(Product& product, bool on_host) {
  const i64 multiplications = i64{1} << (on_host ? 25 : 30);
  const i64 most = std::clamp(multiplications / std::max(product.k, i64{1}), i64{1} << 10, i64{1} << 18);
  while (product.patches() > most) {
    const bool taller =
        product.patch_cols >= product.n || (product.patch_rows < product.m && product.patch_rows < product.patch_cols);
    (taller ? product.patch_rows : product.patch_cols) *= 2;
  }
}

std::vector<Sample> take_samples(runtime::Device& device, const Product& product) {
  std::vector<Sample> samples(static_cast<std::size_t>(product.patches()));
  if (device.info().emulated || samples.empty()) {
    for (std::size_t i = 0; i < samples.size(); ++i) samples[i] = check_patch(product, static_cast<i64>(i));
    return samples;
  }
  constexpr unsigned threads = 64;
  const runtime::Buffer buffer(device, samples.size() * sizeof(Sample));
  buffer.fill(0xff);
  const auto blocks = static_cast<unsigned>(ceil_div(product.patches(), threads));
  runtime::launch(device, device.kernel(verify_source()), {.grid = {blocks}, .block = {threads}}, product,
                  buffer.data());
  buffer.download(samples.data());
  return samples;
}

std::string describe(const Sample& sample, i64 cols) {
  std::ostringstream words;
  words.precision(9);
  if (sample.col >= cols) {
    words << "the padding after row " << sample.row << " of D was written";
  } else {
    words << "D[" << sample.row << ", " << sample.col << "] is " << sample.got << " but should be " << sample.exact;
  }
  return words.str();
}

}  // namespace

std::string to_string(const Verdict& verdict) {
  std::ostringstream words;
  words.precision(2);
  if (!verdict.correct()) {
    words << "WRONG: " << verdict.fault << " (" << verdict.wrong << " wrong of " << verdict.checked << " checked)";
    return words.str();
  }
  words << "correct: " << (verdict.checked == verdict.elements ? "all" : std::to_string(verdict.checked) + " of") << " "
        << verdict.elements << " elements recomputed, the worst at " << std::fixed << verdict.worst
        << " of its error bound";
  return words.str();
}

Verdict verify_gemm(runtime::Device& device, const ConstMatrixView& a, const ConstMatrixView& b, const DeviceMatrix& d,
                    const GemmOptions& options, const std::function<void()>& run) {
  device.synchronize();
  d.poison();
  run();
  device.synchronize();

  Product product = {.a = operand(a),
                     .b = operand(b),
                     .c = operand(options.c.value_or(ConstMatrixView{})),
                     .d = operand(d.view()),
                     .m = a.rows,
                     .n = b.cols,
                     .k = options.alpha == 0 ? 0 : a.cols,  // A and B are then not read, whatever they hold.
                     .alpha = options.alpha,
                     .beta = options.beta};
  choose_patches(product, device.info().emulated);

  Verdict verdict = {.elements = product.m * product.n, .checked = product.patches()};
  Sample worst;
  for (Sample& sample : take_samples(device, product)) {
    if (is_nan(sample.error)) sample.error = power_of_two(1024);
    if (sample.error > 1) ++verdict.wrong;
    if (sample.error > worst.error) worst = sample;
  }
  verdict.worst = worst.error;
  if (verdict.wrong > 0) {
    verdict.fault = describe(worst, product.n);
  } else if (!d.guards_intact()) {
    verdict.fault = "memory just outside D was written";
  }
  return verdict;
}

}  // namespace heddle::harness
