// The parts of --json that `solve` and `explain` share.
#pragma once

#include "cli/json.hpp"
#include "cli/tile_report.hpp"

namespace heddle::cli {

inline Json to_json(const std::vector<UseReport>& uses) {
  Json list = Json::array();
  for (const auto& [label, op, detail, seen] : uses) {
    Json& json = list.emplace_back(Json{{"use", label}, {"op", op}, {"legal", seen.legal()}});
    if (seen.legal()) {
      json.update(
          {{"instructions", seen.instructions}, {"wavefronts", seen.total.wavefronts}, {"ideal", seen.total.ideal}});
    }
    if (seen.instructions > 0) json["tv"] = str(seen.access.tv);
    if (seen.worst.words > 1) {
      json["conflict"] = {
          {"warp", seen.warp}, {"instruction", seen.step}, {"bank", seen.worst.bank}, {"lanes", lanes_of(seen.worst)}};
    }
    if (!detail.empty()) json["message"] = detail;
  }
  return list;
}

inline Json to_json(const std::vector<Advice>& advice) {
  Json list = Json::array();
  for (const auto& [change, way] : advice) {
    list.push_back({{"change", change},
                    {"layout", str(way.layout)},
                    {"instructions", way.instructions},
                    {"wavefronts", way.total.wavefronts},
                    {"ideal", way.total.ideal},
                    {"bytes", way.bytes}});
  }
  return list;
}

}  // namespace heddle::cli
