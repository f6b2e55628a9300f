// One operation's arrays, and running it where they are: on their GPU and its current stream, or on the emulator.
#pragma once

#include <functional>
#include <vector>

#include "array.hpp"
#include "heddle/index_view.hpp"
#include "runtime/device.hpp"

namespace heddle::python {

class Call {
 public:
  /// The arrays all come from this library. New ones are made like `first`.
  Call(const Library& library, nb::handle first) : library_(library), first_(first) { uses_.reserve(4); }

  /// Each throws unless the array is on the device of those before it. `name` must outlive the call.
  Array input(const char* name, nb::handle array) { return without_fp4(name, add(name, array, false)); }
  Array output(const char* name, nb::handle array) { return without_fp4(name, add(name, array, true)); }
  /// An input that may be pairs of e2m1.
  Array factor(const char* name, nb::handle array) { return add(name, array, false); }
  /// A vector or a matrix of int32 or int64, with this many dimensions.
  IndexView indices(const char* name, nb::handle array, int rank);
  [[nodiscard]] nb::object new_array(std::span<const std::int64_t> shape, Type type) const;

  /// For work in several launches, each of which knows only of its own part of the arrays.
  void require_no_overlap() const;
  /// For outputs that are copied into place after the work, when the inputs have all been read.
  void require_outputs_apart() const;

  /// Calls `work` without the GIL. `flops` says whether the emulator will be slow enough to warn of.
  void run(double flops, const std::function<void(runtime::Device&, Stream)>& work);
  /// From within `work`: gives an operation its workspace from the library's allocator, where that is on a stream.
  template <class Bytes>
  void lend(std::optional<Workspace>& workspace, Bytes needed) {
    if (device_ == on_host || library_.stream.is_none()) return;
    workspace.reset();
    if (const std::size_t bytes = needed(); bytes > 0) workspace = workspace_of(bytes);
  }

 private:
  struct Use {
    const char* name;
    Array array;
    bool written;
    nb::object owner;
  };

  Array add(const char* name, nb::handle array, bool written, bool indices = false);
  static Array without_fp4(const char* name, const Array& array);
  Workspace workspace_of(std::size_t bytes);

  const Library& library_;
  nb::handle first_;
  std::optional<Type> quick_type_;  ///< The type that the library's `new_empty` gives, if it has that.
  int device_ = on_host;
  std::vector<Use> uses_;
  Workspace workspace_;
  nb::object workspace_array_;
};

}  // namespace heddle::python
