#include "cli/epilogue_options.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "harness/npy.hpp"
#include "ops/expression/epilogue.hpp"
#include "runtime/file.hpp"
#include "runtime/in_quotes.hpp"

namespace heddle::cli {
namespace {

using harness::MatrixShape;

/// NAME=VALUE, and then perhaps :TYPE and :column. An output that is a reduction may have :row or :scalar instead.
struct Binding {
  std::string name;
  std::string value;
  std::optional<Type> type = {};
  bool is_column = false;
  bool is_row = false;
};

Binding parse_binding(const std::string& words) {
  const std::size_t equals = words.find('=');
  if (equals == std::string::npos || equals == 0 || equals + 1 == words.size()) throw Error("write it as NAME=VALUE");
  Binding binding{words.substr(0, equals), words.substr(equals + 1)};
  // What follows a colon is part of a file's name if it has a dot or a slash.
  for (std::size_t colon = 0;
       (colon = binding.value.find_last_of(":./")) != std::string::npos && binding.value[colon] == ':';) {
    const std::string word = harness::lower_case(binding.value.substr(colon + 1));
    binding.is_column |= word == "column" || word == "scalar";
    binding.is_row |= word == "row" || word == "scalar";
    if (word != "column" && word != "row" && word != "scalar") binding.type = harness::parse_output_type(word);
    binding.value.resize(colon);
  }
  return binding;
}

/// Reads a number from the start of the text, and drops it from there.
template <class Number>
bool take(std::string_view& text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  return error == std::errc{};
}

bool take_sign(std::string_view& text, char sign) {
  const bool found = text.starts_with(sign);
  if (found) text.remove_prefix(1);
  return found;
}

InputMatrix read_matrix(const Binding& binding, const MatrixShape& product, const EpilogueOptions& options) {
  harness::NpyMatrix file = options.takes_images
                                ? harness::read_npy(binding.value, harness::AlsoTake::any)
                                : read_vector_or_batch(binding.value, product.batch > 1 || options.groups);
  if (binding.is_column && file.rows != 1 && file.cols != 1) throw Error("only a vector can be taken as a column");
  if (binding.is_column && file.rows == 1) std::swap(file.rows, file.cols);
  // A double holds what NumPy has and heddle lacks, such as int16.
  const Type own = file.kind == 'b' ? Type::u8 : file.type().value_or(Type::f64);
  return converted(binding.value, std::move(file), binding.type.value_or(own == Type::u32 ? Type::f64 : own));
}

std::variant<double, InputMatrix> read_value(const Binding& binding, const MatrixShape& product,
                                             const EpilogueOptions& options) {
  std::string_view rest = binding.value;
  take_sign(rest, '+');
  if (double number = 0; take(rest, number) && rest.empty()) {
    if (binding.type || binding.is_column) throw Error("a number takes nothing after it");
    return number;
  }
  MatrixShape random = {binding.type.value_or(product.type), 0, 0, Order::row, harness::Pitch::tight};
  rest = binding.value;
  if (options.groups && rest.starts_with("Gx")) {
    rest.remove_prefix(2);
    random.batch = *options.groups;
  }
  const auto take_extent = [&](std::int64_t& extent, char letter, std::int64_t of_product) {
    extent = of_product;
    return take_sign(rest, letter) || take(rest, extent);
  };
  if (take_extent(random.rows, 'M', product.rows) && take_sign(rest, 'x') &&
      take_extent(random.cols, 'N', product.cols) && rest.empty()) {
    if (std::min(random.rows, random.cols) < 0 || binding.is_column) throw Error("write a shape as ROWSxCOLS");
    return InputMatrix{random};
  }
  if (!harness::lower_case(binding.value).ends_with(".npy") && !std::filesystem::exists(binding.value)) {
    throw Error("the value must be a number, a .npy file, or ROWSxCOLS for random numbers");
  }
  return read_matrix(binding, product, options);
}

/// An output is as wide as the product, unless its value comes from the halves.
bool is_halved(const expression::Program& program, const std::string& name) {
  std::vector<bool> halved;
  for (const expression::Node& node : program.nodes) {
    const bool takes_half = node.kind == expression::Node::Kind::gate || node.kind == expression::Node::Kind::up;
    halved.push_back(takes_half || std::ranges::any_of(node.arguments, [&](int i) -> bool { return halved[i]; }));
  }
  const auto found = std::ranges::find(program.assignments, name, &expression::Assignment::name);
  return found != program.assignments.end() && halved[found->node];
}

bool is_same_file(const std::string& one, const std::string& other) {
  const auto whole = [](const std::string& name) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(name));
  };
  return !one.empty() && !other.empty() && whole(one) == whole(other);
}

