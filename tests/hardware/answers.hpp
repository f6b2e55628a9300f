// The file that holds a GPU's answers to one family of questions.
//
// A line "heddle hardware answers 1", a line with the device's name, then for each question a line
// "NAME<tab>INPUT_DIGEST ANSWER_DIGEST COUNT KEPT VALUE_BYTES" followed by KEPT little-endian values and a newline.
#pragma once

#include <map>
#include <string>

#include "question.hpp"

namespace hardware {

struct Answer {
  std::uint64_t input_digest = 0;  // shows when a question has changed since it was answered
  std::uint64_t digest = 0;        // of all `count` values, normalised
  std::size_t count = 0;
  unsigned value_bytes = 0;
  Values kept{};
};

struct Answers {
  std::string device;
  std::map<std::string, Answer> by_name;
};

Answers read_answers(const std::string& path);
void write_answers(const std::string& path, const Answers& answers);

}  // namespace hardware
