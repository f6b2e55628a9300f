#include "rig.hpp"

#include <algorithm>
#include <sstream>

namespace heddle::emulator::test {

std::string Result::findings() const {
  std::string all;
  for (const auto* list : {&report.faults, &report.warnings}) {
    for (const Fault& fault : *list) {
      all += std::string(all.empty() ? "" : "; ") + (list == &report.warnings ? "warning " : "");
      all += std::string(name_of(fault.kind)) + " " + std::to_string(fault.where.line);
      if (fault.other) all += " " + std::to_string(fault.other->line);
    }
  }
  return all;
}

std::string module_text(const std::string& body, const Rig& setup) {
  std::string text = ".version 8.5\n.target sm_" + std::to_string(setup.arch) + (setup.arch >= 90 ? "a" : "") +
                     "\n.address_size 64\n" + setup.outside +
                     "\n.visible .entry k(.param .u64 data, .param .align 64 .b8 map[128]) " + setup.tuning + R"( {
    .reg .b32 %r<200>, %t, %b, %s, %smine; .reg .b64 %rd<200>, %data, %mine, %map;
    .reg .f32 %f<200>; .reg .b16 %h<200>; .reg .pred %p<200>;
    .shared .align 1024 .b8 tile[4096];
    mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; ld.param.u64 %data, [data]; mad.wide.u32 %mine, %t, 4, %data;
    mov.u32 %s, tile; mad.lo.u32 %smine, %t, 4, %s; mov.u64 %map, map; cvta.param.u64 %map, %map;
)";
  std::istringstream lines(body);
  int number = body.starts_with('\n') ? 0 : 1;
  for (std::string line; std::getline(lines, line); ++number)
    text += ".loc 1 " + std::to_string(number) + " 1\n" + line + "\n";
  return text + "add.u32 %r199, %r1, %r2;\n}\n.file 1 \"k.cu\"\n";
}

Result run(const std::string& body, const Rig& setup) {
  Result result;
  Machine machine({.arch = setup.arch,
                   .sm_count = setup.sm_count,
                   .checks = setup.checks,
                   .print = [&](std::string_view text) { result.printed += text; },
                   .threads = setup.host_threads,
                   .selection = setup.selection});
  const std::size_t words = std::max(setup.words, setup.data.size());
  auto* data = static_cast<std::uint32_t*>(machine.allocate(4 * words));
  std::ranges::copy(setup.data, data);
  TensorMap map;
  if (std::optional<TensorDescription> tensor = setup.tensor) {
    tensor->address = data + setup.tensor_offset / 4;
    map = setup.im2col ? encode_im2col(*tensor, *setup.im2col) : encode_tiled(*tensor, setup.box);
  }
  Kernel& kernel = machine.load(module_text(body, setup)).kernel("k");
  kernel.max_dynamic_shared_bytes = setup.dynamic_shared;
  LaunchConfig config{.grid = {setup.blocks}, .block = {setup.threads}, .shared_bytes = setup.dynamic_shared};
  if (setup.cluster > 1) config.cluster = Dim3{setup.cluster};
  const std::array<void*, 2> args{&data, &map};
  result.outcome = machine.launch(kernel, config, args.data());
  result.data.assign(data, data + words);
  result.report = machine.report();
  return result;
}

Result run_clean(const std::string& body, const Rig& setup) {
  Result result = run(body, setup);
  EXPECT_EQ(result.findings(), "") << to_text(result.report);
  return result;
}

std::string replaced(std::string body, const std::string& words, const std::string& with) {
  const std::size_t at = body.find(words);
  if (at == std::string::npos) throw std::invalid_argument("the body lacks " + words);
  return body.replace(at, words.size(), with);
}

}  // namespace heddle::emulator::test
