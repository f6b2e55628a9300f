// The report as JSON for `heddle check`, or as text for a program that is run by itself.
#include "emulator/cudart/findings.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <nlohmann/json.hpp>

#include "emulator/cudart/protocol.hpp"

namespace heddle::cudart {
namespace {

using Json = nlohmann::ordered_json;

const char* report_path() { return std::getenv(report_variable); }

std::vector<std::uintptr_t> callers_in_program() {
  std::array<void*, 48> frames{};
  const int count = backtrace(frames.data(), static_cast<int>(frames.size()));
  std::vector<std::uintptr_t> offsets;
  for (int i = 0; i < count; ++i) {
    Dl_info info{};
    link_map* file = nullptr;
    if (dladdr1(frames.at(i), &info, reinterpret_cast<void**>(&file), RTLD_DL_LINKMAP) == 0) continue;
    // The program's own file has no name here. A return address lies just past its call.
    if (*file->l_name == '\0') offsets.push_back(reinterpret_cast<std::uintptr_t>(frames.at(i)) - file->l_addr - 1);
  }
  return offsets;
}

Json to_json(const emulator::Location& where) { return {{"file", where.file}, {"line", where.line}}; }

Json to_json(const emulator::Fault& fault) {
  Json json{{"kind", name_of(fault.kind)},
            {"file", fault.where.file},
            {"line", fault.where.line},
            {"message", fault.message},
            {"kernel", readable_name(fault.kernel)},
            {"count", fault.count}};
  if (fault.other) json["other"] = to_json(*fault.other);
  return json;
}

template <class Line>
Json profile(const std::vector<Line>& lines, const char* name, std::uint64_t Line::* cost) {
  Json json = Json::array();
  for (const Line& line : lines) {
    json.push_back(to_json(line.where));
    json.back().update({{name, line.*cost}, {"ideal", line.ideal}, {"requests", line.requests}});
  }
  return json;
}

void say(const std::string& text) {
  std::fflush(stdout);
  fmt::print(stderr, "heddle: {}\n", text);
}

[[noreturn]] void leave(int status) {
  std::fflush(nullptr);
  std::_Exit(status);
}

}  // namespace

void Findings::add(const emulator::Machine& machine, CallFault fault) {
  fault.callers = callers_in_program();
  const auto same = std::ranges::find(call_faults_, fault.callers, &CallFault::callers);
  if (same != call_faults_.end()) {
    ++same->count;
    return;
  }
  if (report_path() == nullptr)
    say(fmt::format("{}: {}", fault.is_warning ? "warning" : name_of(fault.kind), fault.message));
  call_faults_.push_back(std::move(fault));
  write(machine.report());
}

void Findings::cannot_run(const emulator::Machine& machine, const std::string& reason) {
  error_ = reason;
  write(machine.report());
  if (report_path() != nullptr) leave(2);
  say("error: " + reason);
}

void Findings::publish(const emulator::Machine& machine) {
  if (std::exchange(progress_shown, false)) fmt::print(stderr, "\33[K");
  const emulator::Report report = machine.report();
  if (report_path() == nullptr) {
    for (std::size_t i = faults_published_; i < report.faults.size(); ++i) say(to_text(report.faults[i]));
    for (std::size_t i = warnings_published_; i < report.warnings.size(); ++i)
      say("warning: " + to_text(report.warnings[i]));
  }
  const bool news = report.faults.size() != faults_published_ || report.warnings.size() != warnings_published_;
  faults_published_ = report.faults.size();
  warnings_published_ = report.warnings.size();
  // A program of many small launches should not spend its time rewriting the profile.
  if (news || report.launches < 16 || std::chrono::steady_clock::now() - written_ > std::chrono::seconds(1))
    write(report);
}

void Findings::finish(const emulator::Machine& machine) {
  write(machine.report());
  if (report_path() != nullptr) return;
  const auto faults = faults_published_ + std::ranges::count(call_faults_, false, &CallFault::is_warning);
  if (faults != 0) say(fmt::format("the emulator found {} fault{}", faults, faults == 1 ? "" : "s"));
  if (!error_.empty()) leave(2);
  if (faults != 0) leave(1);
}

void Findings::write(const emulator::Report& report) {
  const char* path = report_path();
  if (path == nullptr) return;
  Json json{{"version", report_version},
            {"faults", Json::array()},
            {"warnings", Json::array()},
            {"shared", profile(report.shared, "wavefronts", &emulator::SharedLine::wavefronts)},
            {"global", profile(report.global, "sectors", &emulator::GlobalLine::sectors)},
            {"launches", report.launches},
            {"instructions", report.instructions},
            {"flops", report.flops}};
  for (const emulator::Fault& fault : report.faults) json["faults"].push_back(to_json(fault));
  for (const emulator::Fault& fault : report.warnings) json["warnings"].push_back(to_json(fault));
  for (const CallFault& fault : call_faults_) {
    Json& list = json[fault.is_warning ? "warnings" : "faults"];
    list.push_back(to_json({fault.kind, "", {}, std::nullopt, fault.message, fault.count}));
    list.back()["callers"] = fault.callers;
  }
  if (!error_.empty()) json["error"] = error_;

  const std::string draft = std::string(path) + ".part";
  std::ofstream file(draft);
  file << json.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
  file.close();
  if (!file || std::rename(draft.c_str(), path) != 0) {
    say(fmt::format("error: cannot write {}", path));
    leave(2);
  }
  written_ = std::chrono::steady_clock::now();
}

std::string readable_name(std::string_view mangled) {
  std::string name(mangled);
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr),
                                                     std::free);
  if (!plain) return name;
  name = plain.get();
  int depth = 0;
  std::size_t end = name.size();
  do {
    --end;
    depth += static_cast<int>(name[end] == ')') - static_cast<int>(name[end] == '(');
  } while (depth > 0 && end > 0);
  name.resize(end);
  for (const std::string_view prefix : {"void ", "(anonymous namespace)::"}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  return name;
}

}  // namespace heddle::cudart
