// The family of depthwise kernels. A plan is a tile of pixels, such as "4x7,depthwise,channels=2,splits=88".
#include <fmt/format.h>

#include <algorithm>

#include "ops/conv/families.hpp"
#include "ops/conv/parts.hpp"
#include "ops/core/plan_words.hpp"
#include "ops/gemm/epilogue.hpp"

namespace heddle::ops {
namespace {

/// Every tap of every pixel of a tile is written out, so these keep the kernels' code and registers in bounds.
constexpr int most_depthwise_taps = 81;
constexpr int most_depthwise_reach = 32;
constexpr int most_tile_pixels = 64;
constexpr int most_data_registers = 200;

struct DepthwiseChoice {
  int rows = 4;
  int cols = 8;
  std::optional<int> lane_channels = {};
  std::optional<int> blocks_per_sm = {};
  std::optional<int> splits = {};  ///< The blocks that share out the tiles of some channels.
};

/// Plans and tuning files of every release have these words, so none may go or change its meaning.
std::string exchange(PlanWords words, DepthwiseChoice& choice) {
  bool depthwise = true;
  words.tile(choice.rows, choice.cols);
  words.marker("depthwise", depthwise);
  words.number("channels", choice.lane_channels);
  words.number("resident", choice.blocks_per_sm);
  words.number("splits", choice.splits);
  return words.finish();
}

ImagesArgument images_argument(const Images& images) {
  const auto pitch = [&](int axis) { return images.axes[axis].extent > 1 ? images.axes[axis].pitch : 0; };
  return {const_cast<void*>(images.data), static_cast<int>(images.axes[0].extent),
          static_cast<int>(images.axes[1].extent), pitch(1), pitch(3)};
}

/// A choice, with nothing left open.
struct DepthwiseKernel {
  DepthwiseChoice choice;
  DepthwiseTile tile = {};
  DepthwiseArguments arguments = {};  ///< All but the arrays.

  Refusal configure(const ConvProblem& problem, const runtime::DeviceInfo& device) {
    const ConvShape& shape = problem.shape;
    const bool transposed = shape.pass == ConvPass::input_gradient;
    const auto& [across, down, deep] = shape.axes;
    if (choice.rows < 1 || choice.cols < 1 || choice.rows > most_tile_pixels / choice.cols)
      return {"a depthwise tile has 1 to {} pixels", {most_tile_pixels}};
    if (transposed && (choice.cols % across.stride != 0 || choice.rows % down.stride != 0))
      return {"for an input's gradient, the sides of a depthwise tile are multiples of the strides"};
    const auto axis_of = [&](const ConvAxis& axis, int outputs) {
      return DepthwiseAxis{axis.taps, axis.stride, axis.padding, axis.dilation, transposed, outputs};
    };
    const DepthwisePixels& pixels = problem.depthwise;
    tile = {problem.type == Type::tf32 ? Type::f32 : problem.type,
            problem.result_type,
            axis_of(across, choice.cols),
            axis_of(down, choice.rows),
            2,
            transposed ? pixels.y_pitch : pixels.x_pitch,
            transposed ? pixels.x_pitch : pixels.y_pitch};
    // Pairs of channels halve the loads, and gain even with idle lanes, until their registers leave too few warps.
    const bool pairs_gain = shape.channels > 32 && tile.registers() <= 150;
    tile.lane_channels = *(choice.lane_channels = choice.lane_channels.value_or(pairs_gain ? pixels.lane_channels : 1));
    if (tile.lane_channels < 1 || tile.lane_channels > pixels.lane_channels)
      return {"a lane takes 1 to {} of these channels", {pixels.lane_channels}};
    if (tile.registers() > most_data_registers)
      return {"a thread would hold {} registers of data, and there is room for {}",
              {tile.registers(), most_data_registers}};
    // The rest of a thread's registers hold addresses, and the loads that are on their way.
    if (!choice.blocks_per_sm) choice.blocks_per_sm = std::clamp(512 / (tile.registers() + 56), 2, 6);
    if (*choice.blocks_per_sm < 1 || *choice.blocks_per_sm > 16) return {"1 to 16 blocks are resident on an SM"};

    const auto tiles_along = [&](const ConvAxis& axis, int side) {
      return ceil_div(transposed ? axis.extent : axis.outputs, side);
    };
    const int tiles_across = tiles_along(across, choice.cols), tiles_down = tiles_along(down, choice.rows);
    const auto tiles = static_cast<int>(shape.images * tiles_across * tiles_down);
    const auto channel_blocks = static_cast<int>(ceil_div(shape.channels, tile.block_channels()));
    // The grid is the smallest that takes no more turns than a full device would.
    const int rounds = ceil_div(tiles, DepthwiseTile::warps);
    const int most = std::max(device.sm_count * *choice.blocks_per_sm / channel_blocks, 1);
    choice.splits = std::min(choice.splits.value_or(ceil_div(rounds, ceil_div(rounds, most))), rounds);
    if (*choice.splits < 1 || *choice.splits > max_extent / 2 / channel_blocks)
      return {"the grid cannot have so many splits"};
    arguments = {.channels = static_cast<int>(shape.channels),
                 .channel_blocks = Divisor(static_cast<u32>(channel_blocks)),
                 .tiles_across = Divisor(static_cast<u32>(tiles_across)),
                 .tiles_down = Divisor(static_cast<u32>(tiles_down)),
                 .tiles = static_cast<u32>(tiles),
                 .splits = static_cast<u32>(*choice.splits)};
    return {};
  }

