// A CUDA driver for tests, written against NVIDIA's header, with two GPUs whose kernels run on the emulator.
// It is strict where the real one is: calls need a current context, and an allocation spoils a capture.
// It reads the PTX that -lineinfo leaves in a cubin. Its clock counts launches, not time.
// The emulator checks the work, in the order that streams, host synchronisation and PDL give it; see `mock_findings`.
//
//   MOCK_ARCH=75                   the GPUs' architecture, which is otherwise 90
//   MOCK_FAIL=cuModuleLoadData=2   that function, if it is one that asks `injected`, returns this code
//   MOCK_MPS_SMS=2                 a context may use only this many SMs, as under MPS
//   MOCK_SPOIL=hang:chain          a kernel with "chain" in its name hangs; the other faults are crash, trap and skip
//   MOCK_SPOIL_ORDINARY=1          that fault is left out while HEDDLE_DEBUG is 1
//   MOCK_REPLAY=1                  a graph runs its kernels, where otherwise it only takes their time
#include <cuda.h>
#include <elf.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "emulator/emulator.hpp"
#include "runtime/mock_driver.hpp"

namespace emulator = heddle::emulator;

// ThreadSanitizer defines these, if the program has it.
extern "C" {
[[gnu::weak]] void AnnotateIgnoreSyncBegin(const char*, int);
[[gnu::weak]] void AnnotateIgnoreSyncEnd(const char*, int);
[[gnu::weak]] void AnnotateIgnoreWritesBegin(const char*, int);
[[gnu::weak]] void AnnotateIgnoreWritesEnd(const char*, int);
}

struct CUctx_st {
  CUdevice device;
  unsigned long long id;
  unsigned sm_count = 4;
  unsigned largest_cluster = 8;
  CUcontext primary = nullptr;  // Of a green context.
};
struct CUgreenCtx_st : CUctx_st {};
struct CUdevResourceDesc_st : CUdevSmResource {};
struct CUfunc_st {
  emulator::Kernel* kernel;
  CUcontext context;
};
struct CUmod_st {
  emulator::Module* module;
  std::deque<CUfunc_st> functions;
};
struct CUgraph_st {
  double microseconds = 0;
  std::vector<std::function<void(emulator::Stream)>> nodes;
  std::vector<std::shared_ptr<void>> memory;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  CUcontext context;
  emulator::Stream order;
};
struct CUmemPoolHandle_st {
  CUdevice device;
  std::size_t kept_bytes = 0;
};
struct CUevent_st {
  double microseconds = 0;
  emulator::Event work;
};

namespace {

constexpr int sm_count = 4;
constexpr std::size_t largest_allocation = std::size_t{256} << 20;

int arch() {
  const char* const setting = std::getenv("MOCK_ARCH");
  return setting == nullptr ? 90 : std::stoi(setting);
}

// Hopper's machine also runs what was compiled for an earlier architecture.
emulator::Machine& machine() {
  static emulator::Machine instance(
      {.arch = arch() > 90 && arch() < 130 ? arch() : 90, .sm_count = sm_count, .profile = false});
  return instance;
}

// One call at a time. ThreadSanitizer is kept from seeing the lock, which would order the callers and hide their races.
class Turn {
 public:
  Turn() {
    if (AnnotateIgnoreSyncBegin != nullptr) AnnotateIgnoreSyncBegin("", 0), AnnotateIgnoreWritesBegin("", 0);
    mutex().lock();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    mutex().unlock();
    if (AnnotateIgnoreSyncEnd != nullptr) AnnotateIgnoreWritesEnd("", 0), AnnotateIgnoreSyncEnd("", 0);
  }

 private:
  static std::recursive_mutex& mutex() {
    static std::recursive_mutex instance;
    return instance;
  }
};

cuuint64_t capture_count = 0;

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  CUgraph_st graph = {};
  bool spoiled = false;
  cuuint64_t id = ++capture_count;
  CUgraphNode last_node = nullptr;
};

