#include "functions.h"

#include "base/options.h"
#include "border.h"
#include "bound_names.h"
#include "foreign.h"
#include "host_objects.h"
#include "origin.h"
#include "runtime/script_versions.h"
#include "script/lower.h"
#include "tensor_patches.h"
#include "vm/script_function.h"

namespace rl {
namespace {

struct Compiled {
  nb::object watcher;  // a weak reference that removes the entry, or the object itself if it allows none
  nb::object code;
  Value value;
};

std::unordered_map<PyObject*, Compiled>& compiled_functions() {
  static auto& functions = *new std::unordered_map<PyObject*, Compiled>;
  return functions;
}

// The other way, by the address of what was compiled.
std::unordered_multimap<const void*, PyObject*>& functions_by_value() {
  static auto& functions = *new std::unordered_multimap<const void*, PyObject*>;
  return functions;
}

void forget_compiled(PyObject* function) {
  // The entry is taken out first, because releasing it may end other functions.
  const auto entry = compiled_functions().extract(function);
  if (!entry) return;
  const auto [first, last] = functions_by_value().equal_range(entry.mapped().value.identity());
  functions_by_value().erase(std::find_if(first, last, [&](const auto& each) { return each.second == function; }));
}

nb::handle code_of(nb::handle function) {
  return PyFunction_Check(function.ptr()) ? PyFunction_GetCode(function.ptr()) : Py_None;
}

// A function's closure cells, globals and builtins, as they are when they are read. The cells may lead back to the
// function, and Python's collector cannot see through us, so they are reached by a weak reference.
class Globals final : public Object {
 public:
  explicit Globals(nb::handle function)
      : function_(function), globals_(function.attr("__globals__")), builtins_(function.attr("__builtins__")) {
    for (const nb::handle name : function.attr("__code__").attr("co_freevars")) {
      cell_names_.emplace_back(python_text(name));
    }
  }

  std::string type_name() const override { return "globals"; }

  // Null if the name has no value.
  nb::handle find(Symbol name) const {
    if (is_cell(name)) {
      PyObject* const cell = cell_of(name);
      return cell ? PyCell_GET(cell) : nullptr;
    }
    PyObject* const key = python_name(name).ptr();
    PyObject* const global = PyDict_GetItem(globals_.ptr(), key);
    return global ? global : PyDict_GetItem(builtins_.ptr(), key);
  }

  bool is_cell(Symbol name) const { return std::ranges::find(cell_names_, name) != cell_names_.end(); }

  // Notes that the name must go on leading to the object that it has now.
  void bind(Symbol name, BoundNames& names) const {
    const nb::handle object = find(name);
    if (is_cell(name)) {
      names.add_cell(std::ranges::find(cell_names_, name) - cell_names_.begin(), name, object);
      return;
    }
    names.add(globals_, name, object);
    if (!PyDict_GetItem(globals_.ptr(), python_name(name).ptr())) names.add(builtins_, name, object);
  }

  std::optional<Value> find_attribute(Symbol name) override {
    const nb::handle object = find(name);
    if (!object) fail_as("NameError", "name '{}' is not defined", name);
    return in_python([&] { return Border::current().to_value(object); });
  }

  // Other functions see it at once, so the store cannot be held back.
  void set_attribute(Symbol name, Value value) override {
    in_python([&] {
      const bool deletes = value.kind() == Value::Kind::Unbound;
      const nb::object object = deletes ? nb::object() : computed_to_python(value);
      if (!is_cell(name)) {
        deletes ? nb::del(globals_[python_name(name)]) : void(globals_[python_name(name)] = object);
      } else if (PyObject* cell = cell_of(name)) {
        PyCell_Set(cell, object.ptr());
      }
      BoundNames::check_running();
    });
  }

 private:
  PyObject* cell_of(Symbol name) const {
    const nb::object function = function_();
    const auto index = std::ranges::find(cell_names_, name) - cell_names_.begin();
    return function.is_none() ? nullptr : PyTuple_GET_ITEM(PyFunction_GetClosure(function.ptr()), index);
  }

