// The device interface over the CUDA driver: one device for each context.
#include "runtime/gpu.hpp"

#include <array>
#include <bit>
#include <mutex>

#include "heddle/atom/small_tensor_maps.hpp"
#include "runtime/gpu_info.hpp"

namespace heddle::runtime {
namespace {

using cuda::check;
using cuda::driver;
using cuda::InContext;
using cuda::OutsideCapture;

cuda::Address address_of(const void* pointer) { return reinterpret_cast<cuda::Address>(pointer); }

using LaunchAttributes = std::array<cuda::LaunchAttribute, 2>;

cuda::LaunchConfig configure(const DeviceInfo& info, const Kernel& kernel, const Launch& launch,
                             LaunchAttributes& attributes) {
  unsigned count = 0;
  if (launch.cluster.count() > 1) {
    attributes[count++] = {cuda::launch_cluster_dimension, {launch.cluster.x, launch.cluster.y, launch.cluster.z}};
  }
  if (launch.dependent && info.dependent_launch) attributes[count++] = {cuda::launch_programmatic_serialization, {1}};
  return {.grid = {launch.grid.x, launch.grid.y, launch.grid.z},
          .block = {launch.block.x, launch.block.y, launch.block.z},
          .shared_bytes = static_cast<unsigned>(kernel.shared_bytes),
          .stream = launch.stream,
          .attributes = attributes.data(),
          .attribute_count = count};
}

class Gpu final : public Device {
 public:
  Gpu(cuda::Context context, Gpu* primary, cuda::Function empty_kernel)
      : Device(describe_context(context, empty_kernel), primary),
        context_(context),
        pool_owner_(primary != nullptr ? *primary : *this),
        empty_kernel_(empty_kernel) {}

  // The context is gone, and its modules with it, but a pool belongs to no context.
  ~Gpu() override {
    const OutsideCapture relaxed;
    if (pool_ != nullptr) driver().cuMemPoolDestroy(pool_);
  }

  [[nodiscard]] cuda::Function empty_kernel() const { return empty_kernel_; }

  void* allocate(std::size_t bytes) override {
    const InContext scope(context_);
    cuda::Address address = 0;
    check_allocation(driver().cuMemAlloc_v2(&address, bytes), bytes);
    return std::bit_cast<void*>(address);
  }

  void free(void* data) noexcept override {
    const InContext scope(context_);
    driver().cuMemFree_v2(address_of(data));
  }

  void upload(void* to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return;
    const InContext scope(context_);
    check(driver().cuMemcpyHtoD_v2(address_of(to), from, bytes), "copy to the GPU");
    // A copy from pageable memory returns once it is staged.
    check(driver().cuStreamSynchronize(nullptr), "copy to the GPU");
  }

  void download(void* to, const void* from, std::size_t bytes) override {
    if (bytes == 0) return;
    const InContext scope(context_);
    check(driver().cuMemcpyDtoH_v2(to, address_of(from), bytes), "copy from the GPU");
  }

  void fill(void* to, std::uint8_t byte, std::size_t bytes) override {
    if (bytes == 0) return;
    const InContext scope(context_);
    check(driver().cuMemsetD8_v2(address_of(to), byte, bytes), "fill GPU memory");
    check(driver().cuStreamSynchronize(nullptr), "fill GPU memory");
  }

  void* allocate_on(Stream stream, std::size_t bytes) override {
    if (bytes == 0) return nullptr;
    const InContext scope(context_);
    const OutsideCapture relaxed;
    cuda::Address address = 0;
    check_allocation(driver().cuMemAllocFromPoolAsync(&address, bytes, pool_owner_.pool(), stream), bytes);
    return std::bit_cast<void*>(address);
  }

  void free_on(Stream stream, void* data) noexcept override {
    if (data == nullptr) return;
    const InContext scope(context_);
    const OutsideCapture relaxed;
    driver().cuMemFreeAsync(address_of(data), stream);
  }

  void clear_on(Stream stream, void* data, std::size_t bytes) override {
    if (bytes == 0) return;
    const InContext scope(context_);
    check(driver().cuMemsetD8Async(address_of(data), 0, bytes, stream), "clear GPU memory");
  }

  TensorMap encode(const TensorMapSpec& spec) override {
    require_encodable(spec);
    std::uint64_t extents[TensorMapSpec::max_rank] = {};
    std::uint64_t strides[TensorMapSpec::max_rank] = {};
    unsigned box[TensorMapSpec::max_rank] = {};
    unsigned steps[TensorMapSpec::max_rank] = {};
    for (int d = 0; d < spec.rank; ++d) {
      extents[d] = static_cast<std::uint64_t>(spec.extents[d]);
      strides[d] = static_cast<std::uint64_t>(spec.stride_bytes[d]);
      box[d] = static_cast<unsigned>(spec.box[d]);
      steps[d] = static_cast<unsigned>(spec.steps[d]);
    }
    const detail::DriverCodes codes = detail::driver_codes(spec);
    const InContext scope(context_);
    alignas(128) TensorMap map;  // CUDA 13 raised the alignment from 64.
    const auto rank = static_cast<unsigned>(spec.rank);
    void* const data = const_cast<void*>(spec.data);
    check(spec.im2col ? driver().cuTensorMapEncodeIm2col(&map, codes.element, rank, data, extents, strides + 1,
                                                         spec.lower_corner, spec.upper_corner, box[0], box[1], steps, 0,
                                                         codes.swizzle, codes.l2_fetch, 0)
                      : driver().cuTensorMapEncodeTiled(&map, codes.element, rank, data, extents, strides + 1, box,
                                                        steps, 0, codes.swizzle, codes.l2_fetch, 0),
          "encode a tensor map");
    if (info().arch >= 100) detail::allow_for_small_tensor(map, spec);
    return map;
  }