CUctx_st primary_contexts[2] = {{0, 1}, {1, 2}};
thread_local std::vector<CUcontext> contexts;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
std::set<CUstream> streams;
std::map<CUstream, Capture> captures;
std::map<CUdeviceptr, CUdevice> allocation_devices = {{0, 0}};
CUresult sticky_error = CUDA_SUCCESS;
double clock_microseconds = 0;
heddle::test::MockRecord record;

struct Allocation {
  CUcontext owner;
  unsigned long long id;
};
std::map<CUdeviceptr, Allocation> allocations;
std::size_t bytes_in_pools = 0;
unsigned long long last_id = 2;

CUcontext current() { return contexts.empty() ? nullptr : contexts.back(); }

// A green context's modules and memory are those of its primary context.
CUcontext owner_of(CUcontext context) {
  return context != nullptr && context->primary != nullptr ? context->primary : context;
}

CUresult injected(const std::string& function) {
  const char* const setting = std::getenv("MOCK_FAIL");
  if (setting == nullptr || !std::string_view(setting).starts_with(function + "=")) return CUDA_SUCCESS;
  return static_cast<CUresult>(std::stoi(setting + function.size() + 1));
}

// Returns whether the kernel is to be left out.
bool spoil(const std::string& kernel) {
  const auto variable = [](const char* name) {
    return std::string(std::getenv(name) != nullptr ? std::getenv(name) : "");
  };
  const std::string setting = variable("MOCK_SPOIL"), how = setting.substr(0, setting.find(':'));
  if (how == setting || kernel.find(setting.substr(how.size() + 1)) == std::string::npos) return false;
  if (variable("MOCK_SPOIL_ORDINARY") == "1" && variable("HEDDLE_DEBUG") == "1") return false;
  while (how == "hang") pause();
  if (how == "crash") raise(SIGKILL);
  if (how == "trap") sticky_error = CUDA_ERROR_LAUNCH_FAILED;
  return true;
}

CUstream new_stream(CUcontext context, unsigned flags) {
  const emulator::Stream order =
      machine().create_stream("stream " + std::to_string(++last_id), (flags & CU_STREAM_NON_BLOCKING) == 0);
  return *streams.insert(new CUstream_st{context, order}).first;
}

emulator::Stream order_of(CUstream stream) {
  return streams.contains(stream) ? stream->order : emulator::Stream::legacy;
}

// Does the work now, or adds it to the graph that the stream is capturing.
void enqueue(CUstream stream, double microseconds, std::function<void(emulator::Stream)> work) {
  if (mock_spend(stream, microseconds)) return work(order_of(stream));
  captures.at(stream).graph.nodes.push_back(std::move(work));
}

template <class Action>
CUresult in_context(Action action) {
  const Turn turn;
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  try {
    action();
  } catch (const emulator::Error&) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return sticky_error;
}

template <class Action>
CUresult outside_capture(Action action) {
  const Turn turn;
  for (auto& [stream, capture] : captures) {
    const bool both_global = capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture_mode == capture.mode;
    const bool own = capture.thread == std::this_thread::get_id() && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!both_global && !own) continue;
    capture.spoiled = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return in_context(action);
}

template <class T, class Value>
CUresult give(T* out, Value value) {
  *out = value;
  return CUDA_SUCCESS;
}

template <class T>
CUresult destroy(T* object) {
  const Turn turn;
  delete object;
  return CUDA_SUCCESS;
}

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

bool is_cubin(const void* image) { return std::memcmp(image, ELFMAG, SELFMAG) == 0; }

// Python's tests pass small numbers for streams.
CUcontext context_of(CUstream stream) { return streams.contains(stream) ? stream->context : current(); }

std::string ptx_of(const char* cubin) {
  if (!is_cubin(cubin)) return cubin;
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(cubin);
  const auto* sections = reinterpret_cast<const Elf64_Shdr*>(cubin + header->e_shoff);
  for (int i = 0; i < header->e_shnum; ++i) {
    if (std::strcmp(cubin + sections[header->e_shstrndx].sh_offset + sections[i].sh_name, ".nv_debug_ptx_txt") != 0)
      continue;
    std::string ptx(cubin + sections[i].sh_offset, sections[i].sh_size);
    std::ranges::replace(ptx, '\0', '\n');
    return ptx;
  }
  throw emulator::Error("the mock driver needs HEDDLE_NVRTC_OPTIONS=-lineinfo");
}

