// The loaders of the Hopper kernel: which each operand gets, their source, and their arguments.
#include "ops/gemm/joined.hpp"
#include "ops/gemm/packed.hpp"
#include "ops/gemm/sm90.hpp"

namespace heddle::ops {
namespace {

Refusal choose_patches(Sm90Kernel& kernel, const GemmProblem& problem, const OperandTile& tile) {
  const Sm90Choice& choice = kernel.choice;
  if (choice.patch != 1 && choice.patch != 2) return {"a patch covers 1 or 2 axes, not {}", {choice.patch}};
  if (choice.share_k() != ShareK::none || choice.im2col == false)
    return {"TMA fetches patches, and they go with no splitting of K"};
  const auto& [across, down, deep] = problem.windows.patch_taps;
  // Images of similar widths then share a kernel.
  const int reach = round_up(problem.windows.patch_reach.at(choice.patch - 1), choice.patch == 1 ? 8 : 32);
  kernel.a.values = PatchLoaderConfig{tile, across, down, deep, choice.patch, reach};
  return {};
}

/// The loader of the caller's A, whose rows are gathered.
Refusal choose_gathering(Sm90Kernel& kernel, const GemmProblem& problem, const OperandTile& tile) {
  Sm90Choice& choice = kernel.choice;
  if (!choice.im2col) choice.im2col = problem.windows.suit_tma;
  if (*choice.im2col && !problem.windows.suit_tma) return {"TMA cannot gather these rows"};
  if (choice.cluster_n > 1) return {"a gathered tile is not multicast"};
  if (problem.windows.flips_filters && (!*choice.im2col || choice.repack_b))
    return {"TMA gathers this gradient's windows, and its filters are read where they lie"};
  if (problem.windows.are_columns()) {
    kernel.a.values = Im2colColumnsLoaderConfig{tile, problem.a_map.axes, problem.windows.column_channels};
    return *choice.im2col ? Refusal{} : Refusal{"in the Hopper kernel, only TMA gathers a weight gradient's windows"};
  }
  if (*choice.im2col || choice.patch != 0) {
    kernel.a.values = Im2colLoaderConfig{tile, problem.a_map.axes};
    const TmaLoaderConfig filters = std::get<TmaLoaderConfig>(kernel.b.values);
    kernel.b.values = FilterLoaderConfig{filters};
    if (problem.windows.flips_filters) kernel.b.values = FlippedFilterLoaderConfig{filters};
    return choice.patch != 0 ? choose_patches(kernel, problem, tile) : Refusal{};
  }
  if (kernel.product.consumers > 2) return {"where threads gather A, there are up to 2 consumers"};
  if (choice.swapped && choice.cluster_m > 1) return {"a gathered tile is not multicast"};
  (choice.swapped ? kernel.b : kernel.a).values = GatherLoaderConfig{tile, problem.a_map};
  return {};
}

/// The loader of the caller's B, which is several matrices.
Refusal choose_joining(Sm90Kernel& kernel, const GemmProblem& problem) {
  auto& loader = (kernel.choice.swapped ? kernel.a : kernel.b).values;
  const TmaLoaderConfig matrix = std::get<TmaLoaderConfig>(loader);
  if (kernel.choice.repack_b || kernel.choice.interleaved_sets > 1)
    return {"a joined B is neither repacked nor taken as interleaved rows"};
  if (!problem.gated() && problem.joined_every % matrix.tile.rows != 0)
    return {"a tile of {} columns would reach over two matrices of the joined B", {matrix.tile.rows}};
  loader = JoinedTmaLoaderConfig{matrix};
  return {};
}

/// Writes the arguments of one operand's loader. Its boxes do not depend on the call, and take long to derive.
class OperandArguments {
 public:
  OperandArguments(const Sm90Loader& loader, const GemmProblem& problem, bool is_callers_b)
      : loader_(loader.values),
        multiplies_(problem.k > 0 && problem.batch > 0),
        gated_(problem.gated() && is_callers_b) {
    const auto box_of = [](const auto& config) -> TmaBox {
      if constexpr (requires { config.matrix; }) return config.matrix.box();
      if constexpr (requires { config.box(); }) return config.box();
      return {};
    };
    box_ = std::visit(box_of, loader_);
  }

