#include "sealing.h"

#include "archive/loaded_source.h"
#include "origin.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

Value sealed(Value value);

bool is_plain(const Value& value) {
  if (value.is_tuple()) return !value.as_tuple().type && std::ranges::all_of(value.items(), is_plain);
  return !value.member() && (value.is_str() || !value.identity());
}

class Sealed final : public Object {
 public:
  static std::unordered_map<const RefCounted*, Sealed*>& live() {
    static auto& objects = *new std::unordered_map<const RefCounted*, Sealed*>;
    return objects;
  }

  explicit Sealed(Value value) : original(std::move(value)) { live()[original.identity()] = this; }
  ~Sealed() override { live().erase(original.identity()); }

  std::string type_name() const override { return rl::type_name(original); }
  std::string repr() const override { return rl::repr(original); }
  Value type() override { return sealed(original.as_object().type()); }

  std::optional<Value> find_attribute(Symbol name) override {
    if (name.text().starts_with('_') && name != "__name__") return std::nullopt;
    std::optional<Value> found = original.as_object().find_attribute(name);
    return found && is_plain(*found) ? found : std::nullopt;
  }

  Ref<Callable> find_method(Symbol name) override;

  Value original;
};

// The only method that a sealed object exposes: `remove` on the handle that Tensor.register_hook returns.
class RemoveHook final : public Callable {
 public:
  explicit RemoveHook(Value handle) : handle_(std::move(handle)) {}

  std::string name() const override { return "remove"; }
  Value call(Arguments /*arguments*/) override {
    rl::call(get_attribute(handle_, Symbol(name())), std::vector<Value>());
    return {};
  }

 private:
  Value handle_;
};

Ref<Callable> Sealed::find_method(Symbol name) {
  return name == "remove" && type_name() == "_HookHandle" ? make_ref<RemoveHook>(original) : nullptr;
}

Value sealed(Value value) {
  if (value.is_tuple()) {
    const RecursionGuard guard;
    std::vector<Value> items;
    for (const Value& item : value.items()) items.push_back(sealed(item));
    if (flavor_of(value) == Flavor::Size) return torch_size(std::move(items));
    const Ref<TupleType>& type = value.as_tuple().type;
    return Value::tuple(std::move(items), type ? make_ref<TupleType>(type->name(), type->fields) : nullptr);
  }
  if (!value.is_object() || !dynamic_cast<Origin*>(&value.as_object())) return value;
  const auto known = Sealed::live().find(value.identity());
  return known == Sealed::live().end() ? make_ref<Sealed>(value) : Ref<Sealed>(known->second);
}

}  // namespace

// With no frame, assume so: an iterator that loaded code has returned may be running.
bool may_run_loaded_code() {
  const CallStack stack = CallFrame::stack();
  return stack.empty() || dynamic_cast<const LoadedSource*>(stack.front()->source.get());
}

Value sealed_if_loaded(Value value) {
  const bool may_lead_to_python = value.is_tuple() || value.is_object();
  return may_lead_to_python && may_run_loaded_code() ? sealed(std::move(value)) : std::move(value);
}

Object* unsealed(Object& object) {
  const auto* wrapper = dynamic_cast<Sealed*>(&object);
  return wrapper ? &wrapper->original.as_object() : nullptr;
}

}  // namespace rl
