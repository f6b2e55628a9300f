// What happens between a call of any operation and its launches: the plan cache, and which kernels to wait for.
//
// An operation supplies a call and these functions of it, which are found by argument-dependent lookup:
//
//   describe(call)                    checks the arguments, and gives a problem with `empty()` and `==`
//   check_workspace(bytes, call)      throws if the workspace in `call.options` cannot serve
//   hash_of(problem)
//   without_sizes(problem)            what all the sizes of one layer have in common
//   planner_for(problem, device)
//
// A call does not wait for the compiler because a size has changed. The first call of a layer compiles its own kernels
// and a few stand-ins, which serve every size. A later call whose kernels are not loaded has them compiled in the
// background, and meanwhile runs the stand-in that adds in the same order. So its bits do not depend on the timing.
#pragma once

#include <unordered_map>

#include "ops/core/planner.hpp"

namespace heddle::ops {

/// A plan, with the kernel of each launch once all of them are loaded.
struct LoadedPlan {
  Plan plan;
  std::vector<const runtime::Kernel*> kernels = {};

  [[nodiscard]] bool loaded() const { return kernels.size() == plan.launches.size(); }
  /// Compiles whatever is missing, in parallel, and waits for it.
  void load(runtime::Device& device, std::string_view reason = {});
  /// Never waits. What is missing is compiled in the background.
  bool try_to_load(runtime::Device& device, std::string_view reason);
  void run(runtime::Device& device, const std::any& call, Stream stream,
           const std::optional<Workspace>& workspace) const;
};

/// What a thread remembers of one problem.
struct CachedPlan {
  LoadedPlan best;
  std::unique_ptr<LoadedPlan> stand_in = {};  ///< It is kept only until the best plan is loaded.
};

/// Whether the layers that are being warmed up will be called with other sizes too. If not, they need no stand-ins.
enum class Sizes : std::uint8_t { varying, fixed };

/// While one exists, the calls of its thread launch nothing, and only note which kernels they would need.
class KernelCollector {
 public:
  explicit KernelCollector(Sizes sizes = Sizes::varying);
  KernelCollector(const KernelCollector&) = delete;
  KernelCollector& operator=(const KernelCollector&) = delete;
  ~KernelCollector();

  static KernelCollector* of_this_thread();

  [[nodiscard]] Sizes sizes() const { return sizes_; }

  void add(runtime::Device& device, const std::vector<runtime::KernelSource>& sources);
  /// Has all that has been noted compiled in the background, so that a later `prepare` waits less.
  void start() const;
  /// Stops collecting, and compiles and loads all that has been noted, in parallel. Returns how many kernels that is.
  std::size_t prepare(const runtime::PrepareProgress& progress);

 private:
  Sizes sizes_;
  KernelCollector* outer_;
  std::unordered_map<runtime::Device*, std::unordered_map<std::string, runtime::KernelSource>> sources_;
};

/// The rest of a call whose best plan is not known to be loaded. `layer_is_ready` says whether the stand-ins of this
/// problem have been loaded, and is set once they are.
void load_and_run(runtime::Device& device, CachedPlan& cached, std::size_t problem_hash, bool& layer_is_ready,
                  const std::function<Planner()>& planner, const std::any& call, Stream stream,
                  const std::optional<Workspace>& workspace);

/// What `make` gave when this thread first met the problem on this device. Each thread has a cache of its own, so that
/// a call takes no lock. The reference lasts until the next call with the same types.
template <class Value, class Problem, class Make>
Value& remembered(const runtime::Device& device, const Problem& problem, Make make) {
  struct Entry {
    std::uint64_t device;
    Problem problem;
    Value value;
  };
  constexpr std::size_t capacity = 8192;
  thread_local std::unordered_multimap<std::size_t, Entry> entries;
  const std::size_t hash = hash_of(problem);
  for (auto [known, end] = entries.equal_range(hash); known != end; ++known) {
    if (known->second.device == device.id() && known->second.problem == problem) return known->second.value;
  }
  if (entries.size() == capacity) entries.clear();
  return entries.emplace(hash, Entry{device.id(), problem, make()})->second.value;
}

template <class Problem>
CachedPlan& cached_plan(const runtime::Device& device, const Problem& problem) {
  return remembered<CachedPlan>(device, problem,
                                [&] { return CachedPlan{{planner_for(problem, device.info()).for_call()}}; });
}

/// Runs a call with its usual plan.
template <class Call>
void run(runtime::Device& device, const Call& call) {
  const auto problem = describe(call);
  if (problem.empty()) return;
  CachedPlan& cached = cached_plan(device, problem);
  check_workspace(cached.best.plan.workspace_bytes(), call);
  if (cached.best.loaded() && KernelCollector::of_this_thread() == nullptr)
    return cached.best.run(device, &call, call.options.stream, call.options.workspace);
  bool& layer_is_ready = remembered<bool>(device, without_sizes(problem), [] { return false; });
  load_and_run(
      device, cached, hash_of(problem), layer_is_ready, [&] { return planner_for(problem, device.info()); }, &call,
      call.options.stream, call.options.workspace);
}

/// Runs a call with a plan that was made for its problem, and waits for that plan's kernels.
template <class Call>
void run(runtime::Device& device, const Call& call, const Plan& plan) {
  const auto problem = describe(call);
  const auto* const planned = std::any_cast<std::remove_const_t<decltype(problem)>>(&plan.problem);
  if (planned == nullptr || *planned != problem) throw Error("the plan was made for another problem");
  if (problem.empty()) return;
  check_workspace(plan.workspace_bytes(), call);
  LoadedPlan loaded{plan};
  loaded.load(device);
  loaded.run(device, &call, call.options.stream, call.options.workspace);
}

template <class Call>
std::size_t workspace_bytes(const runtime::Device& device, const Call& call) {
  const auto problem = describe(call);
  return problem.empty() ? 0 : cached_plan(device, problem).best.plan.workspace_bytes();
}

}  // namespace heddle::ops
