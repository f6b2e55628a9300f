// Runs an operation that is one kernel for every size, and so has nothing to plan, tune or stand in for.
#pragma once

#include "ops/core/dispatch.hpp"
#include "ops/core/queue.hpp"

namespace heddle::ops {

/// All that a kernel's source depends on, as a few small numbers.
struct KernelKey {
  const char* entry;
  std::array<int, 8> choices = {};

  bool operator==(const KernelKey&) const = default;
};

inline std::size_t hash_of(const KernelKey& key) {
  auto hash = reinterpret_cast<std::size_t>(key.entry);
  for (const int choice : key.choices) hash = 31 * hash + static_cast<std::size_t>(choice);
  return hash;
}

/// `source()` is called only when a thread first meets the key.
template <class MakeSource>
void run_kernel(runtime::Device& device, const KernelKey& key, MakeSource source, std::int64_t blocks, int threads,
                Parameters& parameters, Stream stream) {
  if (KernelCollector* const collector = KernelCollector::of_this_thread()) return collector->add(device, {source()});
  if (blocks > std::numeric_limits<std::int32_t>::max()) throw Error("there would be more than 2^31 blocks");
  const runtime::Kernel* const kernel =
      remembered<const runtime::Kernel*>(device, key, [&] { return &device.kernel(source(), "a call"); });
  const Plan plan{.text = {}, .launches = {{{}, {static_cast<u32>(blocks)}, threads}}};
  Queue(device, plan, {&kernel, 1}, stream, std::nullopt).launch(parameters);
}

}  // namespace heddle::ops
