// heddle chart: draws a run of `heddle bench` that was saved as JSON or CSV.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "cli/bench_chart.hpp"
#include "cli/command.hpp"
#include "cli/json.hpp"
#include "harness/roofline.hpp"
#include "harness/suite.hpp"
#include "runtime/file.hpp"

namespace heddle::cli::bench {
namespace {

constexpr std::size_t largest_results_bytes = std::size_t{64} << 20;
constexpr std::size_t most_rows = 2000;
constexpr int most_nesting = 16;

std::optional<double> time_in(const std::string& column, const std::string& cell) try {
  if (cell.empty()) return std::nullopt;
  double value = 0;
  read_value(cell, value);
  if (value <= 0) throw Error("'" + cell + "' is not positive");
  return value;
} catch (const std::exception& error) {
  throw Error(column + ": " + error.what());
}

// Both formats have the same names for their fields.
void add_row(Chart& chart, const std::string& group, const harness::Problem& problem,
             std::map<std::string, std::string> cells) {
  if (!cells.contains("us")) throw Error("it has no times; save them with `heddle bench --json` or `--csv`");
  if (!cells.contains("peer_us")) throw Error("it has no column peer_us");
  if (cells.contains("version") && cells["version"] != "1")
    throw Error("its version is " + cells["version"] + "; version 1 is known");
  if (chart.rows.size() == most_rows) throw Error("it has more than " + std::to_string(most_rows) + " rows");
  chart.rows.push_back({group, problem, time_in("us", cells["us"]), time_in("peer_us", cells["peer_us"]),
                        time_in("roofline_us", cells["roofline_us"]), harness::lower_case(cells["tuned"]) == "true"});
}

Chart from_csv(std::string_view bytes) {
  Chart chart;
  for (const harness::SuiteRow& row : harness::parse_suite(bytes)) {
    // A row's first line is of the plan that a call would take.
    const ChartRow* const last = chart.rows.empty() ? nullptr : &chart.rows.back();
    if (last != nullptr && last->group == row.group && last->problem.label() == row.problem.label()) continue;
    std::map<std::string, std::string> cells(row.other_columns.begin(), row.other_columns.end());
    add_row(chart, row.group, row.problem, cells);
    std::tie(chart.device, chart.peer, chart.protocol) = std::tie(cells["device"], cells["peer"], cells["protocol"]);
  }
  return chart;
}

std::string cell_of(const Json& value) {
  return value.is_null() ? "" : value.is_string() ? value.get<std::string>() : to_text(value);
}

Chart from_json(std::string_view bytes) try {
  const Json results = Json::parse(bytes, [](int depth, Json::parse_event_t, Json&) {
    if (depth > most_nesting) throw Error("it is nested more than " + std::to_string(most_nesting) + " deep");
    return true;
  });
  const Json protocol = results.value("protocol", Json());
  Chart chart = {cell_of(results.value("device", Json())), cell_of(results.value("peer", Json())),
                 cell_of(protocol.is_object() ? protocol.at("name") : protocol)};
  for (const Json& row : results.at("rows")) {
    std::map<std::string, std::string> cells;
    for (const auto& [key, value] : row.items()) cells[key] = cell_of(value);
    cells["version"] = cell_of(results.value("version", Json(1)));
    const harness::Problem kind = {.type = harness::parse_type(cells["type"]),
                                   .a = harness::parse_order(cells["a"]),
                                   .b = harness::parse_order(cells["b"])};
    add_row(chart, cells["group"], harness::parse_shape(cells["m"] + "x" + cells["n"] + "x" + cells["k"], kind), cells);
  }
  return chart;
} catch (const Json::exception& error) {
  throw Error(std::string("it is not the JSON of `heddle bench`: ") + error.what());
}

Chart read_results(const std::string& path) {
  const std::string bytes = runtime::read_file(path == "-" ? "/dev/stdin" : path, largest_results_bytes);
  try {
    const std::size_t first = bytes.find_first_not_of("\xef\xbb\xbf \t\r\n");
    Chart chart = first != std::string::npos && bytes[first] == '{' ? from_json(bytes) : from_csv(bytes);
    if (std::ranges::none_of(chart.rows, [](const ChartRow& row) { return row.us || row.peer_us; }))
      throw Error("none of its rows was timed");
    return chart;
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

const Register<DrawChart> registered({
    .name = "chart",
    .summary = "Draw a saved benchmark against its peer and the roofline; needs no GPU",
    .examples = "heddle chart results.json -o speed.svg\n"
                "heddle chart results.csv --groups -o groups.svg",
});

}  // namespace
}  // namespace heddle::cli::bench
