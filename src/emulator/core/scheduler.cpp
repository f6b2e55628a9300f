// Runs a grid. Clusters run one after another, so that little state is alive at once; more start only when those that
// run are all waiting, up to as many as the GPU would hold. When even that does not help, it is a deadlock.
//
// While the clusters show no need of each other, the rest of a large grid is handed to batches.cpp.
#include <algorithm>
#include <cfenv>

#include "emulator/check/deadlock.hpp"
#include "emulator/core/batches.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U64 slice_instructions = 1 << 20;
constexpr U64 quiet_slice_instructions = 1 << 14;  // without progress
constexpr U32 quiet_rounds = 4;
constexpr U64 lock_polling_accesses = 1 << 12;  // in one slice: a wait that changes memory as it spins
// A spin with a counter never repeats its state. This many polls with no change anywhere count as for ever.
constexpr U64 hopeless_polls = 1 << 20, hopeless_sweeps = 400;
constexpr U64 stall_sweeps = 4, unpolled_sweeps = 1024;
constexpr U64 timeout_instructions = 1 << 16;  // from the last idle poll to a trap, for the trap to be a timeout
constexpr U64 first_failed_cancel = 4;
constexpr U64 max_time_step = U64{1} << 36;

// A batch is large enough to outweigh its setup, and small enough for the host's cache. The units are instructions.
constexpr U64 batch_work = 1 << 16, least_work_for_batches = 1 << 16;
constexpr U64 flops_per_instruction = 256, max_batch_clusters = 128, least_batches = 16;

// The host may run with another rounding mode, or with subnormals flushed.
class DefaultFloatingPoint {
 public:
  DefaultFloatingPoint() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatingPoint() { std::fesetenv(&saved_); }
  DefaultFloatingPoint(const DefaultFloatingPoint&) = delete;
  DefaultFloatingPoint& operator=(const DefaultFloatingPoint&) = delete;

 private:
  std::fenv_t saved_{};
};

FaultKind kind_of(Outcome outcome) {
  if (outcome == Outcome::out_of_bounds) return FaultKind::out_of_bounds;
  return outcome == Outcome::misaligned ? FaultKind::misaligned : FaultKind::illegal;
}

void number_threads(Warp& warp, U32 index, const Dim3& block) {
  Dim3 thread = unflatten(U64{index} * warp_size, block);
  for (U32 lane = 0; lane < warp_size; ++lane) {
    warp.thread_index[0][lane] = thread.x;
    warp.thread_index[1][lane] = thread.y;
    warp.thread_index[2][lane] = thread.z;
    if (++thread.x == block.x) thread = {0, thread.y + 1, thread.z};
    if (thread.y == block.y) thread = {0, 0, thread.z + 1};
  }
}

class Scheduler {
 public:
  // It runs the clusters at these positions of the launch's sample.
  Scheduler(Launch& launch, U64 capacity, U64 first, U64 end, std::function<void()> pause)
      : launch_(launch), capacity_(capacity), started_(first), total_(end), pause_(std::move(pause)) {}

  void run_alone() try {
    while (started_ < total_ || !resident_.empty()) {
      if (resident_.empty()) admit(1);
      sweep();
    }
  } catch (const Stop&) {
    launch_.require_turn();
  }

  Outcome run() {
    launch_.cancel_cluster = [this] { return cancel_cluster(); };
    try {
      while (started_ < total_ || !resident_.empty()) {
        if (resident_.empty() && try_batches()) continue;
        if (resident_.empty()) admit(1);
        if (!sweep()) return report_deadlock();
      }
      return Outcome::completed;
    } catch (const Stop& fault) {
      const bool gave_up = fault.outcome == Outcome::trapped || fault.outcome == Outcome::assertion;
      const std::optional<Poll>& poll = fault.warp->last_poll;
      if (gave_up && !stall_.empty() && launch_.instructions - stalled_at_ < timeout_instructions && poll &&
          poll->of != Poll::Of::time) {
        return report_deadlock();
      }
      launch_.findings.add({kind_of(fault.outcome), fault.site}, [&] { return fault.message; });
      return fault.outcome;
    }
  }

 private:
  // Returns whether any clusters ran. The clusters so far tell how large a batch should be, and whether it can succeed.
  bool try_batches() {
    const bool needed_turn = std::exchange(turns_required_, launch_.turns_required) != launch_.turns_required;
    if (needed_turn || started_ < next_try_ || sampled_ || launch_.config.cooperative) return false;
    const U64 work = (launch_.instructions + launch_.flops / flops_per_instruction) / started_ + 1;
    const U64 rest = total_ - started_;
    if (rest < 2 || rest < least_work_for_batches / work) return false;
    const U64 size = std::max<U64>(std::min({batch_work / work, max_batch_clusters, rest / least_batches}), 1);
    const U64 finished = run_batches(launch_, started_, size);
    started_ += finished;
    // After each early failure, four times as many clusters take their turns before the next try.
    delay_ = finished >= least_batches * size ? size : std::min(std::max(4 * delay_, size), rest);
    next_try_ = started_ + delay_;
    return finished != 0;
  }