  nb::weakref function_;
  std::vector<Symbol> cell_names_;
  nb::object globals_;
  nb::object builtins_;
};

// Modules and operators are bound now, and noted in `names` if there are any. Everything else is read from `owner` at
// each use.
Meaning meaning_of(nb::handle object, const Value& owner, Symbol name, const Ref<BoundNames>& names);

bool is_bound(const Meaning& meaning) {
  if (meaning.kind != Meaning::Kind::Variable) return meaning.kind != Meaning::Kind::Undefined;
  return meaning.members && meaning.members->resolve(Symbol(kConstructor)).kind != Meaning::Kind::Undefined;
}

class ModuleNamespace final : public Namespace {
 public:
  ModuleNamespace(nb::handle module, Ref<BoundNames> names) : module_(nb::borrow(module)), names_(std::move(names)) {}

  Meaning resolve(Symbol name) override {
    const nb::object member = nb::getattr(module_, python_name(name), nb::handle());
    if (!member.is_valid()) return {};
    Meaning meaning = border_function("is_constant")(module_, member).is(Py_True)
                          ? Meaning::constant(Border::current().to_value(member))
                          : meaning_of(member, object_to_value(module_), name, names_);
    if (names_ && is_bound(meaning)) names_->add(PyModule_GetDict(module_.ptr()), name, member);
    return meaning;
  }

 private:
  nb::object module_;
  Ref<BoundNames> names_;
};

// A call names the function that stands in for a class, so that it can be saved without the class.
class ClassNamespace final : public Namespace {
 public:
  explicit ClassNamespace(nb::handle type) : type_(nb::borrow(type)) {}

  Meaning resolve(Symbol name) override {
    if (name != kConstructor) return {};
    const nb::object constructor = border_function("constructor_of")(type_);
    return constructor.is_none() ? Meaning() : meaning_of(constructor, object_to_value(type_), name, nullptr);
  }

 private:
  nb::object type_;
};

// For torch.ops.aten.add.Tensor.
class OverloadNamespace final : public Namespace {
 public:
  explicit OverloadNamespace(nb::handle overloads) : overloads_(nb::borrow(overloads)) {}

  Meaning resolve(Symbol name) override {
    const nb::object overload = nb::getattr(overloads_, python_name(name), nb::none());
    return border_function("operator_of")(overload).is_none() ? Meaning() : meaning_of(overload, {}, name, nullptr);
  }

 private:
  nb::object overloads_;
};

// For a function of PyTorch's that is an operator here, as in torch.meshgrid.__kwdefaults__.
class SignatureNamespace final : public Namespace {
 public:
  explicit SignatureNamespace(nb::handle function) : function_(nb::borrow(function)) {}

  Meaning resolve(Symbol name) override {
    if (name != "__defaults__" && name != "__kwdefaults__") return {};
    return Meaning::constant(Border::current().to_value(function_.attr(python_name(name))));
  }

 private:
  nb::object function_;
};

Meaning meaning_of(nb::handle object, const Value& owner, Symbol name, const Ref<BoundNames>& names) {
  if (PyModule_Check(object.ptr())) {
    return Meaning::constant(object_to_value(object), make_ref<ModuleNamespace>(object, names));
  }
  const nb::object op = border_function("operator_of")(object);
  if (!op.is_none()) {
    Meaning meaning = Meaning::of(operator_of_function(python_text(op[0]), op[1].is(Py_True)));
    if (python_text(object.type().attr("__name__")) == "OpOverloadPacket") {
      meaning.members = make_ref<OverloadNamespace>(object);
    } else if (PyFunction_Check(object.ptr())) {
      meaning.members = make_ref<SignatureNamespace>(object);
    }
    return meaning;
  }
  const bool is_class = PyType_Check(object.ptr()) && name == python_text(object.attr("__name__"));
  return {.kind = Meaning::Kind::Variable,
          .value = owner,
          .members = is_class ? make_ref<ClassNamespace>(object) : nullptr,
          .name = name};
}

// Null if there is none.
nb::handle loaded_module(Symbol name) {
  const nb::handle module = PyDict_GetItem(PyImport_GetModuleDict(), python_name(name).ptr());
  return module && PyModule_Check(module.ptr()) ? module : nb::handle();
}

class FunctionNamespace final : public Namespace {
 public:
  FunctionNamespace(nb::handle function, Ref<BoundNames> names)
      : function_(nb::borrow(function)), globals_(make_ref<Globals>(function)), names_(std::move(names)) {}

