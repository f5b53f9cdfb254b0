#include <unordered_set>

#include "api/access.h"
#include "archive/arguments.h"
#include "autograd/weights.h"
#include "runtime/complex.h"
#include "runtime/protocol.h"
#include "vm/differentiation.h"
#include "vm/freeze.h"

namespace rushlight {
namespace {

using detail::Access;
using detail::own_module;
using detail::run_on_engine;
using Role = rl::Outline::Role;

// Where a name with dots leads. The owner is null if a part before the last is no submodule.
struct Place {
  rl::Ref<rl::Instance> owner;
  rl::Symbol name;

  const rl::Outline::Member* member() const { return owner ? owner->own_class().declared.find(name) : nullptr; }
  bool is_dropped() const { return member() && member()->dropped; }
  bool has_method() const { return owner && owner->find_method(name); }
  bool has_attribute() const {
    return owner && (owner->held(name).kind() != rl::Value::Kind::Unbound || owner->find_getter(name) ||
                     (member() && member()->role == Role::Constant));
  }
};

Place place_of(const Module& root, std::string_view path) {
  rl::Ref<rl::Instance> owner(&own_module(Access::unwrap(root)));
  for (size_t dot = 0; owner && (dot = path.find('.')) != std::string_view::npos; path.remove_prefix(dot + 1)) {
    owner = rl::Ref<rl::Instance>(detail::module_in(owner->held(rl::Symbol(path.substr(0, dot)))));
  }
  return {std::move(owner), rl::Symbol(path)};
}

Place attribute_of(const Module& root, const std::string& name) {
  Place place = place_of(root, name);
  if (!place.has_attribute()) rl::fail_as(rl::kAttributeError, "the module has no attribute '{}'", name);
  if (place.is_dropped()) rl::fail_as(rl::kAttributeError, "freezing dropped '{}': to keep it, preserve it", name);
  return place;
}

std::vector<std::string> entry_points(const rl::Instance& module) {
  std::vector<std::string> names;
  for (const rl::Symbol& method : module.own_class().declared.methods) names.push_back(method.text());
  return names;
}

rl::Ref<rl::Callable> method_at(const Place& place, const std::string& name) {
  if (!place.owner) {
    rl::fail_as(rl::kAttributeError, "the module has no submodule '{}'", name.substr(0, name.rfind('.')));
  }
  if (rl::Ref<rl::Callable> method = place.owner->find_method(place.name)) return method;
  const std::vector<std::string> known = entry_points(*place.owner);
  rl::fail_as(rl::kAttributeError, "the module has no method '{}'; it has {}", name == "__call__" ? "forward" : name,
              known.empty() ? "none" : rl::join(known));
}

// A module and its submodules, each once, with what comes before the names of its members.
class Tree {
 public:
  explicit Tree(const Module& root) { visit(own_module(Access::unwrap(root)), ""); }

  bool is_frozen() const {
    return std::ranges::any_of(parts, [](const auto& part) {
      return std::ranges::any_of(part.second->own_class().declared.members, &rl::Outline::Member::dropped);
    });
  }

  std::vector<std::pair<std::string, rl::Ref<rl::Instance>>> parts;

 private:
  void visit(rl::Instance& module, const std::string& prefix) {
    if (!seen_.insert(&module).second) return;
    const rl::RecursionGuard guard;
    parts.emplace_back(prefix, &module);
    for (const auto& [name, value] : module.attributes()) {
      if (rl::Instance* child = detail::module_in(value)) visit(*child, prefix + name.text() + ".");
    }
  }

