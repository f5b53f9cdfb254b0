// Python's context variables, in a way that a replay can follow. A call such as
//
//   token = MODE.set("fast")
//   y = layer(x)              # reads MODE.get()
//   MODE.reset(token)
//
// leaves the variable as it was. So its record checks the value that was there before, and a replay sets nothing.
#include "context_variables.h"

#include "border.h"
#include "host_objects.h"
#include "origin.h"
#include "runtime/host_containers.h"
#include "vm/instance.h"

namespace rl {
namespace {

constexpr int kDeepest = 4;
constexpr size_t kMostItems = 64;

class Token final : public Object, public Origin {
 public:
  Token(nb::handle token, Value unsettled) : Origin(token, this), unsettled(std::move(unsettled)) {}

  std::string type_name() const override { return "Token"; }
  std::string repr() const override { return python_text(nb::repr(object)); }
  Value type() override {
    return in_python([&] { return object_to_value(object.type()); });
  }
  std::optional<Value> find_attribute(Symbol name) override {
    return in_python([&] { return python_attribute(object, name); });
  }

  // A list that is empty before the variable is set, and once it is reset. A record whose lists have changed is
  // spoiled.
  Value unsettled;
};

// Whether Python can be given it with no effect on the tensors or the objects of the call.
bool passes_quietly(const Value& value, int depth) {
  if (value.mark() || depth > kDeepest || !Watcher::current()) return false;
  if ((value.is_list() || value.is_dict()) && !host_container(value)) Watcher::current()->on_lent(value);
  const auto passes = [&](const Value& part) { return passes_quietly(part, depth + 1); };
  if (value.is_sequence()) return value.items().size() <= kMostItems && std::ranges::all_of(value.items(), passes);
  if (value.is_dict()) {
    const auto both_pass = [&](const Dict::Entry& entry) { return passes(entry.first) && passes(entry.second); };
    return value.as_dict().size() <= kMostItems && std::ranges::all_of(value.as_dict().entries(), both_pass);
  }
  if (!value.is_object()) return value.is_immutable();
  return value.object_as<Instance>() || is_lasting(value);
}

// Unbound if it has not been set.
std::optional<Value> value_of(const Value& variable, Symbol /*name*/) {
  return in_python([&] {
    const nb::object absent = nb::list();
    PyObject* found = nullptr;
    check(PyContextVar_Get(origin_of(variable.as_object()).ptr(), absent.ptr(), &found));
    const nb::object value = nb::steal(found);
    return value.is(absent) ? Value::unbound() : Border::current().to_value(value);
  });
}

std::optional<Value> default_of(const Value& variable, Symbol /*name*/) {
  return in_python([&] {
    const nb::object value = nb::object(border_function("default_of_variable")(origin_of(variable.as_object())));
    return nb::len(value) == 0 ? Value::unbound() : Border::current().to_value(value[0]);
  });
}

Symbol value_name() {
  static const Symbol name("value");
  return name;
}

std::optional<Value> get(const Value& variable, std::span<const Value> fallback) {
  Value value = *ask_watched(variable, value_name(), value_of);
  if (value.kind() == Value::Kind::Unbound) {
    value = fallback.empty() ? *ask_watched(variable, {}, default_of) : fallback[0];
  }
  return value.kind() == Value::Kind::Unbound ? std::nullopt : std::optional(std::move(value));
}

Value set(const Value& variable, const Value& value) {
  if (Watcher::current() && !passes_quietly(value, 0)) Watcher::spoil_current();
  const Value unsettled = admit_to_watcher(Value::list());
  // What is read from here on follows from the value before, and from what the call itself sets.
  if (Watcher::current()) ask_watched(variable, value_name(), value_of);
  if (Watcher* watcher = Watcher::current()) {
    watcher->store(variable, value_name(), {}, [](const Value& /*owner*/, Symbol /*name*/, const Value& /*item*/) {});
  }
  const Watcher::Pause pause;
  return in_python([&]() -> Value {
    const nb::object stored = computed_to_python(value);
    const nb::object token = checked(PyContextVar_Set(origin_of(variable.as_object()).ptr(), stored.ptr()));
    unsettled.as_list().edit().emplace_back();
    return make_ref<Token>(token, unsettled);
  });
}

Value reset(const Value& variable, const Token& token) {
  admit_to_watcher(token.unsettled);
  if (PyContextVar_Reset(origin_of(variable.as_object()).ptr(), token.object.ptr()) < 0) {
    Watcher::spoil_current();
    throw to_error(nb::python_error().value());
  }
  token.unsettled.as_list().edit().clear();
  return {};
}

}  // namespace

std::optional<Value> use_context_variable(std::string_view method, Arguments arguments) {
  const std::span<const Value> values = arguments.values;
  if (values.empty() || values.size() > 2 || !arguments.keywords.empty() || !values[0].is_object()) return std::nullopt;
  const nb::handle variable = origin_of(values[0].as_object());
  if (!variable || !PyContextVar_CheckExact(variable.ptr())) return std::nullopt;
  if (method == "get") return get(values[0], values.subspan(1));
  if (values.size() < 2) return std::nullopt;
  if (method == "set") return set(values[0], values[1]);
  const auto* token = values[1].object_as<Token>();
  return token ? std::optional(reset(values[0], *token)) : std::nullopt;
}

}  // namespace rl
