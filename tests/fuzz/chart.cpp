// A saved benchmark, as JSON or CSV. Whatever is read can be drawn.
#include "cli/chart_results.hpp"
#include "fuzz.hpp"

namespace heddle::fuzz {

bool chart(std::string_view bytes) {
  cli::bench::Chart chart;
  if (!accepts([&] { chart = cli::bench::parse_results(bytes); })) return false;
  chart.only_groups = bytes.size() % 2 == 0;
  const std::string svg = to_svg(chart);
  for (const char* number : {"=\"nan", "=\"inf", "=\"-", "<script"}) {
    require(svg.find(number) == std::string::npos, "sizes are positive numbers, and words stay words", number);
  }
  return true;
}

}  // namespace heddle::fuzz
