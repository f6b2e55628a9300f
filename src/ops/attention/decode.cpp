// The plans of the decode kernel. Plain attention with few queries can take it too, with each sequence as one page.
#include "heddle/kernel/attention/decode.hpp"

#include <fmt/format.h>

#include <bit>

#include "ops/attention/attention.hpp"
#include "ops/attention/steps.hpp"
#include "ops/core/plan_words.hpp"

namespace heddle::ops {
namespace {

struct DecodeChoice {
  int rows = AttentionDecodeConfig::rows;
  int keys = 16;
  int warps = 8;
  int stages = 3;
  std::optional<int> shares = {};

  std::string exchange(PlanWords words) {
    bool is_decode = true;
    words.tile(rows, keys);
    words.marker("decode", is_decode);
    words.number("warps", warps, 8);
    words.number("stages", stages, 3);
    words.number("shares", shares);
    return words.finish();
  }
};

TypedMatrix for_each_head(const std::optional<ConstMatrixView>& scale) {
  return scale ? typed_argument(*scale) : TypedMatrix{};
}

class DecodeFamily final : public Family {
 public:
  DecodeFamily(AttentionProblem problem, const runtime::DeviceInfo& device)
      : problem_(std::move(problem)), device_(device) {}

  void list(Ranking& ranking) const override {
    if (const Refusal why = check_problem()) return ranking.refuse(why);
    if (problem_.pass == AttentionPass::forward && row_tiles() > 4) return;
    ranking.offer(predict_us(), [&] { return usual_choice().exchange({}); });
    for (int i = 0; ranking.exhaustive() && i < 27; ++i) {
      DecodeChoice choice{.keys = 16 << i % 3, .warps = std::array{4, 8, 12}.at(i / 3 % 3), .stages = 2 + i / 9};
      if (!check(choice)) ranking.offer(1.05 * predict_us(), [&] { return choice.exchange({}); });
    }
  }

  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    DecodeChoice choice;
    choice.exchange({text, "16x16,decode,warps=4"});
    for (const Refusal& why : {check_problem(), check(choice)}) {
      if (why) refuse_plan(name_of(problem_.pass), why);
    }
    const std::int64_t team = problem_.kv_heads * row_tiles(), rows = problem_.queries * problem_.heads;
    const std::int64_t most_tiles = problem_.sequences * (problem_.keys / choice.keys + 1);
    if (!choice.shares) {
      const std::int64_t most = std::min(std::int64_t{device_.sm_count} * choice.warps / team, most_tiles);
      // Shares that end where sequences of one length do leave fewer pieces, which is worth a few idle warps.
      const std::int64_t even =
          most >= problem_.sequences
              ? most - most % problem_.sequences
              : problem_.sequences / ceil_div(problem_.sequences, std::max<std::int64_t>(most, 1));
      choice.shares = static_cast<int>(20 * even >= 19 * most ? even : most);
    }
    choice.shares = std::clamp(*choice.shares, 1, 1 << 16);
    const bool is_invariant = problem_.sum_order == SumOrder::batch_invariant;
    const int most_pieces = is_invariant ? most_fixed_pieces : 0;
    const std::int64_t pieces = is_invariant ? problem_.sequences * most_pieces : problem_.sequences + *choice.shares;
    // A merging warp's lanes share the pieces until each has only a few.
    const int lanes_across = is_invariant
                                 ? 8
                                 : 32 / static_cast<int>(std::bit_floor(std::clamp<std::uint64_t>(
                                            pieces / problem_.sequences / 4, 32 / std::min(size() / 4, 32), 16)));
    const std::int64_t merging_warps = problem_.sequences * rows * size() / 4 / lanes_across;
    if (std::max({most_tiles, pieces, team * *choice.shares, merging_warps}) > max_extent / 2)
      refuse_plan(name_of(problem_.pass),
                  {"the batch, with its most keys or all its new tokens, has more than 2^30 tiles"});

