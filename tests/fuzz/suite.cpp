// A suite. Its rows are legal, and are the same when a spreadsheet saves them again.
#include "harness/suite.hpp"

#include "fuzz.hpp"

namespace heddle::fuzz {
namespace {

using harness::SuiteRow;

std::string cell(std::string_view words) {
  std::string saved = "\"";
  for (const char c : words) saved.append(c == '"' ? 2 : 1, c);
  return saved + "\";";
}

std::string saved_again(const std::vector<SuiteRow>& rows) {
  std::string table = "\xef\xbb\xbfType;M;N;K;A;B;Group;Plans\r\n";
  for (const SuiteRow& row : rows) {
    const harness::Problem& problem = row.problem;
    table += cell(name(problem.type));
    for (const std::int64_t extent : {problem.m, problem.n, problem.k}) table += cell(std::to_string(extent));
    std::string plans;
    for (const std::string& plan : row.plans) plans += plan + " ";
    table +=
        cell(harness::name(problem.a)) + cell(harness::name(problem.b)) + cell(row.group) + cell(plans) + "\r\n;\r\n";
  }
  return table;
}

}  // namespace

bool suite(std::string_view bytes) {
  std::vector<SuiteRow> rows;
  if (!accepts([&] { rows = harness::parse_suite(bytes); })) return false;
  for (const SuiteRow& row : rows) {
    require(accepts([&] { harness::parse_shape(row.problem.shape()); }), "extents are legal", row.problem.shape());
  }
  const auto same = [](const SuiteRow& a, const SuiteRow& b) {
    return a.problem.label() == b.problem.label() && a.group == b.group && a.plans == b.plans;
  };
  const std::string table = saved_again(rows);
  require(std::ranges::equal(harness::parse_suite(table), rows, same), "the rows survive saving", table);
  return true;
}

}  // namespace heddle::fuzz