  /// The longer of issuing the instructions and of moving the images once.
  [[nodiscard]] double predict_us(const runtime::DeviceInfo& device) const {
    constexpr double launch_us = 3, issues_per_us = 4 * 1500, instructions_per_load = 6, memory_efficiency = 0.8;
    const int pixels = choice.rows * choice.cols, loads = tile.across.inputs() * tile.down.inputs() + pixels;
    const int phases = tile.across.transposed ? tile.across.stride * tile.down.stride : 1;
    const double tiles = 1.0 * arguments.tiles * arguments.channel_blocks.value;
    const double instructions =
        1.0 * tile.lane_channels * pixels * tile.taps() / phases + instructions_per_load * loads;
    const double inputs = tile.across.transposed ? 1.0 / phases : tile.across.stride * tile.down.stride;
    const double bytes = tiles * pixels * bytes_of(tile.type, tile.block_channels()) * (1 + inputs);
    return launch_us + std::max(tiles * instructions / (issues_per_us * device.sm_count),
                                bytes / (1000 * memory_efficiency * device.memory_bytes_per_ns));
  }

  /// `epilogue` is the problem's, or its stand-in's.
  [[nodiscard]] Plan plan(const ConvProblem& problem, const std::optional<GemmProblem>& epilogue) const {
    constexpr int threads = 32 * DepthwiseTile::warps;
    const bool of_weights = problem.shape.pass == ConvPass::weight_gradient;
    KernelOfParts source{
        .entry = of_weights ? "heddle_depthwise_weight_gradient" : "heddle_depthwise",
        .skeleton = of_weights ? part_source(DepthwiseWeightGradientConfig{tile}) : part_source(DepthwiseConfig{tile}),
        .values = {{"", "DepthwiseArguments"}},
        .most_threads = threads,
        .blocks_per_sm = *choice.blocks_per_sm};
    if (!of_weights) source.epilogues = {epilogue ? epilogue_source(*epilogue) : PartSource{"", "NoEpilogue"}};
    DepthwiseChoice chosen = choice;
    Plan made{.text = exchange({}, chosen),
              .launches = {{kernel_source(source), {arguments.splits * arguments.channel_blocks.value}, threads}},
              .problem = problem};
    const PartialGradients partials(problem, *choice.splits);
    if (of_weights) partials.add_to(made);
    made.queue = [=, filled = arguments](Queue& queue, const std::any& any_call) {
      const ConvCall& call = *std::any_cast<const ConvCall*>(any_call);
      DepthwiseArguments all = filled;
      all.inputs = images_argument(call.source());
      all.outputs = images_argument(of_weights ? call.y : call.result());
      all.filters = of_weights ? queue.workspace(0) : const_cast<void*>(call.w.data);
      all.split_pitch = partials.pitch();
      Parameters parameters;
      parameters.add(all);
      epilogue ? add_epilogue_arguments(parameters, *epilogue, PixelMatrix(call.result()).view, call.options)
               : parameters.add(char{});
      queue.launch(parameters);
      if (of_weights) partials.queue_sum(queue, call);
    };
    made.summary = [kernel = *this] {
      return fmt::format(
          "depthwise kernel, with plain FMAs\na warp takes tiles of {}x{} pixels and {} channels\n{} tiles for each of "
          "{} sets of channels",
          kernel.choice.rows, kernel.choice.cols, kernel.tile.block_channels(), kernel.arguments.tiles,
          kernel.arguments.channel_blocks.value);
    };
    return made;
  }
};

std::optional<GemmProblem> epilogue_for_any_size(const ConvProblem& problem) {
  return problem.epilogue ? std::optional(for_any_size(*problem.epilogue)) : std::nullopt;
}

class DepthwiseFamily final : public Family {
 public:
  DepthwiseFamily(ConvProblem problem, const runtime::DeviceInfo& device)
      : problem_(std::move(problem)), device_(device) {}

