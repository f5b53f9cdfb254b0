#include "host_objects.h"

#include "border.h"
#include "class_memo.h"
#include "collection.h"
#include "functions.h"
#include "graph/recorder.h"
#include "host_classes.h"
#include "host_instance.h"
#include "inspections.h"
#include "laziness.h"
#include "packed_border.h"
#include "runtime/arrays.h"
#include "runtime/exceptions.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "runtime/typed_number.h"
#include "sealing.h"
#include "vm/instance.h"
#include "vm/script_function.h"

namespace rl {
namespace {

class RefusedFunction final : public HostFunction {
 public:
  RefusedFunction(nb::handle object, std::string why) : HostFunction(object, "", false), why_(std::move(why)) {}

  Value call(Arguments /*arguments*/) override { throw_error(kUnsupported, why_); }

 private:
  std::string why_;
};

bool is_partial(nb::handle object) { return std::string_view(Py_TYPE(object.ptr())->tp_name) == "functools.partial"; }

// A compiled replacement for a Python function or a `partial`. Attribute reads go to the original.
class StandIn final : public BoundMethod {
 public:
  StandIn(nb::handle original, Value receiver, Ref<Callable> method)
      : BoundMethod(std::move(receiver), std::move(method)), original_(nb::borrow(original)) {}

  std::optional<Value> find_attribute(Symbol name) override {
    return in_python([&]() -> std::optional<Value> {
      if (is_partial(original_) && !name.text().starts_with("__")) return python_attribute(original_, name);
      const auto own = nb::borrow<nb::dict>(original_.attr("__dict__"));
      if (!own.contains(python_name(name))) return std::nullopt;
      return Border::current().to_value(own[python_name(name)]);
    });
  }

  nb::handle partial() const { return is_partial(original_) ? nb::handle(original_) : nb::handle(); }