  void add(Parameters& parameters, const Queue& queue, const GemmCall& call, const LoadedOperand& operand) const {
    const auto add_for = [&](const auto& config) {
      add_with_scales(parameters, arguments(config, queue, call, operand.values), operand, gated_);
    };
    std::visit(add_for, loader_);
  }

 private:
  [[nodiscard]] int half_offset(const ConstMatrixView& view) const {
    return gated_ ? static_cast<int>(view.rows / 2) : 0;
  }

  [[nodiscard]] TmaLoaderArguments matrix(const Queue& queue, const ConstMatrixView& view, bool ragged) const {
    if (!multiplies_) return {};
    return {queue.encode(box_, view, ragged), true, argument(view).batch_stride != 0, half_offset(view),
            queue.starts_early()};
  }

  [[nodiscard]] TmaLoaderArguments arguments(const TmaLoaderConfig& /*config*/, const Queue& queue,
                                             const GemmCall& /*call*/, const ConstMatrixView& view) const {
    return matrix(queue, view, false);
  }
  [[nodiscard]] TmaLoaderArguments arguments(const RaggedTmaLoaderConfig& /*config*/, const Queue& queue,
                                             const GemmCall& /*call*/, const ConstMatrixView& view) const {
    return matrix(queue, view, true);
  }
  [[nodiscard]] JoinedTmaLoaderArguments arguments(const JoinedTmaLoaderConfig& /*config*/, const Queue& queue,
                                                   const GemmCall& call, const ConstMatrixView& /*view*/) const {
    return joined_arguments(queue, box_, call);
  }
  static Im2colLoaderArguments windows(const Queue& queue, const GemmCall& call, int channels, int pixels) {
    TensorMapSpec spec = call.a_rows.im2col;
    spec.box[0] = channels;
    spec.box[1] = pixels;
    spec.swizzle_bytes = channels * spec.element_bytes;
    return {queue.encode(spec), call.a_rows.map};
  }
  static Im2colLoaderArguments arguments(const Im2colLoaderConfig& config, const Queue& queue, const GemmCall& call,
                                         const ConstMatrixView& /*view*/) {
    return windows(queue, call, config.tile.tile_k, config.tile.rows);
  }
  static Im2colLoaderArguments arguments(const Im2colColumnsLoaderConfig& config, const Queue& queue,
                                         const GemmCall& call, const ConstMatrixView& /*view*/) {
    return windows(queue, call, config.box_channels, config.tile.tile_k);
  }
  [[nodiscard]] PatchLoaderArguments arguments(const PatchLoaderConfig& /*config*/, const Queue& queue,
                                               const GemmCall& call, const ConstMatrixView& /*view*/) const {
    return {queue.encode(box_, call.a_rows.storage), call.a_rows.map};
  }
  [[nodiscard]] FilterLoaderArguments<> arguments(const FilterLoaderConfig& /*config*/, const Queue& queue,
                                                  const GemmCall& call, const ConstMatrixView& view) const {
    return {matrix(queue, view, false), Divisor(static_cast<u32>(call.windows.taps)),
            static_cast<int>(call.a_rows.map.channels.value)};
  }
  [[nodiscard]] FlippedFilterLoaderArguments<> arguments(const FlippedFilterLoaderConfig& /*config*/,
                                                         const Queue& queue, const GemmCall& call,
                                                         const ConstMatrixView& view) const {
    const auto& [across, down, deep] = call.a_rows.map.axes;
    return {matrix(queue, view, false), {across.taps, down.taps, deep.taps}, call.flipped_taps};
  }
  static GatherLoaderArguments arguments(const GatherLoaderConfig& /*config*/, const Queue& /*queue*/,
                                         const GemmCall& call, const ConstMatrixView& view) {
    return {mapped_argument(view, call.a_rows), call.a_rows.map};
  }
  [[nodiscard]] PackedTmaLoaderArguments arguments(const PackedTmaLoaderConfig& config, const Queue& queue,
                                                   const GemmCall& call, const ConstMatrixView& view) const {
    if (!multiplies_) return {};
    PackedTmaLoaderArguments packed{{}, true, view.batch > 1, half_offset(view), queue.starts_early()};
    const PackedParts parts = parts_of(*call.packed);
    for (const Plane plane : {Plane::values, Plane::scales, Plane::zeros}) {
      const auto index = static_cast<std::size_t>(plane);
      if (config.tile.has(plane)) packed.planes[index] = queue.encode(config.tile.box(plane), parts.planes.at(index));
    }
    return packed;
  }

