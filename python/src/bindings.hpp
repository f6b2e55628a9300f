// The parts of heddle._core. The package's Python files are its public face.
#pragma once

#include <nanobind/nanobind.h>

#include "analysis/message.hpp"

namespace heddle::python {

namespace nb = nanobind;

void bind_analysis(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_chain(nb::module_& module);
void bind_check(nb::module_& module);
void bind_conv(nb::module_& module);
void bind_emulator(nb::module_& module);
void bind_epilogues(nb::module_& module);
void bind_grouped(nb::module_& module);
void bind_joined(nb::module_& module);
void bind_layouts(nb::module_& module);
void bind_matmul(nb::module_& module);
void bind_packed(nb::module_& module);
void bind_warm_up(nb::module_& module);

/// What Python calls the things that the messages of analysis/ mention, such as `tile=`.
std::string keyword_spelling(const analysis::Mention& mention);

}  // namespace heddle::python
