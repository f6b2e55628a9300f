// The emulator's whole public interface: a machine that runs PTX on the CPU, checks it and profiles it.
//
//   Machine machine({.arch = 90});
//   Kernel& kernel = machine.load(ptx).kernel("saxpy");
//   void* x = machine.allocate(bytes);                 // a device address is a host address
//   void* args[] = {&x, &n};
//   machine.launch(kernel, {.grid = {4}, .block = {128}}, args);
//   std::cerr << to_text(machine.report());
//
// Launches, copies and fills run to their end inside the call. For the checks they still count as running until a
// stream, an event or the host has waited for them. One thread at a time may use a machine. A large launch starts
// threads of its own, which end with it; the functions in Options are called only on the caller's thread.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::emulator {

// Bad input: malformed or unsupported PTX, an impossible launch, a tensor map that breaks a rule.
// What a kernel does wrong while it runs is never thrown; it goes in the report.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A launch that the architecture or the kernel's attributes do not allow.
class LaunchError : public Error {
 public:
  using Error::Error;
};

struct Dim3 {
  unsigned x = 1, y = 1, z = 1;
  [[nodiscard]] constexpr std::uint64_t count() const { return std::uint64_t{x} * y * z; }
  friend constexpr bool operator==(const Dim3&, const Dim3&) = default;
};

// What an architecture allows. Sizes are in bytes.
struct Limits {
  int arch = 0;
  int sm_count = 0;
  unsigned threads_per_block = 1024;
  unsigned threads_per_sm = 0;
  unsigned blocks_per_sm = 0;
  std::size_t shared_per_block = std::size_t{48} * 1024;  // without the opt-in
  std::size_t shared_per_block_opt_in = 0;
  std::size_t shared_per_sm = 0;
  unsigned cluster_size = 1;  // portable; twice this with the opt-in
};
Limits limits_of(int arch);  // 80, 86, 89, 90, 100, 103, 120 or 121

struct Progress {
  std::string_view kernel;
  std::uint64_t blocks_done = 0, blocks = 0;
  std::uint64_t instructions = 0;  // warp instructions in this launch so far
  std::uint64_t flops = 0;         // tensor-core operations in this launch so far; persistent kernels progress by this
  double seconds = 0;              // host time since the launch began
  std::uint64_t launches = 0;      // those in the report before this one
};

// Which launches and blocks run. By default all do, and a limit of 0 is none. What the others would have written is
// missing, so all memory that exists then counts as written.
struct Selection {
  std::vector<std::string> kernels{};          // if there are any, a kernel's readable name must contain one of them
  std::vector<std::string> skipped_kernels{};  // and none of these
  std::uint64_t launches = 0;                  // of each kernel
  std::uint64_t repeats = 0;                   // launches of a kernel with the same shape and arguments
  std::uint64_t blocks = 0;                    // of each launch, in whole clusters; blocks that wait for others all run
};

struct Options {
  int arch = 90;
  int sm_count = 0;     // 0: that of the architecture's flagship (108, 84, 128, 132)
  bool checks = true;   // races and uninitialised reads; bounds, alignment and deadlock are always checked
  bool profile = true;  // shared-memory wavefronts and global sectors by line
  // Called about once a second, in a launch or before one. It may ask for the report so far, or throw to cancel.
  std::function<void(const Progress&)> progress{};
  std::function<void(std::string_view)> print{};  // device printf; standard output if empty
  int threads = 0;                                // 0: one for each core; results and reports are the same with any
  Selection selection{};
};

// ---- The report ----

enum class FaultKind : std::uint8_t { race, out_of_bounds, misaligned, uninitialized, deadlock, illegal };
std::string_view name_of(FaultKind kind);  // "race", "out-of-bounds", ...
std::optional<FaultKind> kind_named(std::string_view name);

// A place in the user's source. PTX without line information gives the module's name and a line of the PTX.
struct Location {
  std::string file;
  int line = 0;
  friend auto operator<=>(const Location&, const Location&) = default;
};

struct Fault {
  FaultKind kind = FaultKind::illegal;
  std::string kernel{};             // empty for a copy, a fill or the host
  Location where{};                 // for a race, the later access
  std::optional<Location> other{};  // for a race, the earlier access
  std::string other_kernel{};       // if that was in another launch
  std::string message{};            // names the lines, the threads and the address of the first occurrence
  std::uint64_t count = 1;          // occurrences folded into this one
  std::vector<Location> via{};      // the lines that call `where` and `other`, and those that they call in headers
};

struct SharedLine {
  Location where;
  std::uint64_t requests = 0, wavefronts = 0, ideal = 0;
};

struct GlobalLine {
  Location where;
  std::uint64_t requests = 0, sectors = 0, ideal = 0;
};

// What the Selection kept from running, of one kernel.
struct LeftOut {
  std::string kernel{};
  std::uint64_t skipped_launches = 0;
  std::uint64_t sampled_launches = 0;
  std::uint64_t blocks_run = 0, blocks_skipped = 0;  // in the sampled launches
};

