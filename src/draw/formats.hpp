// A picture in each of the four formats. Any text in it comes out as text. Each throws `Error` past its limit.
#pragma once

#include <string>

#include "draw/picture.hpp"

namespace heddle::draw {

/// Cells in all of a picture's views.
inline constexpr i64 max_cells = i64{1} << 20;
inline constexpr i64 max_svg_cells = i64{1} << 17;
inline constexpr i64 max_latex_cells = i64{1} << 14;  ///< pdfTeX holds the whole page in a fixed memory.

struct Terminal {
  int width = 160;  ///< Views that are wider are cut into bands of columns.
  bool colour = false;
};

std::string to_text(const Picture& picture, const Terminal& terminal = {});
/// It can stand alone or inside a page, on any background.
std::string to_svg(const Picture& picture);
/// A whole document with one picture environment.
std::string to_latex(const Picture& picture);
/// One interactive page that loads nothing.
std::string to_html(const Picture& picture);

}  // namespace heddle::draw