  // Gives every resident cluster a slice. False on deadlock.
  bool sweep() {
    const U64 progress = launch_.progress, busy = launch_.busy_turns, instructions = launch_.instructions;
    const U64 polls = launch_.idle_polls;
    bool polls_a_lock = false;
    for (const auto& cluster : resident_) {
      const U64 strong = launch_.strong_accesses;
      run_slice(*cluster);
      polls_a_lock |= cluster->live_warps != 0 && launch_.strong_accesses - strong > lock_polling_accesses;
    }
    for (auto& cluster : resident_) {
      if (cluster->live_warps == 0) spare_.push_back(std::move(cluster));
    }
    launch_.finished_clusters += std::erase(resident_, nullptr);
    if (launch_.progress != progress) {
      if (polls_a_lock) admit_awaited(1);
      idle_ = {};
      return true;
    }
    const bool blocked = launch_.instructions == instructions;
    // Short turns that poll nothing are mostly work too, on data that happens to be the same throughout.
    const bool seems_busy = !blocked && launch_.idle_polls == polls && idle_.sweeps < unpolled_sweeps;
    return on_idle_sweep(blocked, launch_.busy_turns != busy || seems_busy);
  }

  bool on_idle_sweep(bool blocked, bool busy) {
    const bool endless = blocked ? std::ranges::none_of(resident_, can_run) : repeats_its_state();
    if ((endless || !busy) && admit_awaited(endless && busy ? capacity_ : resident_.size() / 2 + 1)) {
      idle_ = {};
      return true;
    }
    if (busy && !endless) {
      idle_.waiting_sweeps = 0;
      return true;
    }
    if (idle_.waiting_sweeps++ == 0) idle_.first_poll = launch_.idle_polls;
    if (idle_.waiting_sweeps == stall_sweeps || endless)
      stall_ = explain_deadlock(launch_, resident_, total_ - started_);
    stalled_at_ = launch_.instructions;
    // Let time fly, so that delays end and timeouts fire.
    idle_.time_step = std::min(idle_.time_step + idle_.time_step / 8 + 1, max_time_step);
    launch_.skipped_time += idle_.time_step;
    return !endless &&
           (idle_.waiting_sweeps < hopeless_sweeps || launch_.idle_polls - idle_.first_poll < hopeless_polls);
  }

  // Compares the whole state with that of a few sweeps before, at ever longer intervals.
  bool repeats_its_state() {
    const U64 sweep = ++idle_.sweeps;
    if (sweep < 2 || sweep - std::bit_floor(sweep) > 4) return false;
    const std::optional<U64> state = fingerprint(launch_, resident_);
    if (state && state == idle_.state) return true;
    if (std::has_single_bit(sweep)) idle_.state = state;
    return false;
  }

  static bool can_run(const std::unique_ptr<Cluster>& cluster) {
    return std::ranges::any_of(cluster->blocks,
                               [](const Block& block) { return std::ranges::any_of(block.warps, &Warp::can_run); });
  }

  void run_slice(Cluster& cluster) {
    const U64 start = launch_.instructions;
    U64 quiet_since = start;
    for (U32 quiet = 0; cluster.live_warps != 0 && quiet < quiet_rounds;) {
      const U64 progress = launch_.progress, polls = launch_.idle_polls, busy = launch_.busy_turns;
      bool ran = false;
      for (Block& block : cluster.blocks) {
        for (Warp& warp : block.warps) {
          if (!warp.can_run()) continue;
          warp.take_turn();
          ran = true;
        }
      }
      if (launch_.instructions - paused_at_ >= quiet_slice_instructions) {
        paused_at_ = launch_.instructions;
        pause_();
      }
      if (launch_.progress != progress) {
        quiet = 0;
        quiet_since = launch_.instructions;
      } else if (launch_.idle_polls != polls && launch_.busy_turns == busy) {
        ++quiet;
      }
      const U64 now = launch_.instructions;
      if (!ran || now - start > slice_instructions || now - quiet_since > quiet_slice_instructions) return;
    }
  }

  // Starts clusters that the running ones may be waiting for. A sample may lack those, so it becomes the whole grid.
  bool admit_awaited(U64 count) {
    launch_.require_turn();
    if (const U64 all = launch_.sample.clusters(); total_ != all) {
      sampled_ = started_;
      total_ = launch_.planned_clusters = all;
      capacity_ += resident_.size();  // on a GPU, the clusters before these would not have to wait for room
    }
    return admit(count);
  }

  U32 next_cluster() {
    const Sample& sample = launch_.sample;
    const U64 position = started_++;
    if (!sampled_) return sample[position];
    for (; passed_ < *sampled_ && sample[passed_] == next_unsampled_; ++passed_) ++next_unsampled_;
    return next_unsampled_++;
  }

