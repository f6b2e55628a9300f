// The benchmark's protocol for one problem.
#include "harness/race.hpp"

#include <algorithm>

namespace heddle::harness {
namespace {

// So many that no launch finds its operands in the L2. A graph takes them all, so tiny problems stop at 1024.
int sets_for(const Operands& shapes, std::int64_t l2_bytes) {
  const auto bytes = static_cast<std::int64_t>(shapes.bytes);
  return static_cast<int>(std::clamp<std::int64_t>(2 * l2_bytes / bytes + 1, bytes > 32 * l2_bytes ? 1 : 2, 1024));
}

class Track {
 public:
  Track(runtime::Device& gpu, const Operands& shapes, const GemmOptions& options)
      : sets_(sets_for(shapes, gpu.info().l2_bytes)),
        a_(gpu, shapes.a, sets_),
        b_(gpu, shapes.b, sets_),
        d_(gpu, shapes.d, sets_),
        verifier_(gpu, a_.view(), b_.view(), d_, options) {
    a_.randomize(1);
    b_.randomize(2);
  }

  [[nodiscard]] Verdict verify(const Contender& run) const {
    return verifier_.verify([&] { run(a_.view(), b_.view(), d_.view(), nullptr); });
  }

  [[nodiscard]] Timer::Recording record(const Timer& timer, const Contender& run) const {
    return timer.record([&](int set, Stream stream) { run(a_.view(set), b_.view(set), d_.view(set), stream); }, sets_);
  }

 private:
  int sets_;
  DeviceMatrix a_, b_, d_;
  Verifier verifier_;
};

struct Runner {
  std::size_t index;
  Timer::Recording recording;
};

// An error that leaves the GPU usable fails only its contender. Any other comes back from the wait.
template <class Action>
void attempt(runtime::Device& gpu, Outcome& outcome, Action action) {
  try {
    action();
  } catch (const Error& error) {
    gpu.synchronize();
    outcome.failure = error.what();
  }
}

// Rounds are spent only on the choices of the peer that may still be its fastest.
void drop_stragglers(std::vector<Runner>& runners, int rounds_done) {
  if (runners.empty()) return;
  const auto best = [](const Runner& runner) { return std::ranges::min(runner.recording.microseconds); };
  std::ranges::sort(runners, {}, best);
  const double limit = best(runners.front()) * (rounds_done < 3 ? 1.10 : 1.01);
  std::erase_if(runners, [&](const Runner& runner) { return best(runner) > limit; });
}

}  // namespace

RaceResult race(runtime::Device& gpu, const Problem& problem, const std::vector<Contender>& ours, const Peer* peer,
                const Protocol& protocol, const GemmOptions& options) {
  const Track track(gpu, Operands(problem, Pitch::tight), options);
  const Timer timer(protocol);
  RaceResult result = {std::vector<Outcome>(ours.size()), {}};

  std::vector<Runner> our_runners;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    try {
      attempt(gpu, result.ours[i], [&] {
        const Verdict& verdict = result.ours[i].verdict.emplace(track.verify(ours[i]));
        if (verdict.correct()) our_runners.push_back({i, track.record(timer, ours[i])});
      });
    } catch (const runtime::KernelFault& fault) {
      throw ContenderFault(fault, i);
    }
  }

  std::vector<Peer::Gemm> choices;
  if (peer != nullptr) {
    result.peer.failure = "cuBLASLt has no kernel for it";
    attempt(gpu, result.peer, [&] { choices = peer->choices(problem); });
    if (std::ssize(choices) > protocol.peer_choices) choices.resize(static_cast<std::size_t>(protocol.peer_choices));
  }
  const auto choice = [&](std::size_t i) -> Contender {
    return [&gemm = choices[i]](const auto& a, const auto& b, const auto& d, Stream stream) {
      gemm(a.data, b.data, d.data, stream);
    };
  };
  std::vector<Runner> peer_runners;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    attempt(gpu, result.peer, [&] { peer_runners.push_back({i, track.record(timer, choice(i))}); });
  }

  for (int round = 1; round <= protocol.rounds; ++round) {
    for (Runner& runner : our_runners) timer.measure(runner.recording);
    for (Runner& runner : peer_runners) timer.measure(runner.recording);
    drop_stragglers(peer_runners, round);
  }

  if (protocol.sustained_ms > 0) {
    // The fastest choice of the peer is first.
    while (peer_runners.size() > 1) peer_runners.pop_back();
    for (Runner& runner : our_runners) timer.sustain(runner.recording);
    for (Runner& runner : peer_runners) timer.sustain(runner.recording);
  }

  for (const Runner& runner : our_runners) result.ours[runner.index].microseconds = runner.recording.median();
  if (!peer_runners.empty()) {
    // The peer keeps its time even if it rounds more coarsely than our bound allows.
    const Runner& fastest = *std::ranges::min_element(peer_runners, {}, [](auto& r) { return r.recording.median(); });
    result.peer = {track.verify(choice(fastest.index)), fastest.recording.median()};
  }
  return result;
}

}  // namespace heddle::harness
