// heddle chart: draws a run of `heddle bench` that was saved as JSON or CSV.
#include "cli/chart_results.hpp"
#include "cli/command.hpp"
#include "harness/roofline.hpp"
#include "runtime/file.hpp"

namespace heddle::cli::bench {
namespace {

Chart read_results(const std::string& path) {
  const std::string bytes = runtime::read_file(path == "-" ? "/dev/stdin" : path, largest_results_bytes);
  try {
    return parse_results(bytes);
  } catch (const Error& error) {
    throw Error(path + ": " + error.what());
  }
}

struct DrawChart {
  std::string input, output, arch;
  bool groups = false;

  void declare(Arguments& arguments) {
    arguments.add("RESULTS", input, "What `heddle bench` gave with --json or --csv").required();
    arguments.add("-o,--output", output, "The picture").value("F.svg").required();
    arguments.add("--groups", groups, "Only each group's geometric means");
    arguments.add("--arch", arch, "Take the roofline of this flagship, not the file's")
        .choices({"sm_80", "sm_86", "sm_89", "sm_90"});
  }

  [[nodiscard]] Status run() const {
    require_svg_name(output);
    Chart chart = read_results(input);
    chart.only_groups = groups;
    for (ChartRow& row : chart.rows) {
      if (!arch.empty())
        row.roofline_us =
            harness::roofline_microseconds(row.problem, runtime::nominal_device(std::stoi(arch.substr(3))));
    }
    runtime::write_file(output, {to_svg(chart)});
    return Status::success;
  }
};

const Register<DrawChart> chart_command({
    .name = "chart",
    .summary = "Draw a saved benchmark against its peer and the roofline; needs no GPU",
    .examples = "heddle chart results.json -o speed.svg\n"
                "heddle chart results.csv --groups -o groups.svg",
});

}  // namespace
}  // namespace heddle::cli::bench
