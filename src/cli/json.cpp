#include "cli/json.hpp"

#include "cli/json_text.hpp"

namespace heddle::cli {
namespace {

thread_local JsonCapture* capture = nullptr;

}  // namespace

JsonCapture::JsonCapture() { capture = this; }
JsonCapture::~JsonCapture() { capture = nullptr; }

std::string to_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

void print_json(const Json& json) {
  if (capture != nullptr) {
    capture->text = to_text(json);
  } else {
    std::puts(to_text(json).c_str());
  }
}

}  // namespace heddle::cli
