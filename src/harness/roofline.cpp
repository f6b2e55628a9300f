// Peak rates, by architecture.
#include "harness/roofline.hpp"

#include <algorithm>

namespace heddle::harness {
namespace {

/// Dense multiply-adds in one cycle of one SM. Some GeForce cards halve those of floats that are summed in f32.
struct Rates {
  int arch;
  double half, fp8, f32, f64;
};

constexpr Rates known[] = {
    {80, 1024, 1024, 64, 64}, {86, 512, 512, 128, 2}, {89, 512, 1024, 128, 2}, {90, 2048, 4096, 128, 128}};

double rate(const Rates& rates, Type type) {
  if (is_integer(type)) return 2 * rates.half;
  switch (type) {
    case Type::f64: return rates.f64;
    case Type::f32: return rates.f32;
    case Type::tf32: return rates.half / 2;
    default: return bits(type) == 8 ? rates.fp8 : rates.half;
  }
}

}  // namespace

std::optional<double> roofline_microseconds(const Problem& problem, const runtime::DeviceInfo& device) {
  const Rates* const rates = std::ranges::find(known, device.arch, &Rates::arch);
  if (rates == std::end(known) || device.cycles_per_ns <= 0 || device.memory_bytes_per_ns <= 0) return std::nullopt;
  const auto m = static_cast<double>(problem.m), n = static_cast<double>(problem.n), k = static_cast<double>(problem.k);
  const double bytes =
      static_cast<double>(problem.batch) * ((m + n) * k * bits(problem.type) + m * n * bits(problem.d_type())) / 8;
  const double flops_per_ns = 2 * rate(*rates, problem.type) * device.sm_count * device.cycles_per_ns;
  return std::max(problem.flops() / flops_per_ns, bytes / device.memory_bytes_per_ns) / 1000;
}

}  // namespace heddle::harness