  Meaning resolve(Symbol name) override {
    Meaning variable{.kind = Meaning::Kind::Variable, .value = globals_, .name = name};
    if (const nb::handle object = globals_->find(name)) {
      Meaning meaning = meaning_of(object, globals_, name, names_);
      // After `act = torch.relu`, act is a variable like any other. The compiler's own forms cannot be.
      const bool is_alias =
          meaning.op && meaning.op->exists() && name != python_text(nb::getattr(object, "__name__", nb::none()));
      if (is_alias) return variable;
      if (is_bound(meaning)) globals_->bind(name, *names_);
      return meaning;
    }
    // A decorator runs before the function's own name is bound, and a cell may be filled later.
    const bool comes_later = globals_->is_cell(name) || name == python_text(function_.attr("__name__"));
    if (comes_later) return variable;
    return border_function("may_define")(function_, python_name(name)).is(Py_True) ? variable : Meaning();
  }

  Value importer(Symbol name) override {
    return Border::current().to_value(border_function("importer_for")(function_, python_name(name)));
  }

  Meaning import(Symbol name) override {
    const nb::handle module = loaded_module(name);
    if (!module) return {};
    names_->add(PyImport_GetModuleDict(), name, module);
    return meaning_of(module, {}, name, names_);
  }

  Value guard() override { return names_; }

  bool keeps_asserts() override { return nb::handle(PySys_GetObject("flags")).attr("optimize").equal(nb::int_(0)); }

  Value variables() override { return globals_; }

  std::string enclosing_class() override { return python_text(border_function("enclosing_class")(function_)); }

 private:
  nb::object function_;
  Ref<Globals> globals_;
  Ref<BoundNames> names_;
};

// The names of a caller, as they are now.
class ScopeNamespace final : public Namespace {
 public:
  explicit ScopeNamespace(nb::handle names) : names_(nb::borrow(names)) {}

  Meaning resolve(Symbol name) override {
    const nb::handle object = PyDict_GetItem(names_.ptr(), python_name(name).ptr());
    if (!object) return {};
    Meaning meaning = meaning_of(object, {}, name, nullptr);
    return meaning.kind == Meaning::Kind::Variable ? Meaning::constant(Border::current().to_value(object)) : meaning;
  }

 private:
  nb::object names_;
};

// It has the attributes of Python's function, and shares with it each default that can change.
class PythonFunction final : public ScriptFunction {
 public:
  struct Default {
    size_t place;
    nb::object object;
  };

  PythonFunction(nb::handle function, Function lowered, std::vector<Value> defaults, std::vector<Default> shared,
                 Ref<BoundNames> names, bool optimize)
      : ScriptFunction(std::move(lowered), std::move(defaults), optimize),
        function_(function),
        shared_(std::move(shared)),
        names_(std::move(names)),
        can_be_overridden_(
            function.attr("__code__").attr("co_names").attr("__contains__")("handle_torch_function").is(Py_True)) {}

  std::optional<Value> find_attribute(Symbol name) override {
    // Reading one runs no code, so a replay can do it again.
    const Value found = *ask_watched(Ref<Object>(this), name, [](const Value& owner, Symbol key) {
      const nb::object function = static_cast<PythonFunction&>(owner.as_object()).function_();
      return std::optional(in_python([&] { return python_attribute(function, key); }).value_or(Value::unbound()));
    });
    return found.kind() == Value::Kind::Unbound ? std::nullopt : std::optional(found);
  }

