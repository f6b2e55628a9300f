#include "ops/core/dispatch.hpp"

#include <ranges>
#include <unordered_set>

#include "heddle/warm_up.hpp"
#include "ops/core/queue.hpp"
#include "runtime/environment.hpp"
#include "runtime/locks.hpp"
#include "runtime/log.hpp"

namespace heddle::ops {
namespace {

thread_local KernelCollector* collector = nullptr;

/// The emulator is slower than the compiler, and is there to check the kernels that a GPU would end up running.
bool uses_stand_ins(const runtime::DeviceInfo& device) {
  static const bool switched_off = runtime::environment("HEDDLE_STAND_INS") == "0";
  return !switched_off && !device.emulated;
}

/// A problem's hash leaves out much that its kernels show. A collision only puts off a layer's stand-ins by one size.
std::size_t fingerprint(const runtime::Device& device, std::size_t problem_hash, const Plan& plan) {
  std::size_t hash = problem_hash * 31 + device.id();
  for (const Launch& launch : plan.launches) hash = hash * 31 + std::hash<std::string>{}(launch.source.text);
  return hash;
}

/// The fingerprints of the calls that were warmed up with fixed sizes. Any thread may make those calls.
std::unordered_set<std::size_t>& fixed_calls(const std::unique_lock<std::mutex>& /*tables*/) {
  static constinit std::unordered_set<std::size_t>* calls = nullptr;
  if (calls == nullptr) calls = new std::unordered_set<std::size_t>;
  return *calls;
}

std::string reason_for(const Planner& planner, const char* occasion, const Plan& plan) {
  const std::string key = planner.tuning_key();
  return std::string(occasion) + " of " + planner.operation + (key.empty() ? "" : " " + key) + ", plan " + plan.text;
}

/// The stand-in of the cached plan, if it has one whose kernels are loaded.
const LoadedPlan* loaded_stand_in(runtime::Device& device, CachedPlan& cached) {
  if (cached.stand_in != nullptr) return cached.stand_in.get();
  std::optional<Plan> plan = cached.best.plan.stand_in ? cached.best.plan.stand_in() : std::nullopt;
  if (!plan) return nullptr;
  LoadedPlan stand_in{std::move(*plan)};
  for (const Launch& launch : stand_in.plan.launches) {
    const runtime::Kernel* const kernel = device.kernel_if_ready(launch.source);
    if (kernel == nullptr) return nullptr;
    stand_in.kernels.push_back(kernel);
  }
  cached.stand_in = std::make_unique<LoadedPlan>(std::move(stand_in));
  return cached.stand_in.get();
}

/// False if there is no room for its workspace, which the caller cannot be asked to bring. Nothing has then been
/// queued.
bool run_stand_in(runtime::Device& device, const LoadedPlan& stand_in, const std::any& call, Stream stream,
                  const std::optional<Workspace>& workspace, std::size_t checked_bytes) try {
  const bool fits = workspace && checked_bytes >= stand_in.plan.workspace_bytes();
  stand_in.run(device, call, stream, fits ? workspace : std::nullopt);
  return true;
} catch (const runtime::OutOfMemory&) {
  return false;
}

}  // namespace

void LoadedPlan::load(runtime::Device& device, std::string_view reason) {
  if (plan.launches.size() > 1) device.prepare(plan.kernels(), reason);
  std::vector<const runtime::Kernel*> all;
  all.reserve(plan.launches.size());
  for (const Launch& launch : plan.launches) all.push_back(&device.kernel(launch.source, reason));
  kernels = std::move(all);
}

bool LoadedPlan::try_to_load(runtime::Device& device, std::string_view reason) {
  std::vector<const runtime::Kernel*> ready;
  for (const Launch& launch : plan.launches) {
    if (const runtime::Kernel* const kernel = device.kernel_if_ready(launch.source)) {
      ready.push_back(kernel);
    } else {
      device.prepare_in_background(launch.source, reason);
    }
  }
  if (ready.size() == plan.launches.size()) kernels = std::move(ready);
  return loaded();
}

void LoadedPlan::run(runtime::Device& device, const std::any& call, Stream stream,
                     const std::optional<Workspace>& workspace) const {
  Queue queue(device, plan, kernels, stream, workspace);
  plan.queue(queue, call);
}

KernelCollector::KernelCollector(Sizes sizes) : sizes_(sizes), outer_(std::exchange(collector, this)) {}
KernelCollector::~KernelCollector() { collector = outer_; }
KernelCollector* KernelCollector::of_this_thread() { return collector; }

void KernelCollector::add(runtime::Device& device, const std::vector<runtime::KernelSource>& sources) {
  for (const runtime::KernelSource& source : sources) sources_[&device].try_emplace(source.text, source);
}

void KernelCollector::start() const {
  for (const auto& [device, by_text] : sources_) {
    for (const auto& [text, source] : by_text) device->prepare_in_background(source, "warm-up");
  }
}

std::size_t KernelCollector::prepare(const runtime::PrepareProgress& progress) {
  collector = outer_;  // A call that `progress` makes must run as usual.
  std::size_t count = 0;
  for (const auto& [device, by_text] : sources_) {
    const auto values = std::views::values(by_text);
    const std::vector<runtime::KernelSource> sources(values.begin(), values.end());
    device->prepare(sources, "warm-up", progress);
    for (const runtime::KernelSource& source : sources) device->kernel(source);  // This throws for one that failed.
    count += sources.size();
  }
  return count;
}

void load_and_run(runtime::Device& device, CachedPlan& cached, std::size_t problem_hash, bool& layer_is_ready,
                  const std::function<Planner()>& planner, const std::any& call, Stream stream,
                  const std::optional<Workspace>& workspace) {
  LoadedPlan& best = cached.best;
  const bool wants_stand_ins = uses_stand_ins(device.info()) && !layer_is_ready;
  const std::size_t this_call = fingerprint(device, problem_hash, best.plan);
  if (collector != nullptr) {
    collector->add(device, best.plan.kernels());
    if (collector->sizes() == Sizes::fixed) {
      fixed_calls(runtime::lock_tables()).insert(this_call);
    } else if (wants_stand_ins) {
      collector->add(device, planner().stand_in_kernels());
    }
    return;
  }
  // This is not yet the layer's first call, so one with another size still gets the stand-ins compiled.
  if (wants_stand_ins && fixed_calls(runtime::lock_tables()).contains(this_call)) {
    best.load(device);
    return best.run(device, call, stream, workspace);
  }
  const auto reason = [&](const char* occasion) {
    return runtime::logs_compilations() ? reason_for(planner(), occasion, best.plan) : std::string();
  };

  // This thread may be new to a layer whose stand-in another thread has loaded, or another layer of the same kind.
  const bool is_first_call = wants_stand_ins && loaded_stand_in(device, cached) == nullptr;
  if (is_first_call) {
    std::vector<runtime::KernelSource> sources = planner().stand_in_kernels();
    best.plan.add_kernels_to(sources);
    device.prepare(sources, reason("the first call"));
  } else if (wants_stand_ins) {
    const std::string why = reason("the first call");
    for (const runtime::KernelSource& source : planner().stand_in_kernels()) device.prepare_in_background(source, why);
  }
  layer_is_ready = true;

  if (uses_stand_ins(device.info()) && !is_first_call && !best.try_to_load(device, reason("a new size")) &&
      !device.is_capturing(stream)) {
    // A graph would keep the stand-in for ever, which is why a captured call waits instead.
    const LoadedPlan* const stand_in = loaded_stand_in(device, cached);
    if (stand_in != nullptr && run_stand_in(device, *stand_in, call, stream, workspace, best.plan.workspace_bytes()))
      return;
  }
  if (!best.loaded()) best.load(device, reason("a call"));
  cached.stand_in.reset();
  best.run(device, call, stream, workspace);
}

}  // namespace heddle::ops

std::size_t heddle::warm_up(const std::function<void()>& calls, const WarmUpProgress& progress) {
  ops::KernelCollector collector;
  calls();
  return collector.prepare(progress);
}
