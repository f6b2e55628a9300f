#include "emulator/cudart/fat_binary.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "emulator/emulator.hpp"

namespace heddle::cudart {
namespace {

constexpr std::uint64_t max_ptx_bytes = std::uint64_t{256} << 20;
// Zstandard takes at least 4 bytes for a block of 128 KiB, and LZ4 more. A header that claims better gets no memory.
constexpr std::uint64_t best_compression = 32768;

// The toolkit's fatbinary_section.h declares this one.
struct FatWrapper {
  static constexpr std::uint32_t linked_version = 2;
  std::uint32_t magic, version;
  const char* binary;
  const char* const* linked;  // the fat binary of each file, and then null
};

// A fat binary is this header and a run of images, each with a header of its own. NVIDIA does not document either.
struct FatHeader {
  std::uint32_t magic;
  std::uint16_t version, header_bytes;
  std::uint64_t bytes;
};

struct ImageHeader {
  static constexpr std::uint16_t ptx = 1, machine_code = 2;
  static constexpr std::uint64_t lz4 = 0x2000, zstd = 0x8000, specific_arch = 0x100000;
  std::uint16_t kind, version;
  std::uint32_t header_bytes;
  std::uint64_t bytes;
  std::uint32_t compressed_bytes, options_offset, code_version;
  std::int32_t arch;
  std::uint64_t name, flags, reserved, plain_bytes;
};

template <class T>
T read_as(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

struct Image {
  ImageHeader header;
  const char* payload;

  [[nodiscard]] bool is_specific() const { return (header.flags & ImageHeader::specific_arch) != 0; }
  [[nodiscard]] std::pair<int, bool> rank() const { return {header.arch, is_specific()}; }
  [[nodiscard]] bool runs_on(int arch) const {
    return header.kind == ImageHeader::ptx && (is_specific() ? header.arch == arch : header.arch <= arch);
  }
  [[nodiscard]] std::string name() const {
    const char* family = header.kind == ImageHeader::ptx ? "compute" : "lto";
    return fmt::format("{}_{}{}", header.kind == ImageHeader::machine_code ? "sm" : family, header.arch,
                       is_specific() ? "a" : "");
  }
};

std::vector<Image> images_of(const char* binary) {
  const auto header = read_as<FatHeader>(binary);
  const char* next = binary + header.header_bytes;
  std::vector<Image> images;
  for (std::uint64_t rest = header.bytes; rest >= sizeof(ImageHeader);) {
    const auto image = read_as<ImageHeader>(next);
    if (image.header_bytes < sizeof image || image.header_bytes > rest || image.bytes > rest - image.header_bytes ||
        image.compressed_bytes > image.bytes) {
      throw emulator::Error("the program's fat binary is damaged");
    }
    images.push_back({image, next + image.header_bytes});
    next += image.header_bytes + image.bytes;
    rest -= image.header_bytes + image.bytes;
  }
  return images;
}

// Every distribution's package manager needs these two libraries, so they are at hand without being built against.
template <class Function>
Function* decompressor(const char* file, const char* name) {
  void* const library = dlopen(file, RTLD_NOW);
  if (library == nullptr) {
    throw emulator::Error(fmt::format(
        "the program's PTX is compressed, and {} is not installed; install it, or add --no-compress to nvcc's flags",
        file));
  }
  return reinterpret_cast<Function*>(dlsym(library, name));
}

std::string text_in(const Image& image) {
  const ImageHeader& header = image.header;
  const bool compressed = (header.flags & (ImageHeader::lz4 | ImageHeader::zstd)) != 0;
  const std::size_t size = compressed ? header.plain_bytes : header.bytes;
  if (size > max_ptx_bytes) throw emulator::Error("the program's PTX is past the limit of 256 MiB");
  if (compressed && size > header.compressed_bytes * best_compression)
    throw emulator::Error("the program's compressed PTX is damaged");
  std::string text(size, '\0');
  std::size_t made = size;
  if ((header.flags & ImageHeader::zstd) != 0) {
    made = decompressor<std::size_t(void*, std::size_t, const void*, std::size_t)>("libzstd.so.1", "ZSTD_decompress")(
        text.data(), size, image.payload, header.compressed_bytes);
  } else if (compressed) {
    made = decompressor<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_decompress_safe")(
        image.payload, text.data(), static_cast<int>(header.compressed_bytes), static_cast<int>(size));
  } else {
    text.assign(image.payload, size);
  }
  if (made != size) throw emulator::Error("the program's compressed PTX is damaged");
  return text.substr(0, text.find('\0'));
}

// A file with no PTX is passed over, since NVIDIA's device runtime is linked into most programs and is one of them.
std::string ptx_in_binaries(const std::vector<const char*>& binaries, int arch) {
  std::string ptx;
  std::set<std::string> held;
  for (const char* binary : binaries) {
    const bool first = held.empty();
    std::optional<Image> best;
    for (const Image& image : images_of(binary)) {
      if (first) held.insert(image.name());
      if (image.runs_on(arch) && (!best || image.rank() > best->rank())) best = image;
    }
    if (best) ptx += text_in(*best) + '\n';
  }
  if (!ptx.empty()) return ptx;
  throw emulator::Error(fmt::format("the program has no PTX that runs on sm_{}, only code for {}; {}", arch,
                                    fmt::join(held, ", "), how_to_embed_ptx(arch)));
}

}  // namespace

std::string how_to_embed_ptx(int arch) {
  return fmt::format(
      "add -gencode arch=compute_{0},code=compute_{0} to nvcc's flags, or in CMake add {0}-virtual to "
      "CMAKE_CUDA_ARCHITECTURES",
      arch);
}

std::string ptx_in(const void* code, int arch) {
  const auto* bytes = static_cast<const char*>(code);
  const auto begins = [bytes](const char* magic) { return std::strncmp(bytes, magic, 4) == 0; };
  if (begins("\177ELF")) {
    throw emulator::Error("the program loads a cubin, which is machine code; give it the output of nvcc -ptx instead");
  }
  if (begins("\x50\xed\x55\xba")) return ptx_in_binaries({bytes}, arch);
  if (!begins("\xb1\x43\x62\x46")) return bytes;
  const auto wrapper = read_as<FatWrapper>(bytes);
  if (wrapper.version != FatWrapper::linked_version) return ptx_in_binaries({wrapper.binary}, arch);
  std::vector<const char*> binaries;
  for (const char* const* file = wrapper.linked; *file != nullptr; ++file) binaries.push_back(*file);
  return ptx_in_binaries(binaries, arch);
}

}  // namespace heddle::cudart