  std::unordered_set<const rl::Instance*> seen_;
};

NamedTensors weights_of(const Module& root, Role role) {
  return detail::guarded([&] {
    NamedTensors weights;
    std::unordered_set<const rl::RefCounted*> seen;
    for (const auto& [prefix, module] : Tree(root).parts) {
      for (const rl::Outline::Member& member : module->own_class().declared.members) {
        const rl::Value weight = member.role == role && !member.dropped ? module->held(member.name) : rl::Value();
        if (!weight.is_tensor() || !seen.insert(weight.identity()).second) continue;
        weights.emplace_back(prefix + member.name.text(), Access::wrap<Value>(weight).to_tensor());
      }
    }
    return weights;
  });
}

// A parameter that is replaced goes on taking gradients.
rl::Value as_weight(const Place& place, const rl::Value& value) {
  if (value.is_none()) return value;
  const rl::Tensor given = value.as_any_tensor();
  const rl::Value old = place.owner->held(place.name);
  const rl::Tensor weight(given.impl()->storage, given.sizes(), given.impl()->map);
  weight.impl()->domain = domain_of(given);
  weight.impl()->requires_grad = place.member()->role == Role::Parameter && is_floating(given.dtype()) &&
                                 (!old.is_tensor() || old.as_any_tensor().requires_grad());
  return weight;
}

}  // namespace

rl::Ref<rl::Callable> detail::method_of(const Module& root, const std::string& name) {
  return method_at(place_of(root, name), name);
}

rl::Value detail::with_call(const Module& root, const std::string& name, const std::vector<Value>& arguments,
                            const Keywords& keywords,
                            const std::function<rl::Value(const rl::Value& method, rl::Arguments)>& make) {
  const Place place = place_of(root, name);
  const rl::Ref<rl::Callable> method = method_at(place, name);
  const rl::Value self = place.owner;
  std::vector<rl::Value> values;
  values.reserve(1 + arguments.size() + keywords.size());
  values.push_back(self);
  for (const Value& argument : arguments) values.push_back(Access::unwrap(argument));
  std::vector<rl::Symbol> names;
  for (const auto& [keyword, value] : keywords) {
    names.emplace_back(keyword);
    values.push_back(Access::unwrap(value));
  }
  rl::conform_arguments(*method, {values, names});
  // The weights are tracked only for a method that takes gradients itself. The caller can ask for those of inputs.
  const bool asks = rl::WeightScope::current().tracks = rl::asks_for_gradients(method, self);
  const rl::GradModeScope mode(asks || can_be_differentiated(values));
  return make(method, {values, names});
}

Value Module::operator()(const std::vector<Value>& arguments) const { return (*this)(arguments, {}); }

Value Module::operator()(const std::vector<Value>& arguments, const Keywords& keywords) const {
  return run_method("__call__", arguments, keywords);
}

Value Module::run_method(const std::string& name, const std::vector<Value>& arguments) const {
  return run_method(name, arguments, Keywords());
}

Value Module::run_method(const std::string& name, const std::vector<Value>& arguments, const Keywords& keywords) const {
  const auto make = [this](const rl::Value& method, rl::Arguments given) {
    rl::CallLog* const log = detail::current_log();
    return log ? rl::Replayer::call_to_explain(method, given, log->obstacle) : held_->replayer.call(method, given);
  };
  return Access::wrap<Value>(run_on_engine([&] { return detail::with_call(*this, name, arguments, keywords, make); }));
}

std::vector<std::string> Module::method_names() const {
  return detail::guarded([&] { return entry_points(own_module(Access::unwrap(*this))); });
}

bool Module::hasattr(const std::string& name) const {
  return detail::guarded([&] {
    const Place place = place_of(*this, name);
    return place.has_attribute() && !place.is_dropped();
  });
}

Value Module::attr(const std::string& name) const {
  return Access::wrap<Value>(run_on_engine([&] {
    const Place place = attribute_of(*this, name);
    return rl::get_attribute(place.owner, place.name);
  }));
}

void Module::setattr(const std::string& name, const Value& value) const {
  run_on_engine([&] {
    const Place place = attribute_of(*this, name);
    const rl::Outline::Member* member = place.member();
    const Role role = member ? member->role : Role::Attribute;
    if (role == Role::Constant || (place.owner->find_getter(place.name) && !place.owner->find_setter(place.name))) {
      rl::fail_as(rl::kAttributeError, "'{}' is a constant of the module, so it cannot be set", name);
    }
    rl::Value stored = Access::unwrap(value);
    if (member && place.owner->own_class().source) stored = rl::conform_attribute(*member, stored);
    if (role == Role::Parameter || role == Role::Buffer) stored = as_weight(place, stored);
    place.owner->set_attribute(place.name, std::move(stored));
    return rl::Value();
  });
}

NamedTensors Module::named_parameters() const { return weights_of(*this, Role::Parameter); }

NamedTensors Module::named_buffers() const { return weights_of(*this, Role::Buffer); }

bool Module::is_training() const { return hasattr("training") && attr("training").to_bool(); }

void Module::train(bool on) const {
  detail::guarded([&] {
    const Tree tree(*this);
    if (on && tree.is_frozen()) rl::fail("a frozen module stays in evaluation mode");
    const rl::Symbol training("training");
    for (const auto& [prefix, module] : tree.parts) {
      if (module->held(training).is_bool()) module->store(training, on);
    }
  });
}

Module Module::clone() const {
  return Access::wrap<Module>(run_on_engine([&] { return rl::copy_state(Access::unwrap(*this)); }));
}

Module& Module::to(Device device) {
  const auto copy = [&] { return rl::copy_state(Access::unwrap(*this), detail::own_device(device)); };
  return *this = Access::wrap<Module>(run_on_engine(copy));
}

Module freeze(const Module& module, const std::vector<std::string>& preserved) {
  if (module.is_training()) throw Error("RuntimeError", "freeze takes a module in evaluation mode: call eval() first");
  return Access::wrap<Module>(run_on_engine([&] {
    std::vector<rl::Symbol> names;
    for (const std::string& name : preserved) {
      if (!place_of(module, name).has_method()) attribute_of(module, name);
      names.emplace_back(name);
    }
    const rl::Value& original = Access::unwrap(module);
    return Tree(module).is_frozen() ? rl::copy_state(original) : rl::freeze(original, names);
  }));
}

}  // namespace rushlight
