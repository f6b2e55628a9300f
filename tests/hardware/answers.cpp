// Reads and writes files of answers.
#include "answers.hpp"

#include <fstream>
#include <stdexcept>

namespace hardware {
namespace {
constexpr std::string_view header = "heddle hardware answers 1";
}

Answers read_answers(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string line;
  if (!std::getline(file, line) || line != header) throw std::runtime_error(path + " is not a version 1 answer file");
  Answers answers;
  std::getline(file, answers.device);
  for (std::string name; std::getline(file, name, '\t');) {
    Answer& answer = answers.by_name[name];
    std::size_t kept = 0;
    file >> answer.input_digest >> answer.digest >> answer.count >> kept >> answer.value_bytes;
    if (!file || answer.value_bytes > 8 || kept > answer.count) throw std::runtime_error(path + " is damaged");
    file.ignore();
    answer.kept.resize(kept);
    for (std::uint64_t& value : answer.kept) file.read(reinterpret_cast<char*>(&value), answer.value_bytes);
    if (file.get() != '\n') throw std::runtime_error(path + " is cut short");
  }
  return answers;
}

void write_answers(const std::string& path, const Answers& answers) {
  std::ofstream file(path, std::ios::binary);
  file << header << '\n' << answers.device << '\n';
  for (const auto& [name, answer] : answers.by_name) {
    file << name << '\t' << answer.input_digest << ' ' << answer.digest << ' ' << answer.count << ' '
         << answer.kept.size() << ' ' << answer.value_bytes << '\n';
    for (const std::uint64_t& value : answer.kept)
      file.write(reinterpret_cast<const char*>(&value), answer.value_bytes);
    file << '\n';
  }
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}

}  // namespace hardware