emulator::LaunchConfig translate(const CUlaunchConfig& config) {
  emulator::LaunchConfig launch = {.grid = {config.gridDimX, config.gridDimY, config.gridDimZ},
                                   .block = {config.blockDimX, config.blockDimY, config.blockDimZ},
                                   .shared_bytes = config.sharedMemBytes};
  record.dependent = false;
  for (unsigned i = 0; i < config.numAttrs; ++i) {
    const CUlaunchAttributeValue& value = config.attrs[i].value;
    if (config.attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      launch.cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
    } else if (config.attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
      launch.dependent = record.dependent = value.programmaticStreamSerializationAllowed == 1;
    } else {
      throw emulator::Error("unknown launch attribute");
    }
  }
  return launch;
}

}  // namespace

const heddle::test::MockRecord* mock_record() { return &record; }

const char* mock_findings() {
  const Turn turn;
  static std::string text;
  text.clear();
  const emulator::Report report = machine().report();
  for (const auto* list : {&report.faults, &report.warnings}) {
    for (const emulator::Fault& fault : *list) text += to_text(fault) + '\n';
  }
  machine().clear_report();
  return text.c_str();
}

bool mock_spend(CUstream stream, double microseconds) {
  const Turn turn;
  const auto capture = captures.find(stream);
  (capture == captures.end() ? clock_microseconds : capture->second.graph.microseconds) += microseconds;
  return capture == captures.end();
}

CUresult cuInit(unsigned) { return injected("cuInit"); }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorName(CUresult, const char** name) { return give(name, "MOCK_ERROR"); }
CUresult cuGetErrorString(CUresult, const char** reason) { return give(reason, "the mock refused"); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  std::snprintf(name, static_cast<std::size_t>(size), "Mock GPU %d", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, arch() / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, arch() % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, sm_count);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, arch() / 10 == 12 ? 101376 : 232448);
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return give(value, 2000000);
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return give(value, 2500000);
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return give(value, 5120);
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return give(value, 8192);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &primary_contexts[device];
  return injected("cuDevicePrimaryCtxRetain");
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
  const Turn turn;
  *context = new CUctx_st{device, ++last_id};
  return cuCtxPushCurrent(*context);
}

CUresult cuCtxDestroy(CUcontext context) {
  const Turn turn;
  std::erase(contexts, context);
  record.live_allocations -=
      static_cast<int>(std::erase_if(allocations, [&](const auto& entry) { return entry.second.owner == context; }));
  return destroy(context);
}

CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current()); }
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  *id = context->id;
  return injected("cuCtxGetId");
}
CUresult cuCtxGetDevice(CUdevice* device) {
  return in_context([&] { *device = current()->device; });
}
CUresult cuCtxSynchronize() {
  return outside_capture([] { machine().synchronize(); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = current();
  if (!contexts.empty()) contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (!contexts.empty()) contexts.pop_back();
  return cuCtxPushCurrent(context);
}

CUresult cuCtxGetExecAffinity(CUexecAffinityParam* affinity, CUexecAffinityType) {
  const char* const setting = std::getenv("MOCK_MPS_SMS");
  if (setting == nullptr) return CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY;
  return give(&affinity->param.smCount.val, static_cast<unsigned>(std::stoi(setting)));
}

CUresult cuCtxGetDevResource(CUcontext context, CUdevResource* resource, CUdevResourceType type) {
  resource->type = type;
  return give(&resource->sm, CUdevSmResource{context->sm_count, 2, context->largest_cluster});
}

// It makes one group, of any size.
CUresult cuDevSmResourceSplitByCount(CUdevResource* result, unsigned* groups, const CUdevResource*, CUdevResource*,
                                     unsigned flags, unsigned count) {
  *groups = 1;
  const bool coscheduled = (flags & CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING) == 0;
  return give(&result->sm, CUdevSmResource{count, 2, coscheduled ? 8U : 2U});
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* description, CUdevResource* resources, unsigned) {
  static std::deque<CUdevResourceDesc_st> descriptions;
  const Turn turn;
  return give(description, &descriptions.emplace_back(CUdevResourceDesc_st{resources->sm}));
}

CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc sms, CUdevice device, unsigned) {
  static std::deque<CUgreenCtx_st> made;
  const Turn turn;
  return give(green, &made.emplace_back(CUgreenCtx_st{
                         {device, ++last_id, sms->smCount, sms->smCoscheduledAlignment, &primary_contexts[device]}}));
}

CUresult cuGreenCtxDestroy(CUgreenCtx) { return CUDA_SUCCESS; }
CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) { return give(context, green); }

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned flags, int) {
  const Turn turn;
  return give(stream, new_stream(green, flags));
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx* green) {
  const Turn turn;
  return give(green, context_of(stream)->primary != nullptr ? static_cast<CUgreenCtx>(context_of(stream)) : nullptr);
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  if (bytes > largest_allocation) return CUDA_ERROR_OUT_OF_MEMORY;
  return outside_capture([&] {
    *address = reinterpret_cast<CUdeviceptr>(machine().allocate(bytes, emulator::Contents::unwritten));
    allocations[*address] = {owner_of(current()), ++last_id};
    ++record.live_allocations;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return outside_capture([&] {
    machine().synchronize();
    machine().free(pointer(address));
    allocations.erase(address);
    --record.live_allocations;
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const Turn turn;
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL && machine().find(pointer(address))) {
    const auto next = allocations.upper_bound(address);
    return give(static_cast<int*>(value), next == allocations.begin() ? 0 : std::prev(next)->second.owner->device);
  }
  if (attribute != CU_POINTER_ATTRIBUTE_BUFFER_ID || !allocations.contains(address)) return CUDA_ERROR_INVALID_VALUE;
  return give(static_cast<unsigned long long*>(value), allocations.at(address).id);
}

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  const Turn turn;
  *total = std::size_t{80} << 30;
  return give(free, *total - bytes_in_pools);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, std::size_t bytes) {
  return outside_capture([&] {
    machine().copy({pointer(to)}, {from}, {bytes});
    machine().synchronize(emulator::Stream::legacy);
  });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, std::size_t bytes) {
  return outside_capture([&] {
    machine().copy({to}, {pointer(from)}, {bytes});
    machine().synchronize(emulator::Stream::legacy);
  });
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, std::size_t bytes) {
  return outside_capture([&] { machine().fill({pointer(to)}, byte, {bytes}); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, std::size_t bytes, CUstream stream) {
  return in_context([&] {
    enqueue(stream, 0, [=](emulator::Stream order) { machine().fill({pointer(to)}, byte, {bytes}, {order}); });
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return outside_capture([&] {
    static std::deque<CUmemPoolHandle_st> pools;
    *pool = &pools.emplace_back(CUmemPoolHandle_st{properties->location.id});
    ++record.pools;
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return outside_capture([&] {
    bytes_in_pools -= pool->kept_bytes;
    --record.pools;
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute attribute, void* value) {
  if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return CUDA_ERROR_INVALID_VALUE;
  return outside_capture([&] { record.pool_keeps_bytes = *static_cast<const cuuint64_t*>(value); });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, std::size_t bytes, CUmemoryPool pool, CUstream stream) {
  if (bytes > largest_allocation) return CUDA_ERROR_OUT_OF_MEMORY;
  return in_context([&] {
    if (pool->device != current()->device) throw emulator::Error("another GPU's pool");
    bytes_in_pools += bytes - std::min(bytes, pool->kept_bytes);
    pool->kept_bytes = std::max(bytes, pool->kept_bytes);
    void* const data = machine().allocate(bytes, emulator::Contents::unwritten);
    enqueue(stream, 0, [=](emulator::Stream order) {
      std::memset(data, 0x7f, bytes);
      machine().begin_lifetime(data, {order});
    });
    *address = reinterpret_cast<CUdeviceptr>(data);
    ++record.live_allocations;
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return in_context([&] {
    enqueue(stream, 0, [=](emulator::Stream order) { machine().end_lifetime(pointer(address), {order}); });
    const std::shared_ptr<void> memory(pointer(address), [](void* data) { machine().free(data); });
    if (captures.contains(stream)) captures.at(stream).graph.memory.push_back(memory);
    --record.live_allocations;
  });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (const CUresult failure = injected("cuModuleLoadData")) return failure;
  return outside_capture([&] {
    static std::deque<CUmod_st> modules;
    *module = &modules.emplace_back(CUmod_st{&machine().load(ptx_of(static_cast<const char*>(image))), {}});
    record.modules_loaded += is_cubin(image) ? 1 : 0;
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return outside_capture([&] { machine().unload(*module->module); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return in_context([&] {
    *function = &module->functions.emplace_back(CUfunc_st{&module->module->kernel(name), owner_of(current())});
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value >= -1 && value <= 100)
    return CUDA_SUCCESS;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
  return give(&function->kernel->max_dynamic_shared_bytes, static_cast<std::size_t>(value));
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* count, CUfunction function, int threads, std::size_t bytes) {
  return in_context([&] { *count = static_cast<int>(machine().blocks_per_sm(*function->kernel, threads, bytes)); });
}

CUresult cuOccupancyMaxActiveClusters(int* count, CUfunction function, const CUlaunchConfig* config) {
  const Turn turn;
  const emulator::LaunchConfig launch = translate(*config);
  if (!launch.cluster || launch.grid.x % launch.cluster->x != 0) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  if (launch.cluster->count() > current()->largest_cluster) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  const unsigned per_sm = machine().blocks_per_sm(*function->kernel, launch.block.count(), launch.shared_bytes);
  return in_context([&] { *count = static_cast<int>(per_sm * current()->sm_count / launch.cluster->count()); });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void**) {
  if (function->context != owner_of(current())) return CUDA_ERROR_INVALID_HANDLE;
  const Turn turn;
  const std::optional<emulator::Dim3> cluster = translate(*config).cluster;
  if (cluster && cluster->count() > context_of(config->hStream)->largest_cluster)
    return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  const CUresult earlier = sticky_error;
  const CUresult result = in_context([&] {
    emulator::LaunchConfig launch = translate(*config);
    record.stream = config->hStream;
    record.function = function;
    ++record.launches;
    if (spoil(function->kernel->info.name)) return;
    std::vector<std::string> values;
    values.reserve(function->kernel->info.parameters.size());
    for (const auto& parameter : function->kernel->info.parameters)
      values.emplace_back(static_cast<const char*>(parameters[values.size()]), parameter.size);
    enqueue(config->hStream, heddle::test::mock_launch_microseconds, [=](emulator::Stream order) mutable {
      launch.stream = order;
      std::vector<void*> pointers(values.size());
      std::ranges::transform(values, pointers.begin(), [](std::string& value) { return value.data(); });
      if (machine().launch(*function->kernel, launch, pointers.data()) != emulator::Outcome::completed)
        sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
    });
  });
  return result == sticky_error ? earlier : result;  // A launch is asynchronous, so its own fault shows later.
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if (reinterpret_cast<std::uintptr_t>(map) % alignof(CUtensorMap) != 0) return CUDA_ERROR_INVALID_VALUE;
  const Turn turn;
  record.l2_fetch_bytes = std::map<CUtensorMapL2promotion, int>{{CU_TENSOR_MAP_L2_PROMOTION_L2_64B, 64},
                                                                {CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 128},
                                                                {CU_TENSOR_MAP_L2_PROMOTION_L2_256B, 256}}[promotion];
  return in_context([&] {
    const emulator::TensorMap encoded = emulator::encode_tiled({static_cast<emulator::TensorType>(type),
                                                                address,
                                                                {extents, extents + rank},
                                                                {strides, strides + (rank - 1)},
                                                                {steps, steps + rank},
                                                                static_cast<emulator::Interleave>(interleave),
                                                                static_cast<emulator::Swizzle>(swizzle),
                                                                fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE},
                                                               {box, box + rank});
    std::memcpy(map, &encoded, sizeof encoded);
  });
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                 const cuuint64_t* extents, const cuuint64_t* strides, const int* lower,
                                 const int* upper, cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion /*promotion*/, CUtensorMapFloatOOBfill fill) {
  return in_context([&] {
    const emulator::TensorMap encoded =
        emulator::encode_im2col({static_cast<emulator::TensorType>(type),
                                 address,
                                 {extents, extents + rank},
                                 {strides, strides + (rank - 1)},
                                 {steps, steps + rank},
                                 static_cast<emulator::Interleave>(interleave),
                                 static_cast<emulator::Swizzle>(swizzle),
                                 fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE},
                                {{lower, lower + (rank - 2)}, {upper, upper + (rank - 2)}, channels, pixels});
    std::memcpy(map, &encoded, sizeof encoded);
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return in_context([&] { *stream = new_stream(current(), flags); });
}
CUresult cuStreamDestroy(CUstream stream) {
  const Turn turn;
  streams.erase(stream);
  return destroy(stream);
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  const Turn turn;
  *context = context_of(stream);
  return *context == nullptr ? CUDA_ERROR_INVALID_CONTEXT : injected("cuStreamGetCtx");
}
CUresult cuStreamSynchronize(CUstream stream) {
  return outside_capture([&] { machine().synchronize(order_of(stream)); });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  const Turn turn;
  const bool begun = stream != nullptr && captures.emplace(stream, Capture{mode, std::this_thread::get_id()}).second;
  return begun ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

// CUDA 13's header does not declare this version, and so does not give it C linkage.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph*,
                                              const CUgraphNode** nodes, std::size_t* count) {
  const Turn turn;
  cuStreamIsCapturing(stream, status);
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
  Capture& capture = captures.at(stream);
  capture.last_node = std::bit_cast<CUgraphNode>(capture.graph.nodes.size());
  *id = capture.id;
  *nodes = &capture.last_node;
  return give(count, std::min<std::size_t>(capture.graph.nodes.size(), 1));
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const Turn turn;
  const auto capture = captures.find(stream);
  if (capture == captures.end()) return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
  return give(status, capture->second.spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  const Turn turn;
  const auto capture = captures.extract(stream);
  if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
  if (capture.mapped().spoiled) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  return give(graph, new CUgraph_st(capture.mapped().graph));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return in_context([&] { *executable = new CUgraphExec_st{*graph}; });
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  return in_context([&] {
    mock_spend(stream, graph->microseconds);
    if (std::getenv("MOCK_REPLAY") == nullptr) return;
    // A graph's first launch does not overlap what the stream held before.
    machine().wait(order_of(stream), machine().record(order_of(stream)));
    for (const auto& node : graph->nodes) node(order_of(stream));
  });
}
CUresult cuGraphExecDestroy(CUgraphExec graph) { return destroy(graph); }
CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }

CUresult cuEventCreate(CUevent* event, unsigned) {
  return in_context([&] { *event = new CUevent_st; });
}
CUresult cuEventDestroy(CUevent event) { return destroy(event); }
CUresult cuEventRecord(CUevent event, CUstream stream) {
  const Turn turn;
  event->work = machine().record(order_of(stream));
  return give(&event->microseconds, clock_microseconds);
}
CUresult cuEventSynchronize(CUevent event) {
  return outside_capture([&] { machine().synchronize(event->work); });
}

// It also stands in for an NVRTC that is too old.
extern "C" int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  return give(minor, 5);
}

#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent stop) {
  return give(milliseconds, static_cast<float>((stop->microseconds - start->microseconds) / 1000));
}