template <class Read>
void for_each_binding(const char* option, const std::vector<std::string>& all, Read read) {
  for (const std::string& words : all) {
    try {
      read(parse_binding(words));
    } catch (const Error& error) {
      throw Error(std::string(option) + " " + in_quotes(words) + ": " + error.what());
    }
  }
}

}  // namespace

Epilogue EpilogueFiles::placed(Addresses& addresses) const {
  Epilogue epilogue{expression};
  for (const auto& [name, value] : inputs) {
    if (const double* const number = std::get_if<double>(&value)) {
      epilogue.inputs.emplace_back(name, *number);
    } else {
      epilogue.inputs.emplace_back(name, addresses.input(std::get<InputMatrix>(value)));
    }
  }
  for (const Output& output : outputs) epilogue.outputs.push_back({output.name, addresses.output(output.shape)});
  return epilogue;
}

void EpilogueFiles::save(const Placement& placement, const std::string& path, bool as_batch) const {
  if (!path.empty()) harness::write_npy(path, placement.outputs[0].download(), as_batch);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    harness::write_npy(outputs[i].path, placement.outputs[i + 1].download(), as_batch);
}

bool EpilogueFiles::writes(const std::string& path) const {
  return std::ranges::any_of(outputs, [&](const Output& output) { return is_same_file(output.path, path); });
}

void EpilogueOptions::declare(Arguments& arguments) {
  arguments.add("--epilogue", expression, "What to store, in terms of acc: 'gelu(acc + bias)'").value("EXPR");
  arguments
      .add("--input", inputs,
           "Its inputs: a number, a .npy file, or ROWSxCOLS for random ones, where M and N are the product's. :TYPE "
           "after it converts; a vector is a row, unless :column follows")
      .value("NAME=VALUE");
  arguments
      .add("--also", outputs,
           "Save a value that it assigns, too; :TYPE may follow, and for a reduction :row, :column or :scalar must")
      .value("NAME=FILE.npy");
}

EpilogueFiles EpilogueOptions::read(const MatrixShape& product, const std::string& result_path) const {
  EpilogueFiles files{expression.value_or(""), product};
  if (!expression && inputs.empty() && outputs.empty()) return files;
  if (!expression) throw Error("--input and --also go with --epilogue");
  const expression::Program program = expression::parse(*expression);
  if (program.gated()) files.result.cols /= 2;
  for_each_binding("--input", inputs, [&](const Binding& binding) {
    if (binding.is_row) throw Error("an input's own shape says whether it is a row or a scalar");
    files.inputs.push_back({binding.name, read_value(binding, product, *this)});
  });
  for_each_binding("--also", outputs, [&](const Binding& binding) {
    const bool reduces = ops::outline_of(*expression).reduces(binding.name);
    if (reduces != (binding.is_column || binding.is_row))
      throw Error(reduces ? "say what the reduction gives, by :row, :column or :scalar"
                          : "an output is a whole matrix");
    runtime::require_writable(binding.value);
    if (is_same_file(result_path, binding.value) || files.writes(binding.value)) {
      throw Error("another output goes to that file");
    }
    MatrixShape shape = is_halved(program, binding.name) ? files.result : product;
    shape.type = binding.type.value_or(reduces && product.type != Type::f64 ? Type::f32 : product.type);
    if (binding.is_row) shape.rows = 1;
    if (binding.is_column) shape.cols = 1;
    files.outputs.push_back({binding.name, binding.value, shape});
  });
  return files;
}

}  // namespace heddle::cli
