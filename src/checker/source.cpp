#include "checker/source.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "checker/process.hpp"
#include "checker/report.hpp"
#include "heddle/layout/error.hpp"
#include "runtime/file.hpp"
#include "runtime/headers.hpp"
#include "runtime/text.hpp"
#include "runtime/toolkit.hpp"

namespace heddle::checker {
namespace {

constexpr std::size_t largest_source = std::size_t{256} << 20;

// A file is included, and not copied, so that it finds the headers that lie beside it.
std::string translation_unit(const Source& source, const std::string& kernel) {
  const std::string path = source.text ? source.file : std::filesystem::absolute(source.file).lexically_normal();
  if (const auto bad = path.find_first_of("\"\\\r\n"); bad != std::string::npos)
    throw Error(fmt::format("nvcc cannot take a path that holds '{}': {}", path[bad], path));
  std::string text = source.text ? fmt::format("#line {} \"{}\"\n{}\n", source.first_line, path, *source.text)
                                 : fmt::format("#include \"{}\"\n", path);
  if (kernel.find('<') != std::string::npos)
    text += fmt::format("#line 1 \"the kernel's name\"\nauto* heddle_instance = &{};\n", kernel);
  return text;
}

// LLVM counts a line of the source for each line of an inline asm. Triton's loads are several such lines, so all but
// the first would be put on the statements that follow.
std::string with_one_line_for_each_asm(std::string ptx) {
  constexpr std::string_view opening = "// begin inline asm", closing = "// end inline asm", directive = "\n\t.loc\t";
  for (std::size_t start = ptx.find(opening); start != std::string::npos; start = ptx.find(opening, start + 1)) {
    const std::size_t end = ptx.find(closing, start);
    const std::string_view block = std::string_view(ptx).substr(start, end - start);
    for (std::size_t at = block.find(directive, opening.size() + 1); at != std::string::npos;
         at = block.find(directive, at + 1))
      ptx.replace(start + at + 2, 2, "//");
    start += block.size();
  }
  return ptx;
}

std::string compile_with_nvcc(const Source& source, const std::string& kernel, int arch) {
  const TemporaryFolder temporary;
  const std::filesystem::path& folder = temporary.path();
  const std::string headers = folder / "include";
  runtime::write_file(folder / "kernel.cu", {translation_unit(source, kernel)});
  unpack_headers(headers);
  Process nvcc{.words = {runtime::find_nvcc(), folder / "kernel.cu", "-DHEDDLE_CHECKED"},
               .variables = {"LC_ALL=C", "TMPDIR=" + folder.string()},
               .log = folder / "nvcc.log",
               .passes_signals = false};
  const auto names_standard = [](const std::string& flag) {
    return flag.starts_with("-std") || flag.starts_with("--std");
  };
  if (std::ranges::none_of(source.flags, names_standard)) nvcc.words.emplace_back("-std=c++20");
  nvcc.words.insert(nvcc.words.end(), source.flags.begin(), source.flags.end());
  nvcc.words.insert(nvcc.words.end(), {fmt::format("-arch=compute_{}{}", arch, arch >= 90 ? "a" : ""), "-ptx",
                                       "-lineinfo", "-I" + headers, "-o", folder / "kernel.ptx"});
  const bool compiled = run_process(nvcc).succeeded() && std::filesystem::exists(folder / "kernel.ptx");
  const auto read = [&](const char* name) {
    return replaced(runtime::read_file(folder / name, largest_source), headers + "/", "");
  };
  if (!compiled)
    throw Error(fmt::format("nvcc cannot compile {}:\n{}", source.file.string(), trimmed(read("nvcc.log"))));
  return read("kernel.ptx");
}

}  // namespace

bool is_ptx(std::string_view text) {
  for (text = without_byte_order_mark(text);;) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    if (!text.starts_with("//") && !text.starts_with("/*")) return text.starts_with(".version");
    const std::string_view close = text[1] == '/' ? "\n" : "*/";
    const std::size_t end = text.find(close, 2);
    if (end == std::string_view::npos) return false;
    text.remove_prefix(end + close.size());
  }
}

std::string to_ptx(const Source& source, const std::string& kernel, int arch) {
  const std::string text = source.text ? *source.text : decode_text(runtime::read_file(source.file, largest_source));
  if (!is_ptx(text) && (source.text || source.file.extension() != ".ptx"))
    return compile_with_nvcc(source, kernel, arch);
  if (!source.flags.empty()) throw Error("PTX is not compiled, so it takes no flags for nvcc");
  return std::string(std::max(source.first_line, 1) - 1, '\n') + with_one_line_for_each_asm(text);
}

void unpack_headers(const std::filesystem::path& folder) {
  for (const runtime::EmbeddedFile& header : runtime::kernel_headers()) {
    std::filesystem::create_directories((folder / header.name).parent_path());
    runtime::write_file(folder / header.name, {header.text});
  }
}

}  // namespace heddle::checker
