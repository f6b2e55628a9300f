#include "ops/gemm_trial.hpp"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <mutex>
#include <sstream>

#include "harness/reference.hpp"
#include "ops/gemm/gemm.hpp"
#include "ops/test_device.hpp"
#include "runtime/emulated.hpp"
#include "runtime/environment.hpp"

namespace heddle::test {
namespace {

using harness::decode;
using harness::encode;
using harness::load_bits;
using harness::store_bits;

constexpr i64 guard = 512;
constexpr u8 workspace_dirt = 0xfe;

// The emulator faults on a read that strays by one byte, but only at the end of an allocation.
i64 input_margin() { return on_gpu() ? guard : 0; }

class Random {
 public:
  explicit Random(u64 seed) : state_(harness::scramble(seed)) {}
  u64 next() { return harness::scramble(++state_); }
  double between(i64 least, i64 most) {
    return static_cast<double>(least + static_cast<i64>(next() % static_cast<u64>(most - least + 1)));
  }

 private:
  u64 state_;
};

// Floats lie within -2 to 2, so that most results fit even an 8-bit output. `precision` is their significant bits.
std::function<double(i64, i64)> operand_values(const Case& test, Type type, int precision, Random& random) {
  if (is_integer(type)) {
    const Type output = test.d.view.type;
    const bool would_saturate = (bits(output) == 8 || output == Type::f16) && std::abs(test.options.alpha) > 0.01;
    const bool small = test.values == Values::small || would_saturate;
    const i64 least = type == Type::u8 ? 0 : small ? -3 : -128;
    const i64 most = type == Type::u8 ? (small ? 1 : 255) : small ? 3 : 127;
    return [=, &random](i64, i64) { return random.between(least, most); };
  }
  if (type == Type::e2m1) return [&random](i64, i64) { return decode(Type::e2m1, random.next() % 16); };
  if (test.values == Values::small) return [&random](i64, i64) { return random.between(-3, 3); };
  if (test.values == Values::real) precision = 52;
  const i64 most = i64{1} << precision;
  return [=, &random](i64, i64) { return random.between(-most, most) * harness::power_of_two(1 - precision); };
}

// The bits that A and B can have between them. One of the two takes all that it can, so that f32 is not tf32.
std::pair<int, int> exact_precisions(const Case& test, bool b_is_finer) {
  const Type type = test.a.view.type;
  if (bits(type) <= 8) return test.k <= 4096 ? std::pair(3, 3) : std::pair(1, 1);  // Sums stay far below 14 bits.
  const int own = harness::format_of(type).fraction_bits + 1;
  const int total = (type == Type::f64 ? 53 : 24) - static_cast<int>(std::bit_width(static_cast<u64>(test.k)));
  const int fine = std::min(own, total - 1);
  const int coarse = std::min(own, total - fine);
  return b_is_finer ? std::pair(coarse, fine) : std::pair(fine, coarse);
}

template <class Real>
double epilogue(double sum, double alpha, double a_scale, double b_scale, double beta, double c) {
  const Real scaled =
      static_cast<Real>(sum) * static_cast<Real>(alpha) * static_cast<Real>(a_scale) * static_cast<Real>(b_scale);
  return std::fma(static_cast<Real>(beta), static_cast<Real>(c), scaled);
}

template <class MaybeConstTrial>
auto matrices(MaybeConstTrial& trial) {
  std::vector all = {&trial.a, &trial.b, &trial.d};
  for (auto* matrix : {&trial.c, &trial.a_scale, &trial.b_scale}) {
    if (*matrix) all.push_back(&**matrix);
  }
  return all;
}

// It also clears the emulator's report.
std::string first_finding(runtime::Device& device) {
  auto* const emulated = dynamic_cast<runtime::EmulatedDevice*>(&device);
  if (emulated == nullptr) return {};
  const emulator::Report report = emulated->machine().report();
  emulated->machine().clear_report();
  if (!report.faults.empty()) return to_text(report.faults.front());
  return report.warnings.empty() ? "" : to_text(report.warnings.front());
}

}  // namespace

Matrix::Matrix(const Placement& placed, i64 margin)
    : placed_(placed),
      margin_(margin),
      bytes_((placed.size + 2 * margin) * bits(placed.view.type) / 8, harness::poison_byte(placed.view.type)) {}

MatrixView Matrix::view() const {
  return placed_.at(static_cast<u8*>(buffer_.data()) + margin_ * bits(placed_.view.type) / 8);
}

i64 Matrix::index(i64 matrix, i64 row, i64 col) const {
  const MatrixView& view = placed_.view;
  return margin_ + placed_.first + (view.batch == 1 ? 0 : matrix * view.batch_stride) +
         (view.rows == 1 ? 0 : row * view.row_stride) + (view.cols == 1 ? 0 : col * view.col_stride);
}

double Matrix::get(i64 matrix, i64 row, i64 col) const {
  return decode(placed_.view.type, load_bits(bits(placed_.view.type), bytes_.data(), index(matrix, row, col)));
}

double Matrix::found(i64 matrix, i64 row, i64 col) const {
  return decode(placed_.view.type, load_bits(bits(placed_.view.type), found_.data(), index(matrix, row, col)));
}

void Matrix::set(i64 matrix, i64 row, i64 col, double value) {
  const Type type = placed_.view.type;
  const i64 at = index(matrix, row, col);
  const u64 ignored = type == Type::tf32 ? harness::scramble(static_cast<u64>(at)) & 0x1fff : 0;
  store_bits(bits(type), bytes_.data(), at, encode(type, value) | ignored);
}

void Matrix::fill(const std::function<double(i64, i64)>& value) {
  for (i64 matrix = 0; matrix < placed_.view.batch; ++matrix) {
    for (i64 row = 0; row < placed_.view.rows; ++row) {
      for (i64 col = 0; col < placed_.view.cols; ++col) set(matrix, row, col, value(row, col));
    }
  }
}

void Matrix::upload(runtime::Device& device) {
  if (bytes_.empty()) return;
  if (buffer_.size() == 0) buffer_ = {device, bytes_.size()};
  buffer_.upload(bytes_.data());
}

void Matrix::download() {
  found_.resize(bytes_.size());
  if (!found_.empty()) buffer_.download(found_.data());
}

Trial::Trial(const std::string& line)
    : test(line),
      plan(test.plan()),
      options(test.options),
      a(test.a, input_margin()),
      b(test.b, input_margin()),
      d(test.d, guard) {
  Random random(static_cast<u64>(test.m + 1000 * test.n + 1000000 * test.k));
  if (options.alpha != 0) {
    const auto [a_precision, b_precision] = exact_precisions(test, random.next() % 2 == 0);
    a.fill(operand_values(test, test.a.view.type, a_precision, random));
    b.fill(operand_values(test, test.b.view.type, b_precision, random));
  }
  if (test.c) c.emplace(*test.c, input_margin());
  if (options.beta != 0) {
    const Type type = test.c.value_or(test.d).view.type;
    const i64 most = bits(type) == 8 ? 7 : 100;
    (c ? *c : d).fill([&](i64, i64) { return random.between(type == Type::u8 ? 0 : -most, most); });
  }
  const auto scale = [&](i64, i64) {
    if (test.scale_block == 0) return (random.next() % 2 == 0 ? 1 : -1) * std::exp2(random.between(-2, 1));
    return test.scale_block == 16 ? random.between(1, 4) / 2 : std::exp2(random.between(-1, 1));
  };
  if (test.a_scale) a_scale.emplace(*test.a_scale, input_margin()).fill(scale);
  if (test.b_scale) b_scale.emplace(*test.b_scale, input_margin()).fill(scale);
}

void Trial::upload() {
  runtime::Device& device = test.device();
  for (Matrix* matrix : matrices(*this)) matrix->upload(device);
  if (c) options.c = c->view();
  if (a_scale) options.a_scale = a_scale->view();
  if (b_scale) options.b_scale = b_scale->view();
  if (!test.workspace_offset) return;
  const std::size_t before = guard + *test.workspace_offset;
  if (workspace_.size() == 0) workspace_ = {device, before + plan.workspace_bytes() + guard};
  workspace_.fill(workspace_dirt);
  options.workspace = Workspace{static_cast<u8*>(workspace_.data()) + before, plan.workspace_bytes()};
}

void Trial::launch(Stream stream) {
  options.stream = stream;
  if (test.leaves_the_choice()) {
    ops::gemm(test.device(), a.view(), b.view(), d.view(), options);
  } else {
    ops::gemm(test.device(), plan, a.view(), b.view(), d.view(), options);
  }
}

std::string Trial::finish() {
  runtime::Device& device = test.device();
  device.synchronize();
  for (Matrix* matrix : matrices(*this)) matrix->download();
  if (std::string finding = first_finding(device); !finding.empty()) return finding;
  if (!options.workspace) return {};
  std::vector<u8> guards(2 * guard);
  const auto* const first = static_cast<const u8*>(options.workspace->data);
  device.download(guards.data(), first - guard, guard);
  device.download(&guards[guard], first + options.workspace->bytes, guard);
  return std::ranges::count(guards, workspace_dirt) == 2 * guard ? "" : "memory just outside the workspace was written";
}

std::vector<double> Trial::sums_of(i64 matrix) const {
  const i64 n = test.n;
  const i64 depth = options.alpha == 0 ? 0 : test.k;
  std::vector<double> sums(test.m * n);
  const i64 block = test.scale_block;
  // A few rows of B at a time stay in the cache.
  constexpr i64 slab = 32;
  std::vector<double> rows_of_b(slab * n);
  for (i64 first = 0; first < depth; first += slab) {
    const i64 count = std::min(slab, depth - first);
    for (i64 j = 0; j < n; ++j) {
      for (i64 k = 0; k < count; ++k)
        rows_of_b[k * n + j] =
            b.get(matrix, first + k, j) * (block > 0 ? b_scale->get(matrix, (first + k) / block, j) : 1);
    }
    for (i64 i = 0; i < test.m; ++i) {
      double* __restrict const row = sums.data() + i * n;
      for (i64 k = 0; k < count; ++k) {
        const double factor =
            a.get(matrix, i, first + k) * (block > 0 ? a_scale->get(matrix, i, (first + k) / block) : 1);
        const double* __restrict const line = rows_of_b.data() + k * n;
        for (i64 j = 0; j < n; ++j) row[j] += factor * line[j];
      }
    }
  }
  return sums;
}

double Trial::expected(double sum, i64 matrix, i64 row, i64 col) const {
  const Type input = test.a.view.type;
  const Type output = test.d.view.type;
  if (is_integer(input)) sum = static_cast<std::int32_t>(static_cast<i64>(sum));
  const bool in_double = input == Type::f64 || output == Type::f64 || output == Type::s32;
  const bool scales_sum = test.scale_block == 0;
  double result =
      (in_double ? epilogue<double>
                 : epilogue<float>)(sum, options.alpha, a_scale && scales_sum ? a_scale->get(matrix, row, 0) : 1,
                                    b_scale && scales_sum ? b_scale->get(matrix, 0, col) : 1, options.beta,
                                    options.beta == 0 ? 0 : (c ? *c : d).get(matrix, row, col));
  if (!is_integer(output) && output != Type::f64) result = static_cast<float>(result);  // As number_cast does.
  return decode(output, encode(output, harness::saturated(output, result)));
}

std::string Trial::verdict() const {
  std::ostringstream words;
  words.precision(17);
  const int width = bits(test.d.view.type);
  std::vector<u8> surroundings = d.found_;
  i64 wrong = 0;
  for (i64 matrix = 0; matrix < test.batch; ++matrix) {
    const std::vector<double> sums = sums_of(matrix);
    for (i64 row = 0; row < test.m; ++row) {
      for (i64 col = 0; col < test.n; ++col) {
        const double want = expected(sums[row * test.n + col], matrix, row, col);
        const double got = d.found(matrix, row, col);
        if (got != want && !(std::isnan(got) && std::isnan(want)) && wrong++ == 0) {
          words << "D[" << matrix << ", " << row << ", " << col << "] is " << got << ", not " << want;
        }
        const i64 at = d.index(matrix, row, col);
        store_bits(width, surroundings.data(), at, load_bits(width, d.bytes_.data(), at));
      }
    }
  }
  if (wrong > 0)
    return words.str() + "; " + std::to_string(wrong) + " of " + std::to_string(test.batch * test.m * test.n) +
           " are wrong";
  if (const auto stray = std::ranges::mismatch(surroundings, d.bytes_).in1; stray != surroundings.end()) {
    return "the element at offset " + std::to_string((stray - surroundings.begin()) * 8 / width - d.index(0, 0, 0)) +
           " from D is not part of it, but was written";
  }
  for (const Matrix* input : matrices(*this)) {
    if (input != &d && input->found_ != input->bytes_) return "an input was written";
  }
  return {};
}

std::string Trial::run() {
  static const bool traces = !runtime::environment("HEDDLE_GEMM_TRACE").empty();
  // The emulator takes one thread at a time, and on a GPU a fault must be blamed on its own case.
  static std::mutex one_at_a_time;
  static bool gpu_is_lost = false;
  std::unique_lock lock(one_at_a_time);
  if (gpu_is_lost) return "not run, since an earlier kernel faulted";
  if (traces) std::fprintf(stderr, "%s\n", test.line.c_str());
  std::string fault;
  try {
    upload();
    launch();
    fault = finish();
  } catch (const Error& error) {
    fault = error.what();
    gpu_is_lost = on_gpu() && dynamic_cast<const runtime::KernelFault*>(&error) != nullptr;
    first_finding(test.device());
  }
  for (Matrix* matrix : matrices(*this)) matrix->buffer_ = {};
  workspace_ = {};
  lock.unlock();
  return fault.empty() ? verdict() : fault;
}

}  // namespace heddle::test
