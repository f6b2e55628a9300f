// The keywords of a call. The package has checked that they are known and dropped those that are None.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "array.hpp"

namespace heddle::python {

class Keywords {
 public:
  explicit Keywords(const nb::dict& given);

  /// Not valid if the keyword is absent.
  [[nodiscard]] nb::handle operator[](std::string_view name) const;

  [[nodiscard]] double number(const char* name, double otherwise) const;
  [[nodiscard]] bool flag(const char* name) const;
  [[nodiscard]] std::string words(const char* name) const;
  [[nodiscard]] std::optional<Type> dtype(const char* name) const;

  /// The names are in the order of the enumerators, and the first is the default.
  template <class Choice>
  [[nodiscard]] Choice choice(const char* name, std::initializer_list<const char*> names) const {
    return static_cast<Choice>(index_among(name, names));
  }
  [[nodiscard]] KernelFamily kernel() const { return choice<KernelFamily>("kernel", {"auto", "ampere", "hopper"}); }

  /// What a product and a convolution have in common.
  template <class Options>
  void read_plan_choices(Options& options) const {
    options.fast_fp8 = flag("fast_fp8");
    options.reduce = choice<ShareK>("reduce", {"auto", "none", "sliced", "split", "stream"});
    options.sum_order = choice<SumOrder>("sum_order", {"repeatable", "batch_invariant", "atomic"});
    options.kernel = kernel();
  }

 private:
  [[nodiscard]] int index_among(const char* name, std::initializer_list<const char*> names) const;

  std::vector<std::pair<std::string, nb::handle>> given_;
};

}  // namespace heddle::python
