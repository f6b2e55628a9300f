#include "cli/check_build.hpp"

#include <elf.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <fstream>
#include <set>
#include <utility>

#include "checker/process.hpp"
#include "checker/source.hpp"
#include "cli/check_libraries.hpp"
#include "heddle/layout/error.hpp"
#include "runtime/file.hpp"
#include "runtime/toolkit.hpp"

namespace heddle::cli {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, word) != choices.end();
}

// The user's flags, sorted into those that nvcc gets and the architectures that they name.
struct Flags {
  Words kept;
  std::set<std::string> targets;  // "80", "90a"
  bool has_standard = false;
  bool separable = false;

  void add_targets(const std::string& text) {
    for (std::size_t at = text.find('_'); at != std::string::npos; at = text.find('_', at + 1)) {
      const std::size_t end = text.find_first_not_of("0123456789af", at + 1);
      const std::string target = text.substr(at + 1, end - std::min(end, at + 1));
      if (!target.empty() && std::isdigit(static_cast<unsigned char>(target[0])) != 0) targets.insert(target);
    }
  }
};

// A program's usual flags should work unchanged, so those about things that the emulator has no use for are dropped.
Flags sort_flags(const Words& words) {
  Flags flags;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::size_t equals = words[i].find('=');
    const std::string name = words[i].substr(0, equals);
    const auto value = [&] {
      if (equals != std::string::npos) return words[i].substr(equals + 1);
      if (++i == words.size()) throw Error("nvcc's " + name + " needs a value");
      return words[i];
    };
    if (is_one_of(name, {"-arch", "--gpu-architecture", "-gencode", "--generate-code", "-code", "--gpu-code"})) {
      flags.add_targets(value());
    } else if (is_one_of(name, {"-rdc", "--relocatable-device-code"})) {
      flags.separable = value() == "true";
    } else if (is_one_of(name, {"-dlto", "--dlink-time-opt"})) {
      flags.separable = true;
    } else if (is_one_of(name, {"-o", "--output-file", "-cudart", "--cudart", "-cudadevrt", "--cudadevrt",
                                "-compress-mode", "--compress-mode", "-Xfatbin"})) {
      value();
    } else if (is_one_of(name, {"-Xcompiler", "--compiler-options", "-Xptxas", "--ptxas-options", "-Xlinker",
                                "--linker-options", "-Xcudafe"})) {
      flags.kept.insert(flags.kept.end(), {name, value()});
    } else if (is_one_of(name, {"-c", "--compile", "-dc", "-ptx", "--ptx", "-cubin", "--cubin", "-fatbin", "-E",
                                "-shared", "--shared"})) {
      throw Error("nvcc's " + name + " gives no program to run");
    } else if (!is_one_of(name, {"-G", "--device-debug", "-lineinfo", "--generate-line-info", "-run", "--run"})) {
      flags.has_standard |= is_one_of(name, {"-std", "--std"});
      flags.kept.push_back(words[i]);
    }
  }
  return flags;
}

// The newest of the targets that the emulator runs. Blackwell comes last, since no GPU has confirmed its emulation.
std::string choose_target(const std::set<std::string>& targets) {
  if (targets.empty()) return "90a";
  for (const char* target : {"90a", "90",   "89",   "88",  "87",   "86",   "80",  "75",   "100a", "100f",
                             "100", "103a", "103f", "103", "120a", "120f", "120", "121a", "121f", "121"}) {
    if (targets.contains(target)) return target;
  }
  throw Error(fmt::format("the emulator runs sm_75 to sm_90a, sm_100, sm_103, sm_120 and sm_121, not sm_{}",
                          fmt::join(targets, ", sm_")));
}

int device_for(const std::string& target) {
  const int number = std::stoi(target);
  return number >= 89 ? number : (number >= 86 ? 86 : 80);
}

// The linker only warns of undefined names, since a missing call of CUDA's gets a stub when the program is loaded.
struct BuildLog {
  std::string text;  // without the warnings of those calls
  bool lacks_definition = false;
};

BuildLog read_build_log(const fs::path& file) {
  constexpr std::string_view mark = " to `";
  BuildLog log;
  std::ifstream lines(file);
  std::string heading;  // the linker's line that names the function of the next warning
  for (std::string line; std::getline(lines, line);) {
    const std::size_t at = line.find(mark, line.find("undefined reference"));
    if (at == std::string::npos && line.find(": in function `") != std::string::npos) {
      heading = line + '\n';
      continue;
    }
    if (at != std::string::npos) {
      const std::size_t start = at + mark.size();
      if (is_cuda_call(line.substr(start, line.find('\'', start) - start))) continue;
      log.lacks_definition = true;
    }
    log.text += std::exchange(heading, {}) + line + '\n';
  }
  return log;
}

