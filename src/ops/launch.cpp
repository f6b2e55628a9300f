#include "ops/launch.hpp"

#include "ops/views.hpp"

namespace heddle::ops {

RepackJob repack_job(const Repacking& repacking, ConstMatrixView& operand, bool batched,
                     const WorkspaceInUse& workspace) {
  if (repacking.bytes == 0) return {};
  const Order order = repacking.config.to;
  const ConstMatrixView from = operand;
  operand = matrix_view(workspace.at(repacking.offset), from.type, from.rows, from.cols, order, repacking.pitch)
                .batched(batched ? from.batch : 1, repacking.pitch * line_length(from, opposite(order)));
  RepackJob job{.from = argument(from),
                .to = argument(operand),
                .tiles_down = static_cast<u32>(ceil_div(from.rows, repacking.config.tile().row)),
                .tiles_across = static_cast<u32>(ceil_div(from.cols, repacking.config.tile().col))};
  (order == Order::col ? job.to.rows : job.to.cols) = repacking.pitch;
  job.blocks = job.tiles_down * job.tiles_across * static_cast<u32>(operand.batch);
  return job;
}

TensorMap encode(runtime::Device& device, const TmaBox& box, const ConstMatrixView& view) {
  const TensorMapSpec matrix =
      tensor_map_spec(box, view.data, bits(view.type), view.rows, view.cols, pitch(view, box.order));
  return device.encode(with_batch(matrix, view.batch_stride == 0 ? 1 : view.batch, view.batch_stride));
}

}  // namespace heddle::ops