  int max_active_clusters(const Kernel& kernel, const Launch& launch) override {
    const InContext scope(context_);
    const OutsideCapture relaxed;
    auto* const function = static_cast<cuda::Function>(kernel.handle);
    int count = 0;
    if (launch.cluster.count() == 1) {
      check(
          driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&count, function, static_cast<int>(launch.block.count()),
                                                               static_cast<std::size_t>(kernel.shared_bytes)),
          "count the resident blocks");
      return count * info().sm_count;
    }
    LaunchAttributes attributes;
    const cuda::LaunchConfig config = configure(
        info(), kernel, {.grid = launch.cluster, .block = launch.block, .cluster = launch.cluster}, attributes);
    check(driver().cuOccupancyMaxActiveClusters(&count, function, &config), "count the resident clusters");
    return count;
  }

  void launch(const Kernel& kernel, const Launch& launch, void** parameters) override {
    const InContext scope(context_);
    LaunchAttributes attributes;
    const cuda::LaunchConfig config = configure(info(), kernel, launch, attributes);
    check(driver().cuLaunchKernelEx(&config, static_cast<cuda::Function>(kernel.handle), parameters, nullptr),
          "launch a kernel");
  }

  bool is_capturing(Stream stream) override {
    const InContext scope(context_);
    int status = 0;
    check(driver().cuStreamIsCapturing(stream, &status), "ask whether a stream is being captured");
    return status != 0;
  }

  // A query that fails only costs a hint, and the launch that follows reports what is wrong with the stream.
  std::optional<CapturePosition> capture_position(Stream stream) noexcept override {
    const InContext scope(context_);
    int status = 0;
    std::uint64_t capture = 0;
    const cuda::GraphNode* nodes = nullptr;
    std::size_t count = 0;
    const cuda::Result result = driver().cuStreamGetCaptureInfo_v2(stream, &status, &capture, nullptr, &nodes, &count);
    if (result != cuda::success || status != cuda::capture_active) return std::nullopt;
    return CapturePosition{capture, count == 1 ? nodes[0] : nullptr};
  }

  void synchronize() override {
    const InContext scope(context_);
    check(driver().cuCtxSynchronize(), "finish the GPU's work");
  }

 private:
  void check_allocation(cuda::Result result, std::size_t bytes) const {
    if (result == cuda::error_out_of_memory) {
      throw OutOfMemory("out of GPU memory: " + info().name + " has no room for " + std::to_string(bytes) +
                        " more bytes");
    }
    check(result, "allocate GPU memory");
  }

  // The default pool unmaps its memory at every wait, and its settings are the application's.
  cuda::MemoryPool pool() {
    if (pool_ != nullptr) return pool_;
    const std::scoped_lock lock(pool_mutex_);
    if (pool_ != nullptr) return pool_;
    cuda::PoolProperties properties;
    check(driver().cuCtxGetDevice(&properties.device), "identify the GPU");
    cuda::MemoryPool made = nullptr;
    check(driver().cuMemPoolCreate(&made, &properties),
          "make a pool of GPU memory (a call that brings its own workspace needs none)");
    pool_ = made;
    std::uint64_t kept_bytes = std::uint64_t{1} << 30;
    check(driver().cuMemPoolSetAttribute(made, cuda::pool_release_threshold, &kept_bytes),
          "set up a pool of GPU memory");
    return made;
  }

  // However a kernel is loaded, the driver first waits for the context's work, and meanwhile holds up the launches of
  // other threads. So a thread of its own would gain nothing.
  void* load(const KernelSource& source, const std::string& image) override {
    const InContext scope(context_);
    const OutsideCapture relaxed;
    cuda::Module module = nullptr;
    const cuda::Result result = driver().cuModuleLoadData(&module, image.data());
    if (result == cuda::error_invalid_image || result == cuda::error_no_binary_for_gpu) {
      const int version = cuda::driver_version();
      throw Error(
          text("the driver, for CUDA ", version / 1000, ".", version % 1000 / 10, ", cannot load what ",
               compiler_version().c_str(), " compiled; install an NVRTC of the driver's major version, from 12.6 on"),
          ErrorKind::environment);
    }
    check(result, "load a kernel");
    try {
      cuda::Function function = nullptr;
      check(driver().cuModuleGetFunction(&function, module, source.entry.c_str()), ("find " + source.entry).c_str());
      check(driver().cuFuncSetAttribute(function, cuda::function_max_dynamic_shared_bytes, source.shared_bytes),
            "reserve a kernel's shared memory");
      if (source.leaves_room) {
        check(driver().cuFuncSetAttribute(function, cuda::function_shared_percentage, 100), "divide an SM's memory");
      }
      return function;
    } catch (...) {
      driver().cuModuleUnload(module);
      throw;
    }
  }

  cuda::Context context_;
  Gpu& pool_owner_;
  cuda::Function empty_kernel_;
  SlowMutex pool_mutex_;
  std::atomic<cuda::MemoryPool> pool_ = nullptr;
};

}  // namespace

std::unique_ptr<Device> open_gpu(cuda::Context context, Device* primary) {
  auto* const owner = static_cast<Gpu*>(primary);
  return std::make_unique<Gpu>(context, owner, owner != nullptr ? owner->empty_kernel() : load_empty_kernel(context));
}

}  // namespace heddle::runtime
