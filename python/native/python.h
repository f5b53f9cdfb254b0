#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "runtime/exceptions.h"
#include "runtime/watcher.h"

// Small tools for reaching Python. Everything in this folder runs with the GIL held.
namespace rl {

namespace nb = nanobind;

// A function of the package's rushlight._border.
nb::object border_function(const char* name);
// The interned str of a symbol.
// It lasts as long as the Symbol does.
nb::handle python_name(Symbol name);
std::string python_text(nb::handle object);
nb::str to_python_str(std::string_view text);
nb::list to_list(const Dims& dims);

// Check a result of Python's C API, and throw if it has raised.
nb::object checked(PyObject* made);
int check(int status);

// The parts of PyTorch that we use.
struct Torch {
  // Null unless the program has imported it.
  static const Torch* get();

  nb::object module;
  nb::object tensor_type;
  nb::object parameter_type;
  nb::object module_type;
  nb::object module_call;
  nb::tuple global_hooks;
  nb::object buffer_hooks;
  nb::object dtype_type;
  nb::object size_type;
  nb::object device_type;
  nb::dict dtype_codes;
};

struct HostException : ForeignException {
  explicit HostException(nb::object object) : object(std::move(object)) {}
  Value as_object() override;
  bool derives_from(const std::string& builtin) override;

  nb::object object;
};

// Converts a Python exception to an Error, which keeps the original.
Error to_error(nb::handle exception);
// Sets Python's current exception from an Error.
void set_python_error(const Error& error);
// The file, the line and the function of each compiled call that is running outside library code, innermost first.
nb::list running_places();

// Runs code that may raise in Python, from code that expects our errors.
template <class Work>
auto in_python(const Work& work) {
  Watcher::spoil_current();
  try {
    return work();
  } catch (const nb::python_error& error) {
    throw to_error(error.value());
  }
}

}  // namespace rl
