#include "draw/picture.hpp"

#include <algorithm>

namespace heddle::draw {

std::array<std::string, 2> View::label(const Cell& cell) const {
  if (cell.colour < 0) return {};
  return {first_prefix + std::to_string(cell.first) + (cell.more ? "+" : ""),
          second_prefix ? *second_prefix + std::to_string(cell.second) : ""};
}

std::string View::row_label(int row) const {
  if (space == Space::banks) return is_conflict(row) ? "conflict" : "phase " + std::to_string(phases[row]);
  return std::to_string(space == Space::memory ? i64{row} * line_bytes : row);
}

void keep_only(Picture& picture, const std::vector<View::Topic>& topics) {
  const auto unwanted = [&](const View& view) { return std::ranges::find(topics, view.topic) == topics.end(); };
  if (std::ranges::all_of(picture.views, unwanted)) throw Error("this picture has no such view");
  std::erase_if(picture.views, unwanted);
}

}  // namespace heddle::draw
