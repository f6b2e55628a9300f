// The matrices that a command has read or will make up, and their way to an address.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "harness/matrix.hpp"
#include "harness/npy.hpp"

namespace heddle::cli {

struct InputMatrix {
  harness::MatrixShape shape;
  std::optional<harness::HostMatrix> given = {};  ///< Without it, the elements are random.
};

/// Errors start with the path.
InputMatrix converted(const std::string& path, harness::NpyMatrix file, Type type);

class Placement {
 public:
  /// Gives addresses that are only good for planning.
  Placement() = default;
  Placement(runtime::Device& device, std::int64_t seed) : device_(&device), seed_(static_cast<std::uint64_t>(seed)) {}

  ConstMatrixView input(const InputMatrix& matrix);
  MatrixView output(const harness::MatrixShape& shape);
  /// It is dirty, as a caller's may be. With its own, the graph that is timed holds no allocation.
  Workspace workspace(std::size_t bytes);

  /// On a device, in the order in which they were placed.
  [[nodiscard]] const harness::DeviceMatrix& first_input() const { return inputs_.front(); }
  [[nodiscard]] std::vector<const harness::DeviceMatrix*> outputs() const;

 private:
  runtime::Device* device_ = nullptr;
  std::uint64_t seed_ = 0;
  unsigned placed_ = 0;
  std::deque<harness::DeviceMatrix> inputs_, outputs_;
  runtime::Buffer workspace_;
};

}  // namespace heddle::cli
