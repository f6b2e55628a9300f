// Driving NVRTC, and reading what ptxas says.
#include "runtime/compiler.hpp"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <charconv>

#include "runtime/cache.hpp"
#include "runtime/compiler_process.hpp"
#include "runtime/device_info.hpp"
#include "runtime/environment.hpp"
#include "runtime/headers.hpp"
#include "runtime/locks.hpp"
#include "runtime/nvrtc.hpp"
#include "runtime/toolkit.hpp"

namespace heddle::runtime {
namespace {

constexpr int room_mebibytes = 384;

// Before 12.6 it lacks the asm constraint "C", with which the headers spell instructions.
std::string object_if_old(void* library) {
  const auto get_version = reinterpret_cast<decltype(nvrtc::Functions::nvrtcVersion)>(dlsym(library, "nvrtcVersion"));
  int major = 0;
  int minor = 0;
  if (get_version == nullptr || get_version(&major, &minor) != 0) return "is not NVRTC";
  if (major * 100 + minor >= 1206) return {};
  return text("is version ", major, '.', minor, ", and heddle needs 12.6 or later").c_str();
}

struct Compiler : nvrtc::Functions {
  int major = 0;
  int minor = 0;
  std::string version;
  NvrtcFiles files;
  std::uintmax_t file_bytes = 0;   // NVRTC does not tell its patch level, so the size of its file stands in.
  std::vector<int> architectures;  // In rising order.

  Compiler() {
    const Library library({.title = "NVRTC",
                           .variable = "HEDDLE_NVRTC",
                           .file_names = cuda_file_names("libnvrtc.so"),
                           .remedy = ". Run `make setup` in heddle's checkout, or `pip install nvidia-cuda-nvrtc`, "
                                     "or set CUDA_HOME to a CUDA toolkit",
                           .objection = object_if_old});
#define HEDDLE_BIND(symbol, ...) library.bind(symbol, #symbol);
    HEDDLE_NVRTC_FUNCTIONS(HEDDLE_BIND)
    HEDDLE_BIND(nvrtcGetErrorString)
#undef HEDDLE_BIND
    nvrtcVersion(&major, &minor);
    const std::string number = std::to_string(major) + "." + std::to_string(minor);
    version = "NVRTC " + number;
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    architectures.resize(static_cast<std::size_t>(count));
    check(nvrtcGetSupportedArchs(architectures.data()));
    std::error_code ignored;
    files.library = std::filesystem::absolute(library.path(), ignored);
    files.builtins = files.library.parent_path() / ("libnvrtc-builtins.so." + number);
    file_bytes = std::filesystem::file_size(files.library, ignored);
  }

  void check(nvrtc::Result result, const std::string& entry = {}, const std::string& log = {}) const {
    if (result == 0) return;
    // The front end says so only in the log.
    if (result == nvrtc::error_out_of_memory || log.find("error: out of memory") != std::string::npos) lack_memory();
    if (result == nvrtc::error_compilation) throw CompileError(entry, log);
    throw Error(version + " failed: " + (log.empty() ? nvrtcGetErrorString(result) : log.substr(0, log.find('\n'))),
                ErrorKind::environment);
  }

  [[noreturn]] void lack_memory() const {
    throw OutOfMemory(
        text("out of host memory: ", version.c_str(), " needs ", room_mebibytes, " MiB to compile a kernel").c_str());
  }

  // An allocation that fails late in a compilation makes NVRTC end the process. Pages that are never touched cost
  // nothing.
  void require_room() const {
    constexpr std::size_t bytes = std::size_t{room_mebibytes} << 20;
    void* const probe = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (probe == MAP_FAILED) lack_memory();
    munmap(probe, bytes);
  }

