// The harness's kernels, joined from their embedded files.
#include "harness/kernels.hpp"

#include "runtime/headers.hpp"

namespace heddle::harness {
namespace {

using namespace std::string_view_literals;

constexpr runtime::EmbeddedFile files[] = {
#include "kernel_files.inc"
};

runtime::KernelSource source_of(const char* entry) {
  // The reference recovers rounding errors, which contraction would change.
  runtime::KernelSource source = {.text = "", .entry = entry, .options = {"--fmad=false"}};
  for (const runtime::EmbeddedFile& file : files) {
    source.text.append("#line 1 \"").append(file.name).append("\"\n").append(file.text);
  }
  return source;
}

}  // namespace

const runtime::KernelSource& randomize_source() {
  static const runtime::KernelSource source = source_of("heddle_randomize");
  return source;
}

const runtime::KernelSource& verify_source() {
  static const runtime::KernelSource source = source_of("heddle_verify");
  return source;
}

}  // namespace heddle::harness
