// register_hook and retain_grad. For a tensor of the host's they are the host's, since it outlives the call.
#include "autograd/backward.h"
#include "graph/primitives.h"
#include "graph/recorder.h"
#include "ops/complex/complex.h"
#include "ops/python/python.h"
#include "runtime/containers.h"
#include "runtime/cycles.h"
#include "runtime/host_autograd.h"

namespace rl {
namespace {

class HookHandle final : public Object {
 public:
  HookHandle(Ref<GradientObservers> observers, size_t place) : observers_(std::move(observers)), place_(place) {}

  std::string type_name() const override { return "RemovableHandle"; }
  Ref<Callable> find_method(Symbol name) override {
    return name == "remove" ? find_operator("prim::remove_hook").as_callable() : nullptr;
  }
  void remove() { observers_->hooks[place_] = nullptr; }

 private:
  Ref<GradientObservers> observers_;
  size_t place_;
};

void remove_hook(const Value& value) {
  auto* handle = value.object_as<HookHandle>();
  if (!handle) fail_as(kTypeError, "a '{}' is not the handle of a hook", type_name(value));
  Recorder::current().before_effect();
  handle->remove();
}

void check_requires_grad(const Tensor& x, std::string_view action) {
  if (!x.requires_grad()) fail("cannot call {} on a tensor that does not require grad", action);
}

Value register_hook(const AnyTensor& x, const Value& hook) {
  check_requires_grad(x, "register_hook");
  Value hosts_handle = HostAutograd::current().ask_autograd("register_hook", x, hook);
  if (!hosts_handle.is_none() && !hosts_handle.is(hook)) return hosts_handle;
  Recorder::current().before_effect();
  AutogradNode& point = make_point(x);
  GradientObservers& observers = observers_of(point);
  const auto callee = make_ref<Cell>();
  observers.callees.emplace_back(callee);
  note_store(*callee, hook);
  callee->value = hook;
  observers.hooks.emplace_back([&hook = callee->value, owner = &point, sizes = x.sizes(), map = x.impl()->map,
                                domain = domain_of(x)](const Tensor& gradient) {
    const Edge edge{Ref<AutogradNode>(owner), sizes, map};
    const Value given = from_pairs(clone(gradient_of_view(edge, gradient)), domain);
    const Tensor changed = pairs_of(unbox(call(hook, std::vector{given}), As<AnyTensor>()), domain);
    if (changed && (changed.sizes() != sizes || changed.dtype() != gradient.dtype())) {
      fail("a hook was given a gradient of {}{}, but returned {}{}", gradient.dtype(), sizes, changed.dtype(),
           changed.sizes());
    }
    return changed ? gradient_of_source(edge, changed) : gradient;
  });
  return make_ref<HookHandle>(point.observers, observers.hooks.size() - 1);
}

void retain_grad(const AnyTensor& x) {
  check_requires_grad(x, "retain_grad");
  if (x.impl()->is_from_host) {
    HostAutograd::current().ask_autograd("retain_grad", x, {});
  } else if (!x.impl()->requires_grad) {
    Recorder::current().before_effect();
    observers_of(make_point(x)).retains_grad = true;
  }
}

const PythonOperators operators{
    {"method::register_hook(Tensor self, Any hook) -> Any", register_hook, kImpure | OnComplex::AsItIs},
    {"prim::remove_hook(Any handle) -> NoneType", remove_hook, kImpure},
    {"retain_grad(Tensor self) -> NoneType", retain_grad, kImpure | OnComplex::AsItIs},
    {"attribute::retains_grad(Tensor self) -> bool",
     +[](const AnyTensor& x) { return retaining(edge_of(x)) != nullptr; }, kImpure | OnComplex::AsItIs},
};

}  // namespace
}  // namespace rl
