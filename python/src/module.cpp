// heddle._core: its parts, its exceptions, and the command line.
#include <new>

#include "bindings.hpp"
#include "cli/program.hpp"
#include "heddle/layout/error.hpp"

namespace heddle::python {
namespace {

PyObject* exception_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::bad_input: return PyExc_ValueError;
    case ErrorKind::out_of_memory: return PyExc_MemoryError;
    default: return PyExc_RuntimeError;
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) try {
  std::rethrow_exception(thrown);
} catch (const std::bad_alloc&) {
  PyErr_SetString(PyExc_MemoryError, "out of host memory");
} catch (const Error& error) {
  PyErr_Format(exception_for(error.kind()), "%s", analysis::describe(error, keyword_spelling).c_str());
}

}  // namespace
}  // namespace heddle::python

NB_MODULE(_core, module) {
  using namespace heddle::python;
  nb::set_leak_warnings(false);  // Array libraries' types, which the module refers to, outlive the interpreter.
  nb::register_exception_translator(translate);
  module.attr("version") = HEDDLE_VERSION;
  module.def("run_program", [](const nb::list& words) {
    std::vector<std::string> copied;
    for (const nb::handle word : words) copied.emplace_back(nb::cast<nb::bytes>(word).c_str());
    const nb::gil_scoped_release unlocked;
    return static_cast<int>(heddle::cli::run_program(std::move(copied)));
  });
  bind_arrays(module);
  bind_attention(module);
  bind_chain(module);
  bind_check(module);
  bind_conv(module);
  bind_emulator(module);
  bind_epilogues(module);
  bind_grouped(module);
  bind_layouts(module);
  bind_analysis(module);
  bind_matmul(module);
  bind_joined(module);
  bind_packed(module);
  bind_warm_up(module);
}