  void require_architecture(int arch) const {
    if (std::ranges::count(architectures, arch) > 0) return;
    std::string known;
    for (const int each : architectures) known += (known.empty() ? "sm_" : ", sm_") + std::to_string(each);
    throw Error(version + " cannot compile for sm_" + std::to_string(arch) + ", only for " + known +
                    "; install one that can, and name its file in HEDDLE_NVRTC if heddle does not find it",
                ErrorKind::environment);
  }
};

const Compiler& compiler() {
  static constinit Lazy<Compiler> loaded("loading NVRTC");
  return loaded.get([] { return Compiler(); });
}

// Counts the threads that are inside NVRTC. A child that is forked meanwhile inherits NVRTC's locks as they were held.
class InsideNvrtc {
 public:
  InsideNvrtc() {
    const auto tables = lock_tables();
    if (threads > 0 && generation != fork_generation())
      refuse_after_fork("compiling, and it can start no compiler process");
    generation = fork_generation();
    ++threads;
  }
  InsideNvrtc(const InsideNvrtc&) = delete;
  InsideNvrtc& operator=(const InsideNvrtc&) = delete;
  ~InsideNvrtc() {
    const auto tables = lock_tables();
    --threads;
  }

 private:
  static inline int threads = 0;
  static inline unsigned generation = 0;
};

bool debug_kernels() {
  const std::string setting = environment("HEDDLE_DEBUG");
#ifdef HEDDLE_DEBUG
  return setting != "0";
#else
  return !setting.empty() && setting != "0";
#endif
}

std::vector<std::string> options_for(const KernelSource& source, Target target) {
  const bool cubin = target.format == Format::cubin;
  // Only the targets that end in "a" have wgmma, tcgen05, block scales and setmaxnreg.
  const bool has_own_features = target.arch == 90 || is_sm100(target.arch) || is_sm120(target.arch);
  const std::string arch = std::to_string(target.arch) + (has_own_features ? "a" : "");
  std::vector<std::string> options = {"--std=c++20", "--device-as-default-execution-space",
                                      (cubin ? "-arch=sm_" : "-arch=compute_") + arch,
                                      cubin ? "--ptxas-options=-v" : "-lineinfo"};
  // A hit in NVRTC's own cache would come without ptxas's figures.
  if (compiler_version_number() >= 1209) options.emplace_back("--no-cache");
  if (debug_kernels()) options.emplace_back("-DHEDDLE_DEBUG");
  options.insert(options.end(), source.options.begin(), source.options.end());
  for (std::string& option : environment_list("HEDDLE_NVRTC_OPTIONS", ' ')) {
    if (std::ranges::find(options, option) == options.end()) options.push_back(std::move(option));
  }
  return options;
}

// A recipe and the headers, as the arrays that NVRTC takes.
class Arguments {
 public:
  explicit Arguments(const Recipe& recipe) : recipe_(recipe), file_name_(recipe.source.entry + ".cu") {
    for (const EmbeddedFile& file : kernel_headers()) {
      names_.push_back(file.name);
      texts_.push_back(file.text.data());
    }
    for (const std::string& option : recipe.options) options_.push_back(option.c_str());
  }

  [[nodiscard]] nvrtc::Inputs inputs() const {
    return {.file_name = file_name_.c_str(),
            .source = recipe_.source.text.c_str(),
            .header_count = static_cast<int>(names_.size()),
            .header_names = names_.data(),
            .header_texts = texts_.data(),
            .option_count = static_cast<int>(options_.size()),
            .options = options_.data(),
            .cubin = recipe_.target.format == Format::cubin};
  }

