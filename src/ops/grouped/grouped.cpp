#include "ops/grouped/grouped.hpp"

#include "ops/core/refusals.hpp"

namespace heddle::ops {
namespace {

void check_groups(const Groups& groups) {
  if (groups.axis > GroupsOf::masked_m) refuse("the groups' axis has no valid value");
  const ConstMatrixView offsets = as_matrix("offsets", groups.offsets);
  if (offsets.cols != 1) refuse("offsets is ", size_of(offsets), ", but must be one column");
  if (offsets.rows < 0 || offsets.rows > most_groups)
    refuse("there are ", i64{offsets.rows}, " offsets, but there may be 0 to ", i64{most_groups});
  if (groups.expected_size && *groups.expected_size < 0) refuse("expected_size is negative");
}

void check_batches(const GemmCall& call, const Groups& groups) {
  const auto check = [&](const char* name, const ConstMatrixView& view, GroupsOf its_own) {
    const bool one_for_each = groups.axis == its_own || groups.axis == GroupsOf::masked_m;
    if (one_for_each && view.batch != groups.offsets.rows) {
      refuse(name, " has ", i64{view.batch}, " matrices and there are ", i64{groups.offsets.rows},
             " offsets, but each group needs one of each");
    }
    if (!one_for_each && view.batch != 1)
      refuse(name, " is a batch of ", i64{view.batch}, ", but must be one matrix, which the groups divide");
  };
  check(call.names.a, call.a, GroupsOf::n);
  check(call.names.b, call.b, GroupsOf::m);
  check(call.names.d, call.d, GroupsOf::k);
}

void check_options(const GemmCall& call, const Groups& groups) {
  const GemmOptions& options = call.options;
  if (options.reduce != ShareK::automatic && options.reduce != ShareK::none)
    refuse(
        "the sizes of the groups are not known when a call is planned, so K cannot be shared; leave reduce as it is");
  if ((options.a_rows || options.d_rows) && groups.axis != GroupsOf::m)
    refuse("rows are gathered or scattered only where the groups divide M");
  if (groups.axis != GroupsOf::m && groups.axis != GroupsOf::masked_m && is_gated(options.epilogue.expression))
    refuse("a gated epilogue needs groups of rows");
}

/// These are the limits of a ragged tensor map.
void check_extent(const GemmCall& call, const Groups& groups) {
  const std::int64_t extent = groups.axis == GroupsOf::n   ? call.b.cols
                              : groups.axis == GroupsOf::k ? call.a.cols
                                                           : call.a.rows;
  if (extent > ragged_lines) refuse("the groups divide ", i64{extent}, " rows or columns, and there may be 2^30");
}

}  // namespace

GemmCall grouped_call(const ConstMatrixView& a, const RightFactor& b, const MatrixView& d, const Groups& groups,
                      const GemmOptions& options, const Names& names) {
  GemmCall call = gemm_call(a, b, d, options, names);
  call.groups = &groups;
  within(names.operation, [&] {
    check_groups(groups);
    check_batches(call, groups);
    check_options(call, groups);
    check_extent(call, groups);
  });
  return call;
}

}  // namespace heddle::ops

void heddle::grouped_gemm(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d, const Groups& groups,
                          const GemmOptions& options) {
  ops::run(runtime::current_gpu(options.stream), ops::grouped_call(a, b, d, groups, options));
}

std::size_t heddle::grouped_gemm_workspace_bytes(const ConstMatrixView& a, const ConstMatrixView& b,
                                                 const MatrixView& d, const Groups& groups,
                                                 const GemmOptions& options) {
  return ops::workspace_bytes(runtime::current_gpu(options.stream), ops::grouped_call(a, b, d, groups, options));
}

void heddle::grouped_gemm(const ConstMatrixView& a, const PackedWeight& weights, const MatrixView& d,
                          const Groups& groups, const GemmOptions& options) {
  ops::run(runtime::current_gpu(options.stream), ops::grouped_call(a, weights, d, groups, options));
}

std::size_t heddle::grouped_gemm_workspace_bytes(const ConstMatrixView& a, const PackedWeight& weights,
                                                 const MatrixView& d, const Groups& groups,
                                                 const GemmOptions& options) {
  return ops::workspace_bytes(runtime::current_gpu(options.stream), ops::grouped_call(a, weights, d, groups, options));
}
