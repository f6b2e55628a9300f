// NumPy's .npy files, for matrices of real numbers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <optional>
#include <string>

#include "harness/matrix.hpp"

namespace heddle::harness {

inline constexpr std::size_t largest_npy_header = 65535;
inline constexpr std::size_t most_npy_dimensions = 64;  ///< As in NumPy.

/// A file's matrix, in the file's own element type and the host's byte order.
struct NpyMatrix {
  char kind = 'f';  ///< NumPy's letter: f, i, u or b.
  int element_bytes = 4;
  std::int64_t rows = 0, cols = 0;
  Order order = Order::row;
  std::vector<std::byte> bytes = {};
  std::int64_t batch = 1;
  std::vector<std::int64_t> shape = {};  ///< As the file has it.

  /// Such as "float32".
  [[nodiscard]] std::string dtype() const;
  /// The same type in heddle, if there is one.
  [[nodiscard]] std::optional<Type> type() const;
};

/// What a file may hold apart from a matrix: a number or a vector, which reads as one row, a batch of matrices,
/// or an array of any rank, which reads in row order with its last dimension as the columns.
enum class AlsoTake : std::uint8_t { nothing, vector, batch, any };

/// Takes either order, either byte order, and versions 1.0 to 3.0.
NpyMatrix read_npy(std::istream& in, AlsoTake also = AlsoTake::nothing);
/// Errors name the file.
NpyMatrix read_npy(const std::filesystem::path& path, AlsoTake also = AlsoTake::nothing);

/// Rounds to nearest. Throws rather than make a finite number infinite, or change a number to fit an integer type.
HostMatrix convert(NpyMatrix matrix, Type type);

/// Version 1.0, written atomically. A type that NumPy lacks is saved as float32, which holds it exactly.
/// A batch, which must be in row order, has three dimensions; `as_batch` gives a single matrix three too.
void write_npy(const std::filesystem::path& path, const HostMatrix& matrix, bool as_batch = false);
/// With this shape, which must have as many elements.
void write_npy(const std::filesystem::path& path, const HostMatrix& matrix, const std::vector<std::int64_t>& shape);

}  // namespace heddle::harness
