// What a planner needs to know of a device.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace heddle::runtime {

/// A green context, an MPS client or a MIG instance has only its own part of the GPU.
struct DeviceInfo {
  static constexpr int largest_cluster = 8;

  std::string name;
  int arch = 0;  ///< 90 for sm_90.
  int sm_count = 0;
  int shared_bytes_per_block = 0;  ///< With the opt-in.
  std::int64_t l2_bytes = 0;
  double memory_bytes_per_ns = 0;  ///< The peak bandwidth of DRAM.
  double cycles_per_ns = 0;        ///< The highest clock of an SM.
  bool emulated = false;
  /// Whether kernels may use programmatic dependent launch (PDL), which needs sm_90. HEDDLE_PDL=0 turns it off.
  bool dependent_launch = false;
  /// The driver's answers for `resident_clusters`, from clusters of one block on. A description has none.
  std::optional<std::array<int, largest_cluster>> cluster_counts = {};

  /// How many clusters of this many blocks run at once, if each block takes a whole SM, or 0 if such a cluster cannot
  /// launch. Without the driver's answers, it scales an H100's figures to `sm_count`.
  [[nodiscard]] int resident_clusters(int cluster_size) const;
};

/// Blackwell is two machines: one with tcgen05 and tensor memory, and one whose mma.sync has block scales.
inline bool is_sm100(int arch) { return arch == 100 || arch == 103; }
inline bool is_sm120(int arch) { return arch == 120 || arch == 121; }

/// The flagship of an architecture (80, 86, 87, 89, 90, 100, 103, 120 or 121), for planning with no GPU.
DeviceInfo nominal_device(int arch = 90);

/// From the architecture and $HEDDLE_PDL.
bool allows_dependent_launch(int arch);

}  // namespace heddle::runtime
