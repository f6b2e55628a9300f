#include "call.hpp"

#include "emulation.hpp"
#include "gpus.hpp"
#include "ops/core/dispatch.hpp"
#include "runtime/driver.hpp"

namespace heddle::python {
namespace {

namespace cuda = runtime::cuda;

/// About a minute on the emulator.
constexpr double slow_flops = 1e11;

Text device_name(int device) {
  return device == on_host ? text("the CPU") : device == on_any_gpu ? text("a GPU") : text("GPU ", device);
}

}  // namespace

Array Call::add(const char* name, nb::handle array, bool written, bool indices) {
  nb::object owner;
  const Array seen = library_.read(name, array, written, owner, indices);
  if (uses_.empty()) {
    device_ = seen.device;
    if (!seen.is_bool && !seen.is_fp4 && !library_.new_empty.is_none()) quick_type_ = seen.type;
  }
  if (device_ == on_any_gpu && seen.device != on_host) device_ = seen.device;
  if (seen.device != device_ && (seen.device != on_any_gpu || device_ == on_host)) {
    raise_value_error(name, " is on ", device_name(seen.device), ", but ", uses_[0].name, " is on ",
                      device_name(device_));
  }
  uses_.push_back({name, seen, written, std::move(owner)});
  return seen;
}

Array Call::without_fp4(const char* name, const Array& array) {
  if (array.is_fp4)
    raise_type_error(name, " is ", dtype_name(Type::e2m1), ", which only the factors of a microscaled product may be");
  return array;
}

IndexView Call::indices(const char* name, nb::handle array, int rank) {
  const Array seen = add(name, array, false, true);
  if (seen.rank != rank)
    raise_value_error(name, " has the shape ", shape_text(seen.shape()).c_str(), ", but must be a ",
                      rank == 1 ? "vector" : "matrix");
  return {seen.data,       bits(seen.type),
          seen.extents[0], rank == 1 ? 1 : seen.extents[1],
          seen.strides[0], rank == 1 ? 1 : seen.strides[1]};
}

nb::object Call::new_array(std::span<const std::int64_t> shape, Type type) const {
  const bool quick = type == quick_type_ && !shape.empty();
  const nb::object arguments = nb::steal(PyTuple_New(std::ssize(shape) + int{quick}));
  if (!arguments.is_valid()) nb::raise_python_error();
  Py_ssize_t count = 0;
  if (quick) PyTuple_SetItem(arguments.ptr(), count++, first_.inc_ref().ptr());
  for (const std::int64_t extent : shape) PyTuple_SetItem(arguments.ptr(), count++, nb::int_(extent).release().ptr());
  if (!quick) return library_.empty(first_, arguments, dtype_name(type));
  nb::object array = nb::steal(PyObject_CallObject(library_.new_empty.ptr(), arguments.ptr()));
  if (!array.is_valid()) nb::raise_python_error();
  return array;
}

void Call::require_no_overlap() const {
  for (const Use& output : uses_) {
    for (const Use& other : uses_) {
      if (output.written && &other != &output && output.array.may_overlap(other.array))
        raise_value_error(output.name, " may overlap ", other.name, ", and their batches do not have one stride");
    }
  }
}

void Call::require_outputs_apart() const {
  for (const Use& output : uses_) {
    for (const Use& other : uses_) {
      if (output.written && other.written && &other != &output && output.array.may_overlap(other.array))
        raise_value_error(output.name, " may overlap ", other.name);
    }
  }
}

void Call::run(double flops, const std::function<void(runtime::Device&, Stream)>& work) {
  if (device_ == on_any_gpu) return;  // Every array is empty, the result too.
  if (device_ == on_host && flops > slow_flops && ops::KernelCollector::of_this_thread() == nullptr &&
      PyErr_WarnEx(PyExc_RuntimeWarning,
                   "heddle runs arrays that are on the CPU through its GPU emulator, and this call will take minutes",
                   3) != 0) {
    nb::raise_python_error();
  }
  Stream stream = library_.current_stream(first_, device_);
  const nb::gil_scoped_release unlocked;
  if (device_ == on_host) {
    std::vector<std::span<const std::byte>> memory;
    memory.reserve(uses_.size());
    for (const Use& use : uses_) memory.push_back(use.array.memory());
    return emulate(memory, [&](runtime::Device& device) { work(device, nullptr); });
  }
  const OnGpu scope(device_);
  work(runtime::current_gpu(stream), stream);
  if (library_.stream.is_none()) cuda::check(cuda::driver().cuStreamSynchronize(stream), "finish the GPU's work");
}

// The library's allocator orders memory by stream, so this may be freed as soon as the kernels are queued.
Workspace Call::workspace_of(std::size_t bytes) {
  if (bytes > workspace_.bytes) {
    const nb::gil_scoped_acquire locked;
    const Type type = quick_type_.value_or(Type::u8);
    const std::int64_t extent[] = {detail::elements_in(type, static_cast<std::int64_t>(bytes) - 1) + 1};
    workspace_array_ = new_array(extent, type);
    nb::object owner;
    workspace_ = {library_.read("the workspace", workspace_array_, true, owner).data, bytes};
  }
  return workspace_;
}

}  // namespace heddle::python