 private:
  nb::object original_;
};

// A fast path for ordinary nn.Modules, which most objects are. It excludes torch.jit's modules and our own wrappers.
bool is_plain_module(const Torch& torch, nb::handle object) {
  static const nb::handle script_module = nb::object(torch.module.attr("jit").attr("ScriptModule")).release();
  return class_member(object, name_of("__call__")).is(torch.module_call) &&
         !class_member(object, name_of("_to_core")) && !nb::isinstance(object, script_module);
}

Value from_answer(nb::handle object, nb::handle answer) {
  Border& border = Border::current();
  const std::string kind = python_text(answer[0]);
  const auto keep = [&](Value value) { return remember_compiled(object, std::move(value)); };
  if (kind == "same_as") {
    return PyFunction_Check(object.ptr()) ? keep(border.to_value(answer[1])) : border.to_value(answer[1]);
  }
  if (kind == "operator") {
    return keep(operator_of_function(python_text(answer[1]), answer[2].is(Py_True)).as_callable());
  }
  if (kind == "function") return keep(compile_function(object, true));
  if (kind == "bound") {
    Ref<Callable> function = to_callable(answer[1]);
    if (!function) return make_ref<HostFunction>(object, "what this method calls is not a function", false);
    for (size_t i = 2; i < nb::len(answer); ++i) {
      const Value first = border.to_value(answer[i]);
      function = PyFunction_Check(object.ptr()) || is_partial(object) ? make_ref<StandIn>(object, first, function)
                                                                      : make_ref<BoundMethod>(first, function);
    }
    return function;
  }
  if (kind == "typed_number") return typed_number(border.to_value(answer[1]), python_text(answer[2]));
  if (kind == "torch_constant") return torch_constant(python_text(answer[1])).value_or(HostInstance::of(object));
  if (kind == "member") return border.to_value(answer[1]).as_member(HostInstance::of(object));
  if (kind == "host") return make_ref<HostFunction>(object, python_text(answer[1]), answer[2].is(Py_True));
  if (kind == "inspection") return inspection_to_value(object, answer[1]);
  if (kind == "refusal") return make_ref<RefusedFunction>(object, python_text(answer[1]));
  if (kind == "device") return device_named(python_text(answer[1]));
  if (kind == "named_tuple") return tuple_type_to_value(object, answer[1], answer[2]);
  if (kind == "alias") return alias_to_value(object, python_text(answer[1]));
  return kind == "class" ? class_to_value(object) : Value(HostInstance::of(object));
}

Value classified(nb::handle object) {
  static const Symbol question("classify");
  Watcher::spoil_current();
  // Whether the answer is of that kind, where the class alone decides it.
  nb::object answer;
  const auto is_kind = [&](nb::handle type, const char* kind) {
    const Value is_it = memo_of_class(type, Symbol(kind), nullptr, [&] {
      if (!answer) answer = border_function("classify")(object);
      return Value(python_text(answer[0]) == kind);
    });
    return is_it.as_bool();
  };
  const auto ask = [&] { return from_answer(object, answer ? answer : border_function("classify")(object)); };
  if (PyType_Check(object.ptr())) {
    return memo_of_class(object, question, nullptr,
                         [&] { return is_kind(object, "class") ? class_to_value(object) : ask(); });
  }
  // An enum's member is its class's, and so lasts as long.
  if (class_member(object.type(), name_of("__members__"))) {
    return memo_of_class(object.type(), question, object.ptr(), [&] {
      if (!is_kind(object.type(), "member")) return ask();
      return Border::current().to_value(border_function("builtin_of")(object)).as_member(HostInstance::of(object));
    });
  }
  const bool is_module = Torch::get() && nb::isinstance(object, Torch::get()->module_type);
  if (PyCallable_Check(object.ptr()) && !is_module) return ask();
  return is_kind(object.type(), "object") ? HostInstance::of(object) : ask();
}

}  // namespace

Value HostException::as_object() {
  return in_python([&] { return sealed_if_loaded(HostInstance::of(object)); });
}

bool HostException::derives_from(const std::string& builtin) {
  const Watcher::Pause pause;
  return in_python([&] { return nb::isinstance(object, border_function("builtin_named")(to_python_str(builtin))); });
}

nb::handle origin_of(Object& object) {
  if (const auto* origin = dynamic_cast<Origin*>(&object)) return origin->object;
  if (const auto* stand_in = dynamic_cast<StandIn*>(&object)) return stand_in->partial();
  if (Object* original = unsealed(object)) return origin_of(*original);
  const auto* exception = dynamic_cast<Exception*>(&object);
  const auto* original = exception ? dynamic_cast<HostException*>(exception->error.host_exception.get()) : nullptr;
  return original ? nb::handle(original->object) : nb::handle();
}

bool is_lasting(const Value& object) {
  if (const auto* instance = object.object_as<Watcher::Asker>(); instance && instance->is_fresh()) return false;
  const auto* callable = object.object_as<Callable>();
  return origin_of(object.as_object()) || object.object_as<ScriptFunction>() || object.object_as<ExceptionType>() ||
         (callable && callable->as_operator()) || object.is(type_of({}));
}

bool has_own_attributes(nb::handle object) {
  const nb::object attributes = nb::steal(PyObject_GenericGetDict(object.ptr(), nullptr));
  if (!attributes) PyErr_Clear();
  return attributes && nb::len(attributes) > 0;
}

Value object_to_value(nb::handle object) {
  PyObject* const raw = object.ptr();
  if (PyExceptionInstance_Check(raw)) {
    Error error = to_error(object);
    error.stack.clear();
    return make_ref<Exception>(std::move(error));
  }
  // A fast path: a module's settings often have these types, and every replay reads them.
  if (std::string_view(Py_TYPE(raw)->tp_name) == "numpy.float64") {
    return typed_number(PyFloat_AS_DOUBLE(raw), "numpy.float64");
  }
  if (std::string_view(Py_TYPE(raw)->tp_name) == "numpy.int64") {
    return typed_number(nb::cast<int64_t>(nb::int_(object)), "numpy.int64");
  }
  if (PyLong_Check(raw) || PyFloat_Check(raw) || PyUnicode_Check(raw)) return classified(object);
  if (Object* known = Origin::find(object)) return Ref<Object>(known);
  if (PyFunction_Check(raw) && PyFunction_GetClosure(raw)) Border::current().keep_alive(object);
  if (const Value* compiled = find_compiled(object)) return *compiled;
  const Torch* torch = Torch::get();
  if (torch && is_plain_module(*torch, object)) return make_ref<HostInstance>(object);
  if (torch && object.type().is(torch->dtype_type) && torch->dtype_codes.contains(object)) {
    return any_dtype_from_code(nb::cast<int64_t>(torch->dtype_codes[object]));
  }
  if (Value packed = packed_to_value(object); !packed.is_none()) return packed;
  return nb::isinstance<Handle>(object) ? nb::cast<const Handle&>(object).value : classified(object);
}

nb::object computed_to_python(const Value& value) {
  if (is_lazy(Border::current(), value)) Recorder::current().flush();
  return Border::current().to_stored(value);
}

nb::object object_to_python(const Value& value) {
  if (const std::string_view type = number_type(value); !type.empty()) {
    const nb::object plain = Border::current().to_python(value.as_scalar());
    return border_function("make_number")(plain, to_python_str(type), to_python_str(torch_name(value)));
  }
  Object& object = value.is_object() ? value.as_object() : *value.member();
  if (auto* instance = dynamic_cast<HostInstance*>(&object)) {
    instance->hand_over();
    // Compiled code makes a stand-in where it cannot make the real object, such as a `partial`. Make the real one now.
    if (class_member(instance->object, name_of("_rushlight_stand_in"))) return instance->object.attr("_for_python")();
  }
  if (const nb::handle origin = origin_of(object)) return nb::borrow(origin);
  // A saved copy of an array.
  if (const auto data = is_array(value) ? attribute_or_none(object, Symbol(kArrayData)) : Value(); data.is_tensor()) {
    return nb::module_::import_("numpy").attr("asarray")(computed_to_python(data));
  }
  if (const auto* exception = value.object_as<Exception>()) {
    const nb::str message = to_python_str(exception->error.message);
    return border_function("make_exception")(to_python_str(exception->error.type), message, message, nb::none());
  }
  if (is_packed(value) && Torch::get()) return packed_to_python(*value.object_as<PackedWeights>());
  if (const nb::handle function = function_behind(value)) return nb::borrow(function);
  if (value.is(type_of({}))) return nb::borrow(nb::none().type());
  const auto* callable = value.object_as<Callable>();
  if (callable && (callable->as_operator() || value.object_as<ExceptionType>()) && object.has_instance({})) {
    const Value name = get_attribute(value, Symbol("__name__"));
    if (nb::object type = border_function("builtin_named")(to_python_str(name.as_str())); !type.is_none()) return type;
  }
  if (value.object_as<Iterator>()) {
    if (object.find_method(Symbol("send"))) return border_function("Generator")(watched_handle({value}));
    return nb::iter(computed_to_python(Value::list(collect(value))));
  }
  return border_function("wrap")(watched_handle({value}));
}

}  // namespace rl