// Everything since the machine was made or the report was cleared. The same input gives the same report.
struct Report {
  std::vector<Fault> faults;  // in order of discovery
  std::vector<Fault> warnings;
  std::vector<SharedLine> shared;  // by file and line
  std::vector<GlobalLine> global;
  std::uint64_t launches = 0;
  std::uint64_t instructions = 0;  // warp instructions
  std::uint64_t flops = 0;         // tensor-core operations, two to a multiply-add
  std::vector<LeftOut> left_out;   // the counts above are of what ran
};

std::string readable_name(std::string_view mangled);  // a kernel's demangled name, without its parameters
std::string to_text(const Fault& fault);              // "file:line: kind: message"
std::string to_text(const LeftOut& kernel);           // "left out of scale: 98 launches"
std::string to_text(const Report& report);  // faults, warnings, the lines that miss their ideal, and a summary

// ---- Modules and kernels ----

struct KernelInfo {
  struct Parameter {
    enum class Kind : std::uint8_t { integer, floating, bits, structure };  // bits: the PTX does not say which number
    std::size_t offset = 0, size = 0;
    Kind kind = Kind::bits;
  };
  std::string name;  // as in the PTX, so mangled
  int target = 0;    // of its module: the 90 of sm_90a
  std::vector<Parameter> parameters;
  std::size_t static_shared_bytes = 0;
  std::size_t local_bytes = 0;
  unsigned max_threads = 1024;           // from .maxntid or .reqntid
  std::optional<Dim3> required_block;    // .reqntid
  std::optional<Dim3> required_cluster;  // .reqnctapercluster
  unsigned max_cluster_blocks = 0;       // .maxclusterrank, or 0
  unsigned max_registers = 0;            // .maxnreg, or 0
  unsigned min_blocks_per_sm = 0;        // .minnctapersm, or 0
};

namespace detail {
struct Entry;
struct Program;
struct Device;
struct Tail;
}  // namespace detail

// Owned by its module. The two attributes are those of cudaFuncSetAttribute, and a launch obeys them.
struct Kernel {
  KernelInfo info;
  std::size_t max_dynamic_shared_bytes = 0;  // at first, what is left of 48 KiB
  bool non_portable_cluster = false;
  detail::Entry* entry = nullptr;
};

struct Symbol {
  void* address = nullptr;
  std::size_t size = 0;
};

// Owned by its machine.
class Module {
 public:
  explicit Module(std::unique_ptr<detail::Program> program);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  [[nodiscard]] std::vector<Kernel>& kernels() { return kernels_; }
  [[nodiscard]] Kernel* find_kernel(std::string_view name);                      // null if there is none
  [[nodiscard]] Kernel& kernel(std::string_view name);                           // throws if there is none
  [[nodiscard]] std::optional<Symbol> find_symbol(std::string_view name) const;  // .global and .const variables

 private:
  std::unique_ptr<detail::Program> program_;
  std::vector<Kernel> kernels_;
};

// ---- Streams and launches ----

// Any other value comes from Machine::create_stream.
enum class Stream : std::uint64_t { legacy };

// The work that a stream held when the event was recorded. One that was never recorded holds none.
struct Event {
  std::shared_ptr<const detail::Tail> tail{};
  bool programmatic = false;  // makes the launch after a wait for it a dependent launch (PDL)
};

struct LaunchConfig {
  Dim3 grid{}, block{};
  std::optional<Dim3> cluster{};  // if empty, what the kernel requires, or none
  std::size_t shared_bytes = 0;   // dynamic
  bool cooperative = false;
  bool dependent = false;  // PDL: it may start before the stream's previous launch is complete
  Stream stream = Stream::legacy;
};

// Where a copy, a fill or a stream-ordered allocation goes, and the line that reports give for it.
struct Submission {
  Stream stream = Stream::legacy;
  Location where{};
};

struct Rows {
  std::size_t width = 0, height = 1;  // the width is in bytes
};

template <class Void>
struct Pitched {
  Void* address = nullptr;
  std::size_t pitch = 0;  // of no account for a single row
};

// How a launch ended. A kernel with races or uninitialised reads still completes; the rest stop it where it stands.
enum class Outcome : std::uint8_t { completed, out_of_bounds, misaligned, illegal, trapped, assertion, deadlock };

// ---- Tensor maps ----

// The enumerators have the values of the driver's.
// Types of under 8 bits, and swizzles with wider atoms, need Blackwell. A padded type has 16 elements in each 16 bytes
// of shared memory.
// clang-format off
enum class TensorType : std::uint8_t {
  u8, u16, u32, s32, u64, s64, f16, f32, f64, bf16, f32_ftz, tf32, tf32_ftz, u4, u4_padded, u6_padded
};
// clang-format on
enum class Interleave : std::uint8_t { none, b16, b32 };
enum class Swizzle : std::uint8_t { none, b32, b64, b128, b128_atom32, b128_atom32_flip8, b128_atom64 };

