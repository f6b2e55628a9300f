// Reads back what `heddle bench` saved as JSON or CSV.
#pragma once

#include <string_view>

#include "cli/bench_chart.hpp"

namespace heddle::cli::bench {

inline constexpr std::size_t largest_results_bytes = std::size_t{16} << 20;

/// Throws unless some row has a time.
Chart parse_results(std::string_view bytes);

}  // namespace heddle::cli::bench
