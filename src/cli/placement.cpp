#include "cli/placement.hpp"

namespace heddle::cli {

InputMatrix converted(const std::string& path, harness::NpyMatrix file, Type type) try {
  harness::HostMatrix matrix = harness::convert(std::move(file), type);
  const harness::MatrixShape shape = {matrix.type,  matrix.rows,           matrix.cols,
                                      matrix.order, harness::Pitch::tight, matrix.batch};
  return {shape, std::move(matrix)};
} catch (const Error& error) {
  throw Error(path + ": " + error.what());
}

ConstMatrixView Placement::input(const InputMatrix& matrix) {
  const unsigned slot = placed_++;
  if (device_ == nullptr) return matrix.shape.placeholder(slot);
  if (matrix.given) return inputs_.emplace_back(harness::DeviceMatrix::upload(*device_, *matrix.given)).view();
  inputs_.emplace_back(*device_, matrix.shape).randomize(64 * seed_ + slot);
  return inputs_.back().view();
}

MatrixView Placement::output(const harness::MatrixShape& shape) {
  const unsigned slot = placed_++;
  return device_ == nullptr ? shape.placeholder(slot) : outputs_.emplace_back(*device_, shape).view();
}

Workspace Placement::workspace(std::size_t bytes) {
  workspace_ = runtime::Buffer(*device_, bytes);
  workspace_.fill(0xff);
  return {workspace_.data(), workspace_.size()};
}

std::vector<const harness::DeviceMatrix*> Placement::outputs() const {
  std::vector<const harness::DeviceMatrix*> all;
  all.reserve(outputs_.size());
  for (const harness::DeviceMatrix& matrix : outputs_) all.push_back(&matrix);
  return all;
}

}  // namespace heddle::cli
