#include "shared_weights.h"

#include "autograd/weights.h"
#include "border.h"
#include "foreign.h"
#include "runtime/complex.h"
#include "runtime/protocol.h"
#include "vm/instance.h"

namespace rl {
namespace {

struct TorchWeight final : SharedWeight {
  explicit TorchWeight(nb::handle tensor) : tensor(nb::borrow(tensor)) {}

  Tensor current() const override {
    Tensor now = in_python([&] { return Border::current().tensors().bring_in(tensor); });
    if (!now) fail_as(kUnsupported, "a weight has been given data that Rushlight cannot read");
    return now;
  }

  nb::object tensor;
};

struct HostLeaf final : RefCounted {
  HostLeaf(nb::object tensor, Domain domain) : tensor(std::move(tensor)), domain(domain) {}

  nb::object tensor;
  Domain domain;
};

// The TensorImpl in the Value itself. Value::as_tensor would redirect a shared weight to the host's current tensor.
TensorImpl& impl_of(const Value& tensor) {
  return *const_cast<TensorImpl*>(static_cast<const TensorImpl*>(tensor.identity()));
}

Value member_of(const Handle& module, const nb::str& name) {
  return get_attribute(module.value, Symbol(python_text(name)));
}

nb::tuple peek(const Handle& module, const nb::str& name) {
  const Value weight = member_of(module, name);
  if (const nb::handle tensor = tensor_behind(weight)) return nb::make_tuple(tensor, true, false);
  if (!weight.is_tensor()) return nb::make_tuple(nb::none(), true, false);
  return nb::make_tuple(torch_view(weight.as_stored_tensor()), false, impl_of(weight).requires_grad);
}

nb::object host_leaf(const Handle& module, const nb::str& name) {
  return nb::borrow(make_host_leaf(member_of(module, name).as_any_tensor()));
}

void lend(const Handle& module, const nb::str& name, nb::handle tensor) {
  const Value weight = member_of(module, name);
  weight.as_stored_tensor().storage().unmark_constant();
  impl_of(weight).shared_weight = make_ref<TorchWeight>(tensor);
}

void hold(const Handle& module, const nb::str& name, nb::handle object) {
  Border::call(module.optimize, [&](Border& border) {
    Value member = border.to_argument(object);
    if (member.is_tensor()) {
      const Value given = std::exchange(member, Tensor::allocate(DType::UInt8, {0}));
      impl_of(member).domain = impl_of(given).domain;
      impl_of(member).quantizer = impl_of(given).quantizer;
      impl_of(member).shared_weight = make_ref<TorchWeight>(object);
    }
    const Symbol key(python_text(name));
    const Value old = attribute_or_none(module.value.as_object(), key);
    // Replace the other references to the old value too: a frozen module has one in nn.Module's tables, and a recurrent
    // layer in its list of weights.
    for (const auto& [other, holder] : module.value.object_as<Instance>()->attributes()) {
      if (holder.is_list() && old.identity()) {
        for (size_t i = 0; i < holder.as_list().size(); ++i) {
          if (holder.as_list().at(i).is(old)) holder.as_list().splice(i, 1, {&member, 1});
        }
      } else if ((other == "_parameters" || other == "_buffers" || other == "_modules") && holder.is_dict() &&
                 holder.as_dict().find(key.text())) {
        holder.as_dict().set(key.text(), member);
      }
    }
    set_attribute(module.value, key, member);
    return Value();
  });
}

}  // namespace

nb::handle tensor_behind(const Value& value) {
  if (!value.is_tensor()) return origin_of_foreign(value);
  const auto* shared_weight = static_cast<const TorchWeight*>(impl_of(value).shared_weight.get());
  return shared_weight ? nb::handle(shared_weight->tensor) : nb::handle();
}

nb::handle make_host_leaf(const Tensor& tensor, nb::handle data) {
  const GradModeScope untracked(false);
  AutogradNode& leaf = *own_leaf(tensor);
  if (!leaf.host_leaf) {
    const TorchGradScope ordinary({});
    tensor.data();
    if (leaf.grad) leaf.grad.data();
    const nb::object gradient = leaf.grad ? torch_view(from_pairs(leaf.grad, domain_of(tensor))) : nb::none();
    set_host_leaf(leaf,
                  autograd_function("make_host_leaf")(data ? nb::borrow(data) : torch_view(tensor), gradient, !data),
                  domain_of(tensor));
    leaf.grad = {};
  }
  return host_leaf_of(leaf);
}

void set_host_leaf(AutogradNode& leaf, nb::object tensor, Domain domain) {
  leaf.host_leaf = make_ref<HostLeaf>(std::move(tensor), domain);
}

Domain domain_of_host_leaf(const AutogradNode& leaf) { return static_cast<const HostLeaf&>(*leaf.host_leaf).domain; }

nb::handle host_leaf_of(const AutogradNode& leaf) {
  return leaf.host_leaf ? nb::handle(static_cast<const HostLeaf&>(*leaf.host_leaf).tensor) : nb::handle();
}

void bind_shared_weights(nb::module_& module) {
  module.def("host_leaf", host_leaf);
  module.def("peek", peek);
  module.def("lend", lend);
  module.def("hold", hold, nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace rl
