// Choosing which elements to recompute, and summing up what they show.
#include "harness/verify.hpp"

#include <algorithm>
#include <sstream>

#include "harness/kernels.hpp"

namespace heddle::harness {
namespace {

// Patches grow until the check takes milliseconds on a GPU, or a fraction of the emulator's time.
void choose_patches(Product& product, bool on_host) {
  const i64 multiplications = i64{1} << (on_host ? 25 : 30);
  const i64 most = std::clamp(multiplications / std::max(product.k, i64{1}), i64{1} << 10, i64{1} << 18);
  while (product.patches() > most) {
    const bool taller = product.patch_cols >= product.n ||
                        (product.patch_rows < product.all_rows() && product.patch_rows < product.patch_cols);
    (taller ? product.patch_rows : product.patch_cols) *= 2;
  }
}

i64 scale_block_of(const ConstMatrixView& a, const std::optional<ConstMatrixView>& scales) {
  if (!scales || (a.type != Type::e2m1 && (scales->type != Type::e8m0 || scales->cols == 1))) return 0;
  return scales->type == Type::e4m3 ? 16 : 32;
}

}  // namespace

// Along an extent of 1 an input is the same for every index.
Operand operand_of(const std::optional<ConstMatrixView>& view) {
  if (!view) return {};
  return {view->data,
          view->type,
          bits(view->type),
          view->rows == 1 ? 0 : view->row_stride,
          view->cols == 1 ? 0 : view->col_stride,
          view->batch == 1 ? 0 : view->batch_stride};
}

Product product_of(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
                   const GemmOptions& options) {
  return {.a = operand_of(a),
          .b = operand_of(b),
          .c = operand_of(options.c),
          .d = {d.data, d.type, bits(d.type), d.row_stride, 1},
          .a_scale = operand_of(options.a_scale),
          .b_scale = operand_of(options.b_scale),
          .batch = d.batch,
          .m = a.rows,
          .n = b.cols,
          .k = options.alpha == 0 ? 0 : a.cols,  // A and B are then not read, whatever they hold.
          .alpha = options.alpha,
          .beta = options.beta,
          .fast_fp8 = options.fast_fp8,
          .scale_block = scale_block_of(a, options.a_scale)};
}

std::string describe(const Sample& sample, const std::string& matrix, i64 batch, i64 rows) {
  std::ostringstream words;
  words.precision(9);
  words << matrix << '[' << (batch > 1 ? std::to_string(sample.row / rows) + ", " : "") << sample.row % rows << ", "
        << sample.col << "] is " << sample.got << " but should be " << sample.exact;
  return words.str();
}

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

Verifier::Verifier(runtime::Device& device, const ConstMatrixView& a, const ConstMatrixView& b, const DeviceMatrix& d,
                   const GemmOptions& options)
    : device_(&device), d_(&d) {
  const MatrixView out = d.view();
  product_ = product_of(a, b, out, options);
  choose_patches(product_, device.info().emulated);
  const auto patches = static_cast<std::size_t>(product_.patches());
  if (patches == 0) return;
  samples_ = {device, patches * sizeof(Sample)};
  errors_ = {device, patches * sizeof(float)};
  samples_.fill(0xff);  // Row -1, so none is taken for worked out.
}

std::vector<float> Verifier::errors_of_patches() const {
  std::vector<float> errors(static_cast<std::size_t>(product_.patches()));
  if (device_->info().emulated || errors.empty()) {
    auto* const samples = static_cast<Sample*>(samples_.data());
    for (std::size_t i = 0; i < errors.size(); ++i) errors[i] = check_patch(product_, static_cast<i64>(i), samples[i]);
    return errors;
  }
  constexpr unsigned threads = 64;
  errors_.fill(0x7f);
  const auto blocks = static_cast<unsigned>(ceil_div(product_.patches(), threads));
  runtime::launch(*device_, device_->kernel(verify_source()), {.grid = {blocks}, .block = {threads}}, product_,
                  samples_.data(), errors_.data());
  errors_.download(errors.data());
  return errors;
}

Verdict Verifier::verify(const std::function<void()>& run) const {
  device_->synchronize();
  d_->poison();
  run();
  device_->synchronize();

  const std::vector<float> errors = errors_of_patches();
  const auto worst = std::ranges::max_element(errors);
  Verdict verdict = {.elements = product_.all_rows() * product_.n,
                     .checked = product_.patches(),
                     .wrong = std::ranges::count_if(errors, [](float error) { return error > 1; }),
                     .worst = errors.empty() ? 0 : static_cast<double>(*worst)};
  if (verdict.wrong > 0) {
    Sample sample;
    device_->download(&sample, static_cast<const Sample*>(samples_.data()) + (worst - errors.begin()), sizeof sample);
    verdict.fault = sample.col < product_.n
                        ? describe(sample, "D", product_.batch, product_.m)
                        : "the padding after row " + std::to_string(sample.row) + " of D was written";
  } else if (!d_->guards_intact()) {
    verdict.fault = "memory just outside D was written";
  }
  return verdict;
}

}  // namespace heddle::harness
