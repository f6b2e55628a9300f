// The matrices that a command has read or will make up, and their way to an address.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/matrix.hpp"
#include "harness/npy.hpp"

namespace heddle::cli {

struct InputMatrix {
  harness::MatrixShape shape;
  std::optional<harness::HostMatrix> given = {};  ///< Without this or `integers`, the elements are random.
  /// Makes the elements, as words of 32 bits, from a seed, once they are needed.
  std::function<std::vector<std::int32_t>(std::uint64_t seed)> integers = {};
};

/// Errors start with the path.
InputMatrix converted(const std::string& path, harness::NpyMatrix file, Type type);
/// Converts to the type of that name. If the name is empty, the file keeps its own, which must be one that multiplies.
InputMatrix read_factor(const std::string& path, const std::string& type_name, harness::AlsoTake also = {});
/// Takes a number, a vector or a matrix, and if `batched` a batch too.
harness::NpyMatrix read_vector_or_batch(const std::string& path, bool batched);
bool names_a_file(const std::string& word);

/// The matrices of one call on a device, in one or more sets for a benchmark to rotate through.
struct Placement {
  runtime::Device& device;
  std::int64_t seed = 0;
  int sets = 1;
  /// These are in the order in which the call asks for them.
  std::deque<harness::DeviceMatrix> inputs = {}, outputs = {};

  [[nodiscard]] std::vector<const harness::DeviceMatrix*> results() const;
};

/// Gives each matrix of a call its address. Every walk over one placement must ask for the same matrices in the same
/// order. The first allocates and fills them.
class Addresses {
 public:
  /// These are only good for planning.
  Addresses() = default;
  explicit Addresses(Placement& placement, int set = 0) : placement_(&placement), set_(set) {}

  ConstMatrixView input(const InputMatrix& matrix);
  MatrixView output(const harness::MatrixShape& shape);

  /// The total size of the matrices so far.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  Placement* placement_ = nullptr;
  int set_ = 0;
  unsigned inputs_ = 0, outputs_ = 0;
  std::size_t bytes_ = 0;
};

/// It is dirty, as a caller's may be. With a workspace of its own, the graph that is timed holds no allocation.
runtime::Buffer dirty_workspace(runtime::Device& device, std::size_t bytes);

}  // namespace heddle::cli