  void set_attribute(Symbol name, Value value) override {
    in_python([&] { nb::setattr(function_(), python_name(name), computed_to_python(value)); });
  }

  const Function* definition() override { return current().ScriptFunction::definition(); }
  std::span<const Value> default_values() override { return current().ScriptFunction::default_values(); }
  Value call(Arguments arguments) override { return current().run(arguments); }

 private:
  // This function as it is compiled for what its names mean now. The replacements are kept, since one may be running.
  PythonFunction& current() {
    // Outside a call nothing runs, and nothing can be compiled.
    if (names_->hold() || !dynamic_cast<Border*>(Context::current().host)) return *this;
    for (const Ref<PythonFunction>& replacement : replacements_) {
      if (replacement->names_->hold()) return *replacement;
    }
    const Value fresh = in_python([&] {
      const nb::object function = function_();
      if (function.is_none()) {
        fail_as(kUnsupported, "a name that {} uses has been replaced, and the function is gone", name());
      }
      return compile_function(function, optimizes());
    });
    return *replacements_.emplace_back(fresh.object_as<PythonFunction>());
  }

  Value run(Arguments arguments) {
    const BoundNames::Use use(*names_);
    const bool is_in_mode =
        can_be_overridden_ && Context::current().host_mode && Border::current().modes().has_function_modes();
    if (is_in_mode || (can_be_overridden_ && has_override(arguments.values, 2))) {
      const std::string what =
          format("a {} may change what {} means", is_in_mode ? "TorchFunctionMode" : "subclass of Tensor", name());
      Border& border = Border::current();
      // One warning stands for all that such a tensor leads to.
      const bool is_known =
          !Options::current().is_strict && border.entry && std::exchange(border.entry->warned_of_tensors, true);
      return border.call_host(function_(), arguments, what, is_known);
    }
    if (shared_.empty()) return ScriptFunction::call(arguments);
    std::vector<Value> values(arguments.values.begin(), arguments.values.end());
    std::vector<Symbol> keywords(arguments.keywords.begin(), arguments.keywords.end());
    for (const auto& [place, object] : shared_) {
      const Parameter& parameter = ScriptFunction::definition()->parameters[place];
      const bool is_given = (parameter.kind == Parameter::Kind::Normal && place < arguments.positional_count()) ||
                            std::ranges::count(keywords, parameter.name) > 0;
      if (is_given) continue;
      keywords.push_back(parameter.name);
      values.push_back(in_python([&] { return Border::current().to_value(object); }));
    }
    return ScriptFunction::call({values, keywords});
  }