    AttentionSteps steps(problem_);
    const std::size_t of_sequence = steps.reserve(8 * problem_.sequences),
                      statistics = steps.reserve(8 * pieces * rows), sums = steps.reserve(4 * pieces * rows * size());
    const auto pieces_in = [=](const QueuedAttention& queued) {
      return DecodePieces{queued.workspace<Interval>(of_sequence),
                          queued.workspace<DecodePieces::Statistics>(statistics), queued.workspace<float>(sums),
                          static_cast<int>(rows)};
    };
    const AttentionDecodeConfig config = config_for(choice);
    AttentionDecodeArguments fixed;
    fixed.row_tiles = Divisor(static_cast<u32>(row_tiles()));
    fixed.team = Divisor(static_cast<u32>(team));
    fixed.shares = *choice.shares;
    fixed.most_pieces = most_pieces;
    steps.add({.entry = "heddle_attention_decode",
               .skeleton = part_source(config),
               .values = {{"", "AttentionArguments"}, {"", "AttentionDecodeArguments"}},
               .parts = {scores_source(problem_)},
               .most_threads = 32 * config.warps,
               .shared_bytes = config.shared_bytes()},
              ceil_div(team * *choice.shares, config.warps), [=](const QueuedAttention& queued) {
                AttentionDecodeArguments arguments = fixed;
                const ConstHeadsView& k = queued.tensors[Heads::k];
                arguments.q = argument(queued.tensors[Heads::q]);
                arguments.k = argument(k);
                arguments.v = argument(queued.tensors[Heads::v]);
                arguments.page_size = Divisor(static_cast<u32>(std::max<std::int64_t>(k.length, 1)));
                arguments.pages = static_cast<int>(k.batch);
                if (const PagedCache* const cache = queued.call.cache) {
                  arguments.page_table = argument(cache->page_table);
                  arguments.k_scale = for_each_head(cache->k_scale);
                }
                arguments.pieces = pieces_in(queued);
                queued.launch(arguments, queued.scores);
              });
    steps.add({.entry = "heddle_attention_merge",
               .skeleton = part_source(MergePiecesConfig{problem_.type, size()}),
               .values = {{"", "AttentionArguments"}, {"", "MergePiecesArguments"}},
               .most_threads = 32 * MergePiecesConfig::warps},
              ceil_div(merging_warps, MergePiecesConfig::warps), [=](const QueuedAttention& queued) {
                const PagedCache* const cache = queued.call.cache;
                queued.launch(MergePiecesArguments{pieces_in(queued), argument(queued.tensors[Heads::out]),
                                                   cache != nullptr ? for_each_head(cache->v_scale) : TypedMatrix{},
                                                   lanes_across, static_cast<u32>(merging_warps)});
              });
    const std::string summary = fmt::format(
        "decode kernel, with tiles of {} keys in {} stages, and a kernel that merges\n{} shares of the keys, each for "
        "{} warps",
        config.keys, config.stages, *choice.shares, team);
    return std::move(steps).finish(choice.exchange({}), predict_us(), summary);
  }

  void add_stand_ins(std::vector<runtime::KernelSource>& sources) const override {
    if (!check_problem())
      DecodeFamily(without_sizes(problem_), device_).complete(usual_choice().exchange({}))->add_kernels_to(sources);
  }

 private:
  /// More would let a lone sequence use more of the GPU, but the workspace must have room for so many of each.
  static constexpr int most_fixed_pieces = 32;

  [[nodiscard]] int size() const { return problem_.power_of_two_size(); }
  [[nodiscard]] std::int64_t row_tiles() const {
    return ceil_div(problem_.queries * problem_.group(), AttentionDecodeConfig::rows);
  }

  /// One stage of all an SM's warps takes 64 KiB, which is enough in flight. Fewer warps leave fewer pieces to merge,
  /// but widening fp8 needs more of them, and a third stage.
  [[nodiscard]] DecodeChoice usual_choice() const {
    const int key_bytes = bytes_of(problem_.cache, 2 * size());
    const int warps = is_fp8(problem_.cache) ? 8 : 4;
    return {.keys = 65536 / warps / key_bytes, .warps = warps, .stages = is_fp8(problem_.cache) ? 3 : 2};
  }

  [[nodiscard]] AttentionDecodeConfig config_for(const DecodeChoice& choice) const {
    return {problem_.type, problem_.cache, size(), problem_.cache_alignment, choice.keys, choice.warps, choice.stages};
  }

  [[nodiscard]] Refusal check_problem() const {
    if (problem_.pass == AttentionPass::paged) return {};
    if (problem_.packed || problem_.pads_queries)
      return {"the decode kernel needs the same number of queries in every sequence"};
    if (problem_.sum_order == SumOrder::batch_invariant)
      return {"batch-invariant attention always takes the forward kernel"};
    return {};
  }

  [[nodiscard]] Refusal check(const DecodeChoice& choice) const {
    if (choice.rows != AttentionDecodeConfig::rows || (choice.keys != 16 && choice.keys != 32 && choice.keys != 64))
      return {"the decode kernel's tile is 16x16, 16x32 or 16x64"};
    if (choice.warps < 1 || choice.warps > 16 || choice.stages < 2 || choice.stages > 8)
      return {"the decode kernel has 1 to 16 warps and 2 to 8 stages"};
    if (config_for(choice).shared_bytes() > device_.shared_bytes_per_block)
      return {"its stages do not fit in shared memory"};
    return {};
  }

  /// Each further tile of rows reads the cache again, from L2.
  [[nodiscard]] double predict_us() const {
    const std::int64_t seen = std::min<std::int64_t>(problem_.keys, problem_.left + problem_.queries);
    const double bytes = static_cast<double>(problem_.sequences * problem_.kv_heads) *
                         static_cast<double>(bytes_of(problem_.cache, seen * (problem_.size + problem_.value_size)));
    return 7 + bytes * std::max(1.1, 0.7 * static_cast<double>(row_tiles())) / device_.memory_bytes_per_ns / 1000;
  }

  AttentionProblem problem_;
  const runtime::DeviceInfo& device_;
};

}  // namespace

std::unique_ptr<Family> decode_attention_family(const AttentionProblem& problem, const runtime::DeviceInfo& device) {
  return std::make_unique<DecodeFamily>(problem, device);
}

}  // namespace heddle::ops
