// Matrices that own their memory, on the host and on a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "harness/problem.hpp"
#include "runtime/device.hpp"

namespace heddle::harness {

/// Dense, and so is a batch of them.
struct HostMatrix {
  Type type = Type::f32;
  std::int64_t rows = 0, cols = 0;
  Order order = Order::row;
  std::vector<std::byte> bytes = {};
  std::int64_t batch = 1;
};

/// The leading dimension is the extent itself, or that padded to a multiple of 16 bytes.
enum class Pitch : std::uint8_t { tight, padded };

struct MatrixShape {
  Type type = Type::f32;
  std::int64_t rows = 0, cols = 0;
  Order order = Order::row;
  Pitch pitch = Pitch::padded;
  std::int64_t batch = 1;  ///< Each matrix follows the one before with no gap.

  /// The view of such a matrix at this address.
  [[nodiscard]] MatrixView at(void* data) const;
  /// A view at a made-up, well-aligned address, for asking what the planner would do before any memory is taken.
  /// Views in different slots never overlap.
  [[nodiscard]] MatrixView placeholder(unsigned slot) const;
  [[nodiscard]] std::size_t bytes() const;
};

/// The shapes of a problem's operands.
struct Operands {
  MatrixShape a, b, d;
  std::size_t bytes = 0;

  Operands(const Problem& problem, Pitch pitch);

  struct Views {
    MatrixView a, b, c, d;
  };
  [[nodiscard]] Views placeholders() const;
};

/// One or more matrices of a shape, between two guard zones.
class DeviceMatrix {
 public:
  DeviceMatrix(runtime::Device& device, const MatrixShape& shape, int copies = 1);
  /// A copy with a tight pitch.
  static DeviceMatrix upload(runtime::Device& device, const HostMatrix& matrix);

  [[nodiscard]] MatrixView view(int copy = 0) const;

  /// Fills every copy with its own normal random numbers.
  void randomize(std::uint64_t seed) const;
  void poison() const;
  /// Whether the poison just outside the first copy is still there.
  [[nodiscard]] bool guards_intact() const;
  [[nodiscard]] HostMatrix download() const;

 private:
  runtime::Device* device_;
  MatrixShape shape_;
  std::size_t copy_bytes_;
  runtime::Buffer buffer_;
};

}  // namespace heddle::harness
