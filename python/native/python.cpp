#include "python.h"

#include <unordered_map>

namespace rl {
namespace {

constexpr int kMostCauses = 16;

// `raised` is the exception object, if compiled code raised one.
nb::object to_exception(const Error& error, const Exception* raised, int depth) {
  const auto* original = dynamic_cast<const HostException*>((raised ? raised->error : error).host_exception.get());
  nb::object exception = border_function("make_exception")(to_python_str(error.type.substr(0, error.type.find('.'))),
                                                           to_python_str(error.message), to_python_str(error.what()),
                                                           original ? original->object : nb::none());
  const auto* cause = raised && depth < kMostCauses ? raised->cause.object_as<Exception>() : nullptr;
  if (cause) exception.attr("__cause__") = to_exception(Error(cause->error), cause, depth + 1);
  return exception;
}

}  // namespace

nb::object border_function(const char* name) {
  // Not a static initializer: importing may release the GIL, and another thread could deadlock waiting here.
  static PyObject* border = nullptr;
  if (!border) border = nb::module_::import_("rushlight._border").release().ptr();
  return nb::handle(border).attr(name);
}

nb::handle python_name(Symbol name) {
  static auto& names = *new std::unordered_map<Symbol, nb::object>;
  static size_t size_after_sweep = 0;
  if (const auto known = names.find(name); known != names.end()) return known->second;
  if (!name.is_permanent() && names.size() > 2 * size_after_sweep) {
    std::erase_if(names, [](const auto& entry) { return entry.first.is_last_holder(); });
    size_after_sweep = names.size();
  }
  PyObject* text = to_python_str(name.text()).release().ptr();
  // Some versions of Python never free an interned string.
  if (name.is_permanent()) PyUnicode_InternInPlace(&text);
  return names[name] = nb::steal(text);
}

std::string python_text(nb::handle object) {
  const nb::str text(object);
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (!bytes) throw nb::python_error();
  return {bytes, static_cast<size_t>(size)};
}

nb::str to_python_str(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
  if (!decoded) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::list to_list(const Dims& dims) {
  nb::list list;
  for (const int64_t dim : dims) list.append(dim);
  return list;
}

nb::object checked(PyObject* made) {
  if (!made) throw nb::python_error();
  return nb::steal(made);
}

int check(int status) {
  if (status < 0) throw nb::python_error();
  return status;
}

const Torch* Torch::get() {
  static const Torch* found = nullptr;
  if (found) return found;
  static const Symbol name("torch");
  const nb::handle module = PyDict_GetItem(PyImport_GetModuleDict(), python_name(name).ptr());
  if (!module || !nb::hasattr(module, "nn")) return nullptr;
  nb::module_::import_("rushlight._versions").attr("check_torch")();
  const nb::object module_type = module.attr("nn").attr("Module");
  found = new Torch{nb::borrow(module),
                    module.attr("Tensor"),
                    module.attr("nn").attr("Parameter"),
                    module_type,
                    module_type.attr("__call__"),
                    nb::borrow<nb::tuple>(border_function("GLOBAL_HOOKS")),
                    border_function("BUFFER_HOOKS"),
                    module.attr("dtype"),
                    module.attr("Size"),
                    module.attr("device"),
                    nb::borrow<nb::dict>(border_function("DTYPE_CODES"))};
  return found;
}

Error to_error(nb::handle exception) {
  std::string type = "BaseException";
  for (const nb::handle base : exception.type().attr("__mro__")) {
    type = python_text(base.attr("__name__"));
    if (is_builtin_error(type)) break;
  }
  if (nb::isinstance(exception, border_function("Unsupported"))) return {kUnsupported, python_text(exception)};
  Error error(type, python_text(exception));
  error.host_exception = make_ref<HostException>(nb::borrow(exception));
  return error;
}

nb::list running_places() {
  nb::list places;
  for (const Ref<const Site>& site : CallFrame::stack()) {
    if (site->source->library) continue;
    places.append(
        nb::make_tuple(to_python_str(site->source->name), site->line(), to_python_str(site->function.text())));
  }
  return places;
}

void set_python_error(const Error& error) {
  try {
    const nb::object exception = to_exception(error, dynamic_cast<const Exception*>(error.host_exception.get()), 0);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  } catch (nb::python_error& other) {
    // As when there is no memory to describe a lack of memory in.
    other.restore();
  }
}

}  // namespace rl