  nb::weakref function_;
  std::vector<Default> shared_;
  Ref<BoundNames> names_;
  std::vector<Ref<PythonFunction>> replacements_;
  bool can_be_overridden_;  // by __torch_function__, whose test is always false in compiled code
};

std::shared_ptr<const FunctionSyntax> parse_function(nb::handle function) {
  const nb::object found = border_function("find_source")(function);
  const Ref<const Source> source =
      make_ref<Source>(python_text(found.attr("file")), python_text(found.attr("text")),
                       nb::cast<int>(found.attr("first_line")), found.attr("library").is(Py_True));
  if (found.attr("is_lambda").is(Py_True)) return parse_expression(source).function;
  const Suite statements = parse_module(source);
  return statements.empty() ? nullptr : statements[0].function;
}

}  // namespace

Value compile_function(nb::handle function, bool optimize) {
  const std::shared_ptr<const FunctionSyntax> syntax = parse_function(function);
  const std::string name = python_text(function.attr("__code__").attr("co_name"));
  if (!syntax || syntax->name != name) {
    fail_as(kUnsupported, "the source of {} has changed since Python loaded it", name);
  }
  const auto names = make_ref<BoundNames>(function);
  FunctionNamespace globals(function, names);
  const bool is_method = !syntax->parameters.empty() && !globals.enclosing_class().empty();
  Function lowered = lower_function(*syntax, globals, {}, is_method);
  follow_tensor_patches(lowered, *names);
  const nb::object given = border_function("default_values")(function);
  const nb::object types = border_function("parameter_types")(function);
  std::vector<Value> defaults;
  std::vector<PythonFunction::Default> shared;
  for (Parameter& parameter : lowered.parameters) {
    if (const nb::handle text = PyDict_GetItem(types.ptr(), python_name(parameter.name).ptr())) {
      parameter.type = parse_type(python_text(text));
    }
    const nb::handle fallback = PyDict_GetItem(given.ptr(), python_name(parameter.name).ptr());
    parameter.has_default = fallback.is_valid();
    if (!fallback) continue;
    const Value& value = defaults.emplace_back(Border::current().to_value(fallback));
    if (!value.is_immutable() && !value.is_object() && parameter.kind != Parameter::Kind::PositionalOnly) {
      shared.push_back({static_cast<size_t>(&parameter - lowered.parameters.data()), nb::borrow(fallback)});
    }
  }
  return make_ref<PythonFunction>(function, std::move(lowered), std::move(defaults), std::move(shared), names,
                                  optimize);
}

Meaning loaded_package(Symbol name) {
  const nb::handle module = loaded_module(name);
  return module ? meaning_of(module, {}, name, nullptr) : Meaning();
}

Ref<Namespace> scope_namespace(nb::handle names) { return make_ref<ScopeNamespace>(names); }

nb::handle function_behind(const Value& value) {
  const auto known = value.identity() ? functions_by_value().find(value.identity()) : functions_by_value().end();
  return known == functions_by_value().end() ? nullptr : known->second;
}

const Value* find_compiled(nb::handle function) {
  const auto entry = compiled_functions().find(function.ptr());
  return entry != compiled_functions().end() && entry->second.code.is(code_of(function)) ? &entry->second.value
                                                                                         : nullptr;
}

Value remember_compiled(nb::handle function, Value value) {
  PyObject* const key = function.ptr();
  const auto forget = [key](nb::handle /*reference*/) { forget_compiled(key); };
  forget_compiled(key);
  nb::object watcher = nb::steal(PyWeakref_NewRef(key, nb::cpp_function(forget).ptr()));
  if (!watcher.is_valid()) {
    PyErr_Clear();
    watcher = nb::borrow(function);
  }
  if (compiled_functions().try_emplace(key, std::move(watcher), nb::borrow(code_of(function)), value).second) {
    functions_by_value().emplace(value.identity(), key);
  }
  return value;
}

const Operator& operator_of_function(const std::string& name, bool method) {
  // ATen's schemas are TorchScript's.
  if (name.ends_with('.')) {
    return find_operator(name.substr(0, name.size() - 1), {.archive_version = kOwnScriptVersion});
  }
  // A subclass of Tensor may give the sign another meaning than the function has.
  constexpr std::string_view kSigns[] = {"add", "sub", "mul", "div", "remainder", "pow", "matmul",  "eq",
                                         "ne",  "lt",  "le",  "gt",  "ge",        "neg", "positive"};
  const bool has_sign = !method && name.starts_with("aten::") && std::ranges::count(kSigns, name.substr(6)) > 0;
  return has_sign ? find_operator(name, {.function = true}) : operator_for(name, method);
}

const Operator& operator_for(const std::string& name, bool method) {
  constexpr std::string_view kPrefix = "builtins::";
  if (name == "builtins::sum" && PY_MINOR_VERSION >= 12) {
    return find_operator(PY_MINOR_VERSION >= 14 ? "prim::sum_3_14" : "prim::sum_3_12");
  }
  const Operator* builtin = name.starts_with(kPrefix) ? builtin_operator(name.substr(kPrefix.size())) : nullptr;
  return builtin ? *builtin : find_operator(name, {.method = method});
}

}  // namespace rl