  decltype(Sm90Loader::values) loader_;
  bool multiplies_;
  bool gated_;
  TmaBox box_ = {};
};

}  // namespace

Refusal choose_loaders(Sm90Kernel& kernel, const GemmProblem& problem) {
  const Sm90Choice& choice = kernel.choice;
  const GemmFrame& frame = kernel.frame;
  const int tile_k = elements_in(stored_type(frame.a.type), bytes_of(frame.a.type, kernel.tile_k()));
  const int blocks = choice.multicast_blocks();
  const OperandTile a{stored_type(frame.a.type), frame.a.order, choice.tile_m, tile_k, frame.output.site.a_halves()};
  const OperandTile b{stored_type(frame.b.type), frame.b.order, choice.tile_n, tile_k, frame.output.site.b_runs()};
  const auto by_tma = [&](const TmaLoaderConfig& matrix, bool is_callers_b) {
    return problem.order_for_groups(is_callers_b) == Order::any ? Sm90Loader{matrix}
                                                                : Sm90Loader{RaggedTmaLoaderConfig{matrix}};
  };
  // Blocks side by side share their A, and blocks one above another their B.
  kernel.a = by_tma({a, choice.cluster_n, choice.cluster_n > 1 ? choice.cluster_m : 1, blocks}, choice.swapped);
  kernel.b = by_tma({b, choice.cluster_m, 1, blocks}, !choice.swapped);
  if (const Refusal why = problem.joined_every > 0 ? choose_joining(kernel, problem) : Refusal{}) return why;
  if (problem.packed) {
    if (choice.cluster_n > 1) return {"a packed weight is not multicast"};
    const bool is_read_once = !problem.for_stand_in && as_even_batch(problem).m <= choice.tile_n;
    kernel.a.values = PackedTmaLoaderConfig{{for_kernel(*problem.packed), a.rows, tile_k, a.halves},
                                            choice.evict_first.value_or(is_read_once)};
  }
  if (const Refusal why = problem.a_map.plain() ? Refusal{} : choose_gathering(kernel, problem, choice.swapped ? b : a))
    return why;
  if (auto* const scaled = std::get_if<BlockScaledWgmmaMainloopConfig>(&kernel.mainloop)) {
    // The caller's A usually has a scale for each row, and one warp is too slow for more than 128 of them.
    const int threads = kernel.threads_gather() ? 128 : (choice.swapped ? b : a).rows > 128 ? 64 : 32;
    kernel.a.scales = block_scales_loader(problem, choice.swapped, a, 64, threads);
    kernel.b.scales = block_scales_loader(problem, !choice.swapped, b, scaled->product_cols(), threads);
    scaled->column_span = kernel.b.scales ? kernel.b.scales->span : b.rows;
  }
  if (problem.microscaled) {
    kernel.a.microscales = StagedMicroscalesLoaderConfig{{frame.a.type, *problem.microscaled, a.rows, a.halves, 128}};
    kernel.b.microscales = StagedMicroscalesLoaderConfig{{frame.b.type, *problem.microscaled, b.rows, b.halves, 128}};
  }
  if (const Refusal why = check_part(kernel.a.values)) return why;
  return check_part(kernel.b.values);
}

PartSource part_source(const Sm90Loader& loader) {
  if (!loader.scales && !loader.microscales) return part_source(loader.values);
  PartSource with_scales = loader.scales ? part_source(*loader.scales) : part_source(*loader.microscales);
  return with_scales += part_source(loader.values);
}

decltype(ProductKernel::add_loader_arguments) loader_arguments(const Sm90Kernel& kernel, const GemmProblem& problem) {
  return [of_a = OperandArguments(kernel.a, problem, kernel.choice.swapped),
          of_b = OperandArguments(kernel.b, problem, !kernel.choice.swapped)](
             Parameters& parameters, const Queue& queue, const GemmCall& call, const LoadedOperand& a,
             const LoadedOperand& b) {
    of_a.add(parameters, queue, call, a);
    of_b.add(parameters, queue, call, b);
  };
}

}  // namespace heddle::ops