// What tiled and im2col maps have in common. Dimension 0 is the contiguous one.
struct TensorDescription {
  TensorType type = TensorType::u8;
  const void* address = nullptr;
  std::vector<std::uint64_t> extents{};  // one per dimension
  std::vector<std::uint64_t> strides{};  // in bytes, for dimension 1 and up
  std::vector<std::uint32_t> steps{};    // the driver's elementStrides; empty means all 1
  Interleave interleave = Interleave::none;
  Swizzle swizzle = Swizzle::none;
  bool fill_with_nan = false;
};

struct Im2colBox {
  std::vector<int> lower_corner{}, upper_corner{};  // one per spatial dimension, W first
  std::uint32_t channels = 0, pixels = 0;
};

// The size and alignment of a CUtensorMap. Only the emulator can read the contents.
struct alignas(64) TensorMap {
  std::array<std::byte, 128> bytes{};
};

// These apply the rules of cuTensorMapEncodeTiled and cuTensorMapEncodeIm2col, and throw naming the one broken.
TensorMap encode_tiled(const TensorDescription& tensor, const std::vector<std::uint32_t>& box);
TensorMap encode_im2col(const TensorDescription& tensor, const Im2colBox& box);
void replace_address(TensorMap& map, const void* address);

// ---- The machine ----

struct Texture;  // in emulator/texture.hpp

struct Allocation {
  void* address = nullptr;
  std::size_t size = 0;
};

enum class Contents : std::uint8_t {
  zeros,      // the host may also write it directly, between launches
  unwritten,  // as from cudaMalloc: a kernel must not use a byte until a kernel, a copy or a fill has written it
};

// Memory shared with the host, which an operation may still be writing.
struct PendingWrite {
  void* address = nullptr;
  std::size_t size = 0;
  bool dense = true;  // every byte of it, and not only some
};

class Machine {
 public:
  explicit Machine(Options options = {});
  ~Machine();
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  [[nodiscard]] const Limits& limits() const;

  // Global memory, aligned to 256 bytes. A device address is a host address. Without a name, reports give it a number.
  void* allocate(std::size_t bytes, Contents contents = Contents::zeros, std::string name = {});
  void free(void* address);
  // Lets kernels use the caller's own memory in place. Ranges may overlap or repeat; detach each once.
  void attach(const void* address, std::size_t bytes);
  void detach(const void* address);
  // The allocation, attached range or module variable that holds this address.
  [[nodiscard]] std::optional<Allocation> find(const void* address) const;

  // How much the kernels' own malloc may hold; 8 MiB at first.
  void set_heap_limit(std::size_t bytes);

  // A texture or surface object. Its memory stays the caller's.
  std::uint64_t create_texture(const Texture& texture);
  void destroy_texture(std::uint64_t handle);

  // `name` stands for the file in messages about PTX lines. An unsupported instruction is an error only when a
  // kernel that contains it is launched, so the module's other kernels stay usable.
  Module& load(std::string_view ptx, std::string_view name = "ptx");
  void unload(Module& module);

  // `args` points at one pointer per parameter, as for cuLaunchKernel.
  Outcome launch(const Kernel& kernel, const LaunchConfig& config, void* const* args);
  // How many blocks of this shape one SM holds, by threads and shared memory; PTX does not fix the registers.
  [[nodiscard]] unsigned blocks_per_sm(const Kernel& kernel, unsigned threads, std::size_t shared_bytes) const;

  // A blocking stream and the legacy default stream wait for each other. `name` stands for it in reports.
  Stream create_stream(std::string name, bool blocking = false);
  void destroy_stream(Stream stream);
  [[nodiscard]] Event record(Stream stream);
  void wait(Stream stream, const Event& event);
  // The host waits for everything, for a stream, or for an event.
  void synchronize();
  void synchronize(Stream stream);
  void synchronize(const Event& event);
  // The caller is about to run a host function in this stream.
  void begin_host_function(Stream stream);

  // The caller checks the bounds. Either side of a copy may be memory that the machine does not know.
  void copy(Pitched<void> to, Pitched<const void> from, Rows rows, const Submission& submission = {});
  void fill(Pitched<void> to, std::uint8_t byte, Rows rows, const Submission& submission = {});
  // The stream's part of cudaMallocAsync and cudaFreeAsync, for memory that the caller allocates and frees. A graph
  // gives the same memory a new, unwritten life at each launch.
  void begin_lifetime(const void* allocation, const Submission& submission);
  void end_lifetime(const void* allocation, const Submission& submission);

  // Makes an allocation, attached range or variable pinned or managed memory: it is a race for the host to change bytes
  // of it that an operation may still be using. The machine cannot see the host read. A caller that can, by protecting
  // the pending writes, passes each access on.
  void share_with_host(const void* address);
  [[nodiscard]] std::vector<PendingWrite> pending_writes() const;
  void check_host_access(const void* address, const Location& where);

  [[nodiscard]] Report report() const;
  [[nodiscard]] std::size_t finding_count() const;  // of faults and warnings, without the cost of a report
  void clear_report();

 private:
  std::unique_ptr<detail::Device> device_;
};

}  // namespace heddle::emulator