// False for a source file. Throws for a binary that the dynamic loader does not start.
bool is_executable(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  const auto read = [&file](auto& value) { return file.read(reinterpret_cast<char*>(&value), sizeof value).good(); };
  const auto refuse = [&path](const char* reason) { return Error(fmt::format("{} {}", path.string(), reason)); };
  Elf64_Ehdr header{};
  read(header);
  if (std::memcmp(header.e_ident, "#!", 2) == 0) throw refuse("is a script; name the program that it runs");
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return false;
  if (header.e_machine == EM_CUDA) throw refuse("is a cubin, and the emulator runs PTX; use nvcc -ptx");
  if (header.e_type == ET_REL) throw refuse("is an object file; link it into a program, with nvcc's -cudart shared");
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  Elf64_Phdr segment{};
  for (int index = 0; index < header.e_phnum && segment.p_type != PT_INTERP; ++index) {
    if (!read(segment)) throw refuse("is cut short");
  }
  if (segment.p_type != PT_INTERP) {
    throw refuse("is a library, or is linked statically; name a program that is linked with nvcc's -cudart shared");
  }
  if (access(path.c_str(), X_OK) != 0) throw refuse("lacks the permission to be run");
  return true;
}

BuiltProgram take_executable(const fs::path& file, const Words& flags, const std::string& arch,
                             const fs::path& folder) {
  if (!flags.empty()) {
    throw Error(fmt::format("{} is built already, so nvcc's flags have no use; give its own arguments with --arg",
                            file.string()));
  }
  Flags named;
  named.add_targets(arch);
  unpack_stand_in(folder);
  // A name with no folder would be looked up in $PATH.
  return {file.has_parent_path() ? file : "." / file, folder, folder / "include",
          device_for(choose_target(named.targets))};
}

BuiltProgram compile(const fs::path& source, const Words& flags, const std::string& arch, const fs::path& folder) {
  Flags sorted = sort_flags(flags);
  if (!arch.empty()) {
    sorted.targets.clear();
    sorted.add_targets(arch);
  }
  const std::string target = choose_target(sorted.targets);
  const fs::path path = fs::absolute(source);
  // nvcc hands file names to a shell.
  if (const auto bad = path.string().find_first_of("$`\"\\\n"); bad != std::string::npos) {
    throw Error(fmt::format("nvcc cannot take a path that holds '{}': {}", path.string()[bad], path.string()));
  }
  const BuiltProgram program{folder / "program", folder, folder / "include", device_for(target)};
  Words words{runtime::find_nvcc(), path, "-L" + folder.string()};
  unpack_stand_in(folder);
  checker::unpack_headers(program.headers);
  if (source.extension() != ".cu") words.emplace_back("-x=cu");
  if (!sorted.has_standard) words.emplace_back("-std=c++20");
  // Host line tables (-g1) let a fault in a runtime call name its line.
  words.emplace_back("-Xcompiler=-g1");
  words.emplace_back("-DHEDDLE_CHECKED");  // The tile API then tests its indices and the size of the block.
  words.insert(words.end(), sorted.kept.begin(), sorted.kept.end());
  words.insert(words.end(), {fmt::format("-gencode=arch=compute_{0},code=compute_{0}", target), "--no-compress",
                             "-lineinfo", "-I" + program.headers.string(), "--cudart=shared", "--cudadevrt=none",
                             sorted.separable ? "-rdc=true" : "--no-device-link",
                             "-Xlinker=--warn-unresolved-symbols,--export-dynamic", "-o", program.file});

  const fs::path log_file = folder / "nvcc.log";
  const checker::Exit exit =
      checker::run_process({.words = words, .variables = {"LC_ALL=C", "TMPDIR=" + folder.string()}, .log = log_file});
  const BuildLog log = read_build_log(log_file);
  fmt::print(stderr, "{}", log.text);
  if (!exit.succeeded() || log.lacks_definition || !fs::exists(program.file))
    throw Error("nvcc did not build " + source.string());
  return program;
}

}  // namespace

BuiltProgram build_for_emulator(const fs::path& source, const Words& flags, const std::string& arch,
                                const fs::path& folder) {
  BuiltProgram program = (is_executable(source) ? take_executable : compile)(source, flags, arch, folder);
  program.variables = replace_libraries(program.file, folder);
  return program;
}

}  // namespace heddle::cli