  void list(Ranking& ranking) const override {
    for (DepthwiseKernel& kernel : kernels(ranking.exhaustive()))
      ranking.offer(kernel.predict_us(device_), [&] { return exchange({}, kernel.choice); });
  }

  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    if (!PlanWords::has_flag(text, "depthwise")) return std::nullopt;
    const char* const operation = name_of(problem_.shape.pass);
    if (problem_.own_kernel != OwnKernel::depthwise)
      refuse_plan(operation, {"the depthwise kernel does not take this convolution"});
    DepthwiseKernel kernel{};
    exchange({text, "4x8,depthwise,channels=2"}, kernel.choice);
    if (const Refusal why = kernel.configure(problem_, device_)) refuse_plan(operation, why);
    Plan plan = kernel.plan(problem_, problem_.epilogue);
    plan.predicted_us = kernel.predict_us(device_);
    plan.stand_in = [kernel, problem = problem_] { return kernel.plan(problem, epilogue_for_any_size(problem)); };
    return plan;
  }

  /// A kernel depends on no size, so each is its own stand-in, but for the shapes of the epilogue's operands.
  void add_stand_ins(std::vector<runtime::KernelSource>& sources) const override {
    for (const DepthwiseKernel& kernel : kernels(false))
      kernel.plan(problem_, epilogue_for_any_size(problem_)).add_kernels_to(sources);
  }

 private:
  /// The sides of images are mostly multiples of 7 or of 8, so a call chooses between two widths of tile.
  [[nodiscard]] std::vector<DepthwiseKernel> kernels(bool exhaustive) const {
    std::vector<DepthwiseKernel> legal;
    if (problem_.own_kernel != OwnKernel::depthwise) return legal;
    const auto add = [&](const DepthwiseChoice& choice) {
      DepthwiseKernel kernel{choice};
      if (!kernel.configure(problem_, device_)) legal.push_back(kernel);
    };
    const ConvAxis& down = problem_.shape.axes[1];
    const bool is_flat = down.taps == 1 && down.stride == 1;
    const int usual_rows = is_flat ? 1 : down.stride > 1 && problem_.shape.pass != ConvPass::input_gradient ? 2 : 4;
    for (const int cols : {8, 7}) {
      if (!exhaustive) add({usual_rows, is_flat ? 2 * cols : cols});
      for (const auto& [rows, width] :
           {std::pair{1, 2 * cols}, {2, cols}, {2, 2 * cols}, {4, cols}, {cols, cols}, {cols, 4}}) {
        for (int channels = 1; exhaustive && channels <= 2; ++channels) add({rows, width, channels});
      }
    }
    return legal;
  }

  ConvProblem problem_;
  const runtime::DeviceInfo& device_;
};

}  // namespace

bool suits_depthwise(const ConvCall& call) {
  const ConvShape& shape = call.shape;
  if (shape.groups == 1 || shape.channels != shape.groups || shape.filters != shape.groups) return false;
  const bool is_supported = shape.pass == ConvPass::weight_gradient
                                ? PartialGradients::suit(call)
                                : call.options.reduce <= ShareK::none && call.w.even_pitch(true) == call.w.channels;
  const auto is_small = [](const ConvAxis& axis) {
    return axis.reach() <= most_depthwise_reach && axis.padding <= most_depthwise_reach && 4 % axis.stride == 0;
  };
  const auto is_in_reach = [](const Images& images) {
    return images.pixels() > 0 && images.pixels() < max_extent / 2 && std::abs(images.axes[0].pitch) < max_extent;
  };
  const Epilogue& epilogue = call.options.epilogue;
  const auto is_reduced = [&](const EpilogueOutput& output) {
    return outline_of(epilogue.expression).reduces(output.name);
  };
  if (std::ranges::any_of(epilogue.outputs, is_reduced)) return false;
  const Type type = call.source().type;
  return is_supported && call.options.kernel == KernelFamily::automatic && !call.gather && !call.scatter &&
         call.x.spatial_axes <= 2 && shape.taps() <= most_depthwise_taps && std::ranges::all_of(shape.axes, is_small) &&
         (is_plain_float(type) || type == Type::tf32) && is_plain_float(call.result().type) && is_in_reach(call.x) &&
         is_in_reach(call.y);
}

DepthwisePixels depthwise_pixels(const ConvCall& call) {
  const auto has_pairs = [](const Images& images) { return images.alignment() >= bytes_of(images.type, 2); };
  const auto pitch = [](const Images& images) {
    return static_cast<int>(images.axes[0].extent > 1 ? images.axes[0].pitch : images.channels);
  };
  return {has_pairs(call.x) && has_pairs(call.y) ? 2 : 1, pitch(call.x), pitch(call.y)};
}

std::unique_ptr<Family> depthwise_family(const ConvProblem& problem, const runtime::DeviceInfo& device) {
  return std::make_unique<DepthwiseFamily>(problem, device);
}

}  // namespace heddle::ops
