// Records a GPU's answers to the questions in this folder, and replays them against the emulator.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <stdexcept>

#include "answers.hpp"
#include "question.hpp"

namespace hardware {
namespace {

constexpr std::string_view usage = R"(usage: COMMAND FAMILY FILE [NAME_PART]
  replay   ask each question, and compare with the answers in FILE, and with its reference if it has one
  record   ask the questions that FILE has no answer to, and add every value of the answers
  shorten  cut the answers in FILE down to their first values and a digest, to be committed
  ptx      write each question's PTX into the folder FILE
)";

constexpr std::array<Family, 14> families{{{"integer", integer_cases},
                                           {"float", float_cases},
                                           {"half", half_cases},
                                           {"convert", convert_cases},
                                           {"approximate", approximate_cases},
                                           {"warp", warp_cases},
                                           {"atomic", atomic_cases},
                                           {"matrix_move", matrix_move_cases},
                                           {"mma", mma_cases},
                                           {"wgmma", wgmma_cases},
                                           {"sparse", sparse_cases},
                                           {"rounding", rounding_cases},
                                           {"tma", tma_cases},
                                           {"program", program_cases}}};

std::uint64_t input_digest(const Question& question) {
  return digest(question.input.data(), question.input.size()) ^ digest(question.output.data(), question.output.size());
}

Values normalised(const Question& question, Values values) {
  for (std::size_t i = 0; question.normalise && i < values.size(); ++i) values[i] = question.normalise(i, values[i]);
  return values;
}

std::uint64_t digest_of(const Values& values) { return digest(values.data(), values.size() * sizeof(values[0])); }

// Returns what is wrong with `raw`, or nothing.
std::string compare(const Question& question, const Values& raw, const Answer& answer, std::string_view source) {
  if (answer.input_digest != input_digest(question)) return "the question has changed: record its answer again";
  const Values values = normalised(question, raw);
  const Values expected = normalised(question, answer.kept);
  std::string text;
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (values.at(i) == expected[i] || (question.close && question.close(i, values[i], expected[i]))) continue;
    if (++wrong > 3) continue;
    text += fmt::format("\n    {} gave {:#x}; {} gave {:#x}",
                        question.describe ? question.describe(i) : fmt::format("value {}", i), raw[i], source,
                        answer.kept[i]);
  }
  if (wrong > 0) return fmt::format("{} of {} values differ{}", wrong, expected.size(), text);
  if (!question.close && expected.size() < answer.count && digest_of(values) != answer.digest) {
    return fmt::format("a value after the first {} differs: record in full to see which", expected.size());
  }
  return {};
}

Answer predict(const Question& question) {
  Answer answer{.input_digest = input_digest(question), .count = question.output.size() / question.value_bytes};
  for (std::size_t i = 0; i < answer.count; ++i) answer.kept.push_back(question.model(i));
  return answer;
}

std::string problem_with(const std::string& name, const Question& question, const Answers& answers) try {
  const auto found = answers.by_name.find(name);
  if (found == answers.by_name.end()) return "it has no recorded answer";
  const Values values = ask(question);
  const std::string problem = compare(question, values, found->second, "the GPU");
  // The file keeps only an answer's first values, whereas a reference can name any that is wrong.
  const std::string other = question.model ? compare(question, values, predict(question), "the reference") : "";
  return problem.empty() || other.empty() ? problem + other : problem + "\n  " + other;
} catch (const std::runtime_error& error) {
  return error.what();
}

int replay(const Cases& cases, const std::string& path) {
  const Answers answers = read_answers(path);
  std::size_t agreed = 0;
  for (const auto& [name, make] : cases) {
    const std::string problem = problem_with(name, make(), answers);
    agreed += problem.empty() ? 1 : 0;
    if (!problem.empty()) fmt::print("{}: {}\n", name, problem);
  }
  fmt::print("{} of {} answers agree with an {}\n", agreed, cases.size(), answers.device);
  return agreed == cases.size() && agreed != 0 ? 0 : 1;
}

// A fault ruins a process's CUDA context, so after one the program notes an empty answer and starts itself again.
int record(const Cases& cases, const std::string& path, char** arguments) {
  Answers answers = std::filesystem::exists(path) ? read_answers(path) : Answers{device_name(), {}};
  for (const auto& [name, make] : cases) {
    const Question question = make();
    const auto [place, added] = answers.by_name.try_emplace(name);
    Answer& answer = place->second;
    if (!added && answer.input_digest == input_digest(question)) continue;
    answer = {.input_digest = input_digest(question), .value_bytes = question.value_bytes};
    try {
      answer.kept = ask(question);
      answer.count = answer.kept.size();
    } catch (const std::runtime_error& error) {
      fmt::print(stderr, "{}: {}\n", name, error.what());
      write_answers(path, answers);
      return execv("/proc/self/exe", arguments);
    }
  }
  const auto failed = std::erase_if(answers.by_name, [](const auto& entry) { return entry.second.count == 0; });
  write_answers(path, answers);
  return failed == 0 ? 0 : 1;
}

int shorten(const Cases& cases, const std::string& path) {
  const Answers full = read_answers(path);
  Answers shortened{full.device, {}};
  for (const auto& [name, make] : cases) {
    const Question question = make();
    if (!full.by_name.contains(name)) throw std::runtime_error(name + " has no recorded answer");
    Answer& answer = shortened.by_name[name] = full.by_name.at(name);
    if (answer.kept.size() == answer.count) answer.digest = digest_of(normalised(question, answer.kept));
    answer.kept.resize(std::min(answer.kept.size(), question.kept));
  }
  write_answers(path, shortened);
  return 0;
}

int write_ptx(const Cases& cases, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const std::string ptx = cases[i].make().ptx;
    if (ptx.empty()) continue;
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen((folder / fmt::format("{}.ptx", i)).c_str(), "w"),
                                                     fclose);
    if (!file) throw std::runtime_error("cannot write into " + folder.string());
    fmt::print(file.get(), "{}// {}\n", ptx, cases[i].name);
  }
  return 0;
}

int run(int count, char** arguments) {
  const std::vector<std::string> words(arguments + 1, arguments + count);
  const auto* family = std::ranges::find(families, words.size() < 3 ? "" : words[1], &Family::name);
  if (family != families.end()) {
    Cases cases = family->cases();
    if (words.size() > 3)
      std::erase_if(cases, [&](const Case& c) { return c.name.find(words[3]) == std::string::npos; });
    if (words[0] == "replay") return replay(cases, words[2]);
    if (words[0] == "record") return record(cases, words[2], arguments);
    if (words[0] == "shorten") return shorten(cases, words[2]);
    if (words[0] == "ptx") return write_ptx(cases, words[2]);
  }
  fmt::print(stderr, "{}families:", usage);
  for (const Family& known : families) fmt::print(stderr, " {}", known.name);
  fmt::print(stderr, "\n");
  return 2;
}

}  // namespace
}  // namespace hardware

int main(int count, char** arguments) {
  try {
    return hardware::run(count, arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
