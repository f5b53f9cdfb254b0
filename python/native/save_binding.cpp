#include "save_binding.h"

#include <list>

#include "archive/save.h"
#include "archive/sinks.h"
#include "base/os/file_sink.h"
#include "border.h"
#include "export/flat_call.h"
#include "host_objects.h"
#include "runtime/operator.h"
#include "typed_ir_border.h"
#include "vm/fixed_classes.h"
#include "vm/reach.h"

namespace rl {
namespace {

std::string bytes_of(nb::handle object) {
  const auto bytes = nb::borrow<nb::bytes>(object);
  return {bytes.c_str(), bytes.size()};
}

SchemaSource schema_source(nb::handle find) {
  if (find.is_none()) return nullptr;
  return [find](const std::string& op) {
    return in_python([&] {
      std::vector<std::string> schemas;
      for (const nb::handle schema : find(to_python_str(op))) schemas.push_back(python_text(schema));
      return schemas;
    });
  };
}

class PythonIntrospection final : public Introspection {
  std::vector<Symbol> member_names(const Value& type) override {
    const nb::handle original = origin_of(type.as_object());
    if (!original) return {};
    return in_python([&] {
      std::vector<Symbol> names;
      for (const nb::handle name : nb::module_::import_("rushlight._outline").attr("member_names")(original)) {
        names.emplace_back(python_text(name));
      }
      return names;
    });
  }

  std::vector<Symbol> attribute_names(const Tensor& tensor) override {
    if (!Torch::get()) return {};
    return in_python([&] {
      const nb::handle original = Border::current().tensors().origin_of(tensor);
      std::vector<Symbol> names;
      for (const nb::handle name : original ? nb::getattr(original, "__dict__", nb::dict()) : nb::dict()) {
        names.emplace_back(python_text(name));
      }
      return names;
    });
  }

  std::vector<Value> own_classes(const Tensor& tensor) override {
    if (!Torch::get()) return {};
    return in_python([&] {
      const nb::handle original = Border::current().tensors().origin_of(tensor);
      std::vector<Value> classes;
      if (!original || !is_torch_tensor(original)) return classes;
      auto* parameters = reinterpret_cast<PyTypeObject*>(Torch::get()->parameter_type.ptr());
      for (const nb::handle base : original.type().attr("__mro__")) {
        if (PyType_IsSubtype(parameters, reinterpret_cast<PyTypeObject*>(base.ptr())) == 0) {
          classes.push_back(Border::current().to_value(base));
        }
      }
      return classes;
    });
  }

  bool is_parameter(const Tensor& tensor) override {
    return Torch::get() && in_python([&] {
             const nb::handle original = Border::current().tensors().origin_of(tensor);
             return original && nb::isinstance(original, Torch::get()->parameter_type);
           });
  }
};

// The reader of a pipe may be another thread of Python's.
void commit(FileSink& file) {
  const nb::gil_scoped_release released;
  file.commit([] {
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

void write_files(const nb::dict& contents) {
  std::list<FileSink> files;
  for (const auto [path, parts] : contents) {
    FileSink& file = files.emplace_back(bytes_of(path));
    for (const nb::handle part : parts) {
      const auto bytes = nb::cast<nb::bytes>(part);
      file.append({bytes.c_str(), bytes.size()});
    }
  }
  for (FileSink& file : files) commit(file);
}

nb::tuple save(const Handle& program, nb::handle path, const nb::dict& extra, nb::handle find_schemas) {
  std::map<std::string, std::string> extra_files;
  for (const auto [name, contents] : extra) extra_files[python_text(name)] = bytes_of(contents);
  MemorySink memory;
  std::optional<FileSink> file;
  nb::object obstacle = nb::none();
  nb::object left_out = nb::none();
  Border::call(program.optimize, [&](Border& /*border*/) {
    const FixedClasses::Scope scope(FixedClasses::of(program.value));
    const SavedArchive archive(program.value, schema_source(find_schemas));
    if (archive.obstacle) obstacle = to_python_str(describe(*archive.obstacle));
    if (archive.left_out) left_out = to_python_str(describe(*archive.left_out));
    if (path.is_none()) {
      archive.write(memory, extra_files);
    } else {
      archive.write(file.emplace(bytes_of(path)), extra_files);
    }
    return Value();
  });
  if (file) commit(*file);
  return nb::make_tuple(nb::bytes(memory.bytes.data(), memory.bytes.size()), obstacle, left_out);
}

nb::tuple flatten(const Handle& program, const nb::tuple& arguments) {
  typed::Block body;
  const nb::object constants = Border::call(false, [&](Border& border) {
    const FixedClasses::Scope scope(FixedClasses::of(program.value));
    FlatCall flat = flatten_call(program.value, border.to_argument(arguments).items());
    body = std::move(flat.body);
    // Handing a weight out would end its being a constant, so Python gets a copy.
    for (Value& constant : flat.constants) {
      if (constant.is_tensor()) constant = find_operator("aten::clone").call({{&constant, 1}});
    }
    return Value::tuple(std::move(flat.constants));
  });
  return nb::make_tuple(to_python_ir(body), constants);
}

}  // namespace

void bind_save(nb::module_& module) {
  static PythonIntrospection introspection;
  Introspection::current() = &introspection;
  module.def("save", save, nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none());
  module.def("write_files", write_files);
  module.def("flatten_call", flatten);
}

}  // namespace rl
