// From a line of source to a kernel image, by NVRTC and through the disk cache. It needs no GPU.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "heddle/layout/error.hpp"

namespace heddle::runtime {

struct KernelSource {
  std::string text;                       ///< CUDA C++20. It may include heddle's headers, and no others.
  std::string entry;                      ///< The name of its `extern "C" __global__` function.
  int shared_bytes = 0;                   ///< Dynamic shared memory.
  std::vector<std::string> options = {};  ///< For NVRTC, beyond the language and the architecture.
  /// Whether an SM that runs it keeps all the shared memory that it can, so that another kernel fits beside it.
  bool leaves_room = false;

  friend bool operator==(const KernelSource&, const KernelSource&) = default;
};

/// A GPU takes a cubin, since its driver may be older than NVRTC. The emulator takes PTX, with line information.
enum class Format : std::uint8_t { cubin, ptx };

struct Target {
  int arch = 90;
  Format format = Format::cubin;
};

/// What ptxas said about a cubin.
struct Resources {
  int registers = 0;
  int stack_bytes = 0;
  int spill_store_bytes = 0;
  int spill_load_bytes = 0;
  bool serialized_wgmma = false;
  bool ignored_setmaxnreg = false;

  /// Whether there is none of the things that silently cost a kernel its speed.
  [[nodiscard]] bool clean() const {
    return stack_bytes == 0 && spill_store_bytes == 0 && spill_load_bytes == 0 && !serialized_wgmma &&
           !ignored_setmaxnreg;
  }
};

/// The largest figures in a log of `ptxas -v`.
Resources parse_resources(std::string_view log);
/// "168 registers", and then whatever is not clean.
std::string to_string(const Resources& resources);

struct Compiled {
  std::string image;
  std::string log;
  Resources resources;
  bool from_cache = false;
};

/// Memory has run out on the device, or on the host while it compiles or emulates.
class OutOfMemory : public Error {
 public:
  explicit OutOfMemory(const std::string& message) : Error(message, ErrorKind::out_of_memory) {}
};

/// `what()` has the start of the compiler's log.
class CompileError : public Error {
 public:
  CompileError(const std::string& entry, std::string log);
  [[nodiscard]] const std::string& log() const { return log_; }

 private:
  std::string log_;
};

/// Through the disk cache and the queue of compile_queue.hpp, so threads that call it compile in parallel.
Compiled compile(const KernelSource& source, Target target = {});
/// On the calling thread.
Compiled compile_uncached(const KernelSource& source, Target target = {});
/// Whether the disk cache has an entry for it, whole or not.
bool is_cached(const KernelSource& source, Target target = {});

/// Such as "NVRTC 13.0".
std::string compiler_version();
/// Such as 1300 for NVRTC 13.0, and 1209 for 12.9.
int compiler_version_number();

/// A source with all of NVRTC's options, some of which come from the environment. The queue works with these.
struct Recipe {
  KernelSource source;
  Target target;
  std::vector<std::string> options;
};

Recipe recipe_for(const KernelSource& source, Target target);
std::string cache_key(const Recipe& recipe);
/// On the calling thread.
Compiled compile_here(const Recipe& recipe);
/// In a compiler process (see compiler_process.hpp). Gives nothing if that fails for any reason but the source.
std::optional<Compiled> compile_apart(const Recipe& recipe, int niceness);

}  // namespace heddle::runtime