  // On a GPU a request can fail while clusters are left, so here some do, ever more rarely.
  std::optional<U32> cancel_cluster() {
    const U64 request = ++cancel_requests_;
    if (started_ == total_ || (request >= first_failed_cancel && std::has_single_bit(request))) return std::nullopt;
    ++launch_.finished_clusters;
    return next_cluster();
  }

  bool admit(U64 count) {
    count = std::min({count, total_ - started_, capacity_ - resident_.size()});
    for (U64 added = 0; added < count; ++added) {
      if (spare_.empty()) spare_.push_back(std::make_unique<Cluster>());
      start(*resident_.emplace_back(std::move(spare_.back())), next_cluster());
      spare_.pop_back();
    }
    return count != 0;
  }

  void start(Cluster& cluster, U32 number) {
    cluster.number = number;
    cluster.blocks.resize(launch_.cluster_shape.count());
    cluster.agents = cluster.live_warps = static_cast<U32>(cluster.blocks.size()) * launch_.warps_per_block;
    cluster.arrived = cluster.phase = 0;
    cluster.gathering.clear();
    cluster.released.clear();
    cluster.shadow.clear(launch_.histories);
    cluster.flags.clear();
    for (U32 rank = 0; rank < cluster.blocks.size(); ++rank) start(cluster, rank, cluster.blocks[rank]);
    // A barrier of one block does not order its accesses before another block's, nor before those of the async proxy.
    const bool logs_reads = launch_.checks && cluster.blocks.size() == 1 && !launch_.entry.uses_async_proxy;
    cluster.read_log.reset(number, logs_reads ? cluster.blocks[0].shared.size() : 0, cluster.shadow, launch_.histories);
  }

  void start(Cluster& cluster, U32 rank, Block& block) {
    block.cluster = &cluster;
    block.rank = rank;
    block.address_bits = launch_.entry.has_ranks_in_addresses() ? rank << rank_shift : 0;
    block.index = launch_.block_index(cluster.number, rank);
    block.shared.assign(launch_.segments.size() * SharedLayout::gap, 0);
    for (NamedBarrier& barrier : block.barriers) {
      if (barrier.arrived != 0) barrier = {};
    }
    block.mbarriers.clear();
    block.warpgroups.clear();
    block.tensor_memory.reset();
    block.saw_failed_cancel = false;
    block.visits.clear();
    block.acquired_maps.clear();
    block.last_words.clear();
    block.shared_proxy_fences.clear();
    block.spare_registers = 0;
    block.waited = block.triggered = block.triggered_before_wait = false;
    block.live_warps = launch_.warps_per_block;
    block.warps.resize(block.live_warps);
    for (U32 index = 0; index < block.live_warps; ++index) {
      Warp& warp = block.warps[index];
      const auto threads = static_cast<Mask>(low_bits(launch_.config.block.count() - U64{index} * warp_size));
      if (warp.launch == nullptr) number_threads(warp, index, launch_.config.block);
      warp.launch = &launch_;
      warp.block = &block;
      warp.index = index;
      warp.agent = rank * block.live_warps + index;
      warp.register_limit = launch_.entry_registers;
      warp.start(launch_.entry.functions[0], threads);
      warp.order.reset(cluster.number, rank, warp.agent, threads);
      warp.watch.reset(launch_.entry.watched_registers);
    }
  }

  Outcome report_deadlock() {
    for (const Waiter& waiter : stall_) {
      launch_.findings.add({FaultKind::deadlock, waiter.site}, [&] { return waiter.message; });
    }
    return Outcome::deadlock;
  }

  Launch& launch_;
  U64 capacity_, started_, total_;
  std::function<void()> pause_;
  U64 paused_at_ = 0, cancel_requests_ = 0;
  Residents resident_, spare_;

  U64 next_try_ = 1, delay_ = 0, turns_required_ = 0;  // for batches

  // Once a sample has become the whole grid: how much of it had started, and how far the others have come.
  std::optional<U64> sampled_;
  U64 passed_ = 0;
  U32 next_unsampled_ = 0;

  // Since the last progress.
  struct Idle {
    U64 sweeps = 0, waiting_sweeps = 0, first_poll = 0, time_step = 0;
    std::optional<U64> state;
  } idle_;
  std::vector<Waiter> stall_;  // who waited for what, the last time that everyone did
  U64 stalled_at_ = 0;
};

}  // namespace

Outcome run(Launch& launch, U64 resident_clusters) {
  const DefaultFloatingPoint environment;
  const auto pause = [&launch] {
    if (launch.device.progress_is_due()) launch.report_progress();
  };
  return Scheduler(launch, resident_clusters, 0, launch.sample.size(), pause).run();
}

void run_batch(Launch& batch, U64 first, U64 count, const std::function<void()>& pause) {
  const DefaultFloatingPoint environment;
  Scheduler(batch, 1, first, first + count, pause).run_alone();
}

}  // namespace heddle::emulator::detail