 private:
  const Recipe& recipe_;
  std::string file_name_;
  std::vector<const char*> names_, texts_, options_;
};

std::string without_terminator(std::string text) {
  if (text.ends_with('\0')) text.pop_back();
  return text;
}

// NVRTC sets each file's name under the working folder, where it is not. The names would be stale in the cache too.
std::string with_bare_file_names(std::string ptx) {
  std::error_code ignored;
  const std::string prefix = '"' + (std::filesystem::current_path(ignored) / "").string();
  for (std::size_t at = ptx.find(".file"); at != std::string::npos; at = ptx.find(".file", at + 1)) {
    const std::size_t name = ptx.find_first_of("\"\n", at);
    if (name != std::string::npos && ptx.compare(name, prefix.size(), prefix) == 0)
      ptx.erase(name + 1, prefix.size() - 1);
  }
  return ptx;
}

// The largest number that stands just before these words.
int largest_before(std::string_view log, std::string_view words) {
  int largest = 0;
  for (std::size_t end = log.find(words); end != std::string_view::npos; end = log.find(words, end + 1)) {
    std::size_t start = end;
    while (start > 0 && log[start - 1] >= '0' && log[start - 1] <= '9') --start;
    int number = 0;
    std::from_chars(log.data() + start, log.data() + end, number);
    largest = std::max(largest, number);
  }
  return largest;
}

Compiled accept(const Recipe& recipe, NvrtcOutput output) {
  Compiled compiled;
  compiled.log = without_terminator(std::move(output.log));
  compiler().check(output.result, recipe.source.entry, compiled.log);
  compiled.image = recipe.target.format == Format::cubin
                       ? std::move(output.image)
                       : with_bare_file_names(without_terminator(std::move(output.image)));
  compiled.resources = parse_resources(compiled.log);
  return compiled;
}

}  // namespace

Resources parse_resources(std::string_view log) {
  const auto says = [log](std::string_view words) { return log.find(words) != std::string_view::npos; };
  return {.registers = largest_before(log, " registers"),
          .stack_bytes = largest_before(log, " bytes stack frame"),
          .spill_store_bytes = largest_before(log, " bytes spill stores"),
          .spill_load_bytes = largest_before(log, " bytes spill loads"),
          .serialized_wgmma = says(" serialized"),
          .ignored_setmaxnreg = says("'setmaxnreg' ignored")};
}

std::string to_string(const Resources& resources) {
  std::string words = std::to_string(resources.registers) + " registers";
  if (resources.stack_bytes > 0) words += ", " + std::to_string(resources.stack_bytes) + " bytes of stack";
  if (const int spilled = std::max(resources.spill_store_bytes, resources.spill_load_bytes); spilled > 0) {
    words += ", " + std::to_string(spilled) + " bytes spilled";
  }
  if (resources.serialized_wgmma) words += ", wgmma serialized";
  if (resources.ignored_setmaxnreg) words += ", setmaxnreg ignored";
  return words;
}

CompileError::CompileError(const std::string& entry, std::string log)
    : Error(entry + " does not compile:\n" + log, ErrorKind::environment), log_(std::move(log)) {}

std::string compiler_version() { return compiler().version; }
int compiler_version_number() { return compiler().major * 100 + compiler().minor; }

Recipe recipe_for(const KernelSource& source, Target target) { return {source, target, options_for(source, target)}; }

std::string cache_key(const Recipe& recipe) {
  std::string key = compiler().version + " " + std::to_string(compiler().file_bytes) + "\nheaders " +
                    digest_of_headers() + "\n" + recipe.source.entry + "\n";
  for (const std::string& option : recipe.options) key += option + '\0';
  return key + "\n" + recipe.source.text;
}

Compiled compile_here(const Recipe& recipe) {
  const Compiler& api = compiler();
  api.require_architecture(recipe.target.arch);
  api.require_room();
  const InsideNvrtc inside;
  // NVRTC opens its other half by name alone, which finds a wheel's copy only if that is already loaded.
  dlopen(api.files.builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto room_in = [](std::string& bytes) {
    return [&bytes](std::size_t size) { return bytes.assign(size, '\0').data(); };
  };
  NvrtcOutput output;
  output.result = nvrtc::compile(api, Arguments(recipe).inputs(), room_in(output.log), room_in(output.image));
  return accept(recipe, std::move(output));
}

std::optional<Compiled> compile_apart(const Recipe& recipe, int niceness) {
  const Compiler& api = compiler();
  api.require_architecture(recipe.target.arch);
  // An NVRTC that has been upgraded since it was loaded is not the one that the cache's key names.
  std::error_code ignored;
  if (std::filesystem::file_size(api.files.library, ignored) != api.file_bytes) return std::nullopt;
  std::optional<NvrtcOutput> output = run_compiler_process(api.files, Arguments(recipe).inputs(), niceness);
  if (!output || (output->result != 0 && output->result != nvrtc::error_compilation)) return std::nullopt;
  return accept(recipe, std::move(*output));
}

Compiled compile_uncached(const KernelSource& source, Target target) {
  return compile_here(recipe_for(source, target));
}

bool is_cached(const KernelSource& source, Target target) {
  std::error_code ignored;
  return std::filesystem::exists(DiskCache::from_environment().path_of(cache_key(recipe_for(source, target))), ignored);
}

}  // namespace heddle::runtime
