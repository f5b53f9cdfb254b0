#include "loans.h"

#include "border.h"
#include "foreign.h"
#include "graph/weights.h"
#include "ir/complex.h"
#include "ir/protocol.h"
#include "vm/instance.h"

namespace rl {
namespace {

struct TorchLoan final : Loan {
  explicit TorchLoan(nb::handle tensor) : tensor(nb::borrow(tensor)) {}

  Tensor current() const override {
    Tensor now = in_python([&] { return Border::current().tensors().bring_in(tensor); });
    if (!now) fail_as(kUnsupported, "a weight has been given data that Rushlight cannot read");
    return now;
  }

  nb::object tensor;
};

struct Twin final : RefCounted {
  Twin(nb::object tensor, Domain domain) : tensor(std::move(tensor)), domain(domain) {}

  nb::object tensor;
  Domain domain;
};

// As it is, and not as its loan has it.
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
  return nb::make_tuple(torch_view(weight.as_any_tensor()), false, impl_of(weight).requires_grad);
}

nb::object twin(const Handle& module, const nb::str& name) {
  return nb::borrow(make_twin(member_of(module, name).as_any_tensor()));
}

void lend(const Handle& module, const nb::str& name, nb::handle tensor) {
  const Value weight = member_of(module, name);
  weight.as_any_tensor().storage().unmark_constant();
  impl_of(weight).loan = make_ref<TorchLoan>(tensor);
}

void hold(const Handle& module, const nb::str& name, nb::handle object) {
  Border::call(module.optimize, [&](Border& border) {
    Value member = border.to_argument(object);
    if (member.is_tensor()) {
      const Domain domain = impl_of(member).domain;
      member = Tensor::allocate(DType::UInt8, {0});
      impl_of(member).domain = domain;
      impl_of(member).loan = make_ref<TorchLoan>(object);
    }
    const Symbol key(python_text(name));
    const Value old = attribute_or_none(module.value.as_object(), key);
    // A frozen module has it in one of nn.Module's tables as well, and a recurrent layer in a list.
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
  const auto* loan = static_cast<const TorchLoan*>(impl_of(value).loan.get());
  return loan ? nb::handle(loan->tensor) : nb::handle();
}

nb::handle make_twin(const Tensor& tensor, nb::handle data) {
  const GradModeScope untracked(false);
  Derivation& leaf = *own_leaf(tensor);
  if (!leaf.twin) {
    const TorchGradScope ordinary({});
    tensor.data();
    if (leaf.grad) leaf.grad.data();
    const nb::object gradient = leaf.grad ? torch_view(from_pairs(leaf.grad, domain_of(tensor))) : nb::none();
    set_twin(leaf, autograd_function("make_twin")(data ? nb::borrow(data) : torch_view(tensor), gradient, !data),
             domain_of(tensor));
    leaf.grad = {};
  }
  return twin_of(leaf);
}

void set_twin(Derivation& leaf, nb::object tensor, Domain domain) {
  leaf.twin = make_ref<Twin>(std::move(tensor), domain);
}

Domain domain_of_twin(const Derivation& leaf) { return static_cast<const Twin&>(*leaf.twin).domain; }

nb::handle twin_of(const Derivation& leaf) {
  return leaf.twin ? nb::handle(static_cast<const Twin&>(*leaf.twin).tensor) : nb::handle();
}

void bind_loans(nb::module_& module) {
  module.def("twin", twin);
  module.def("peek", peek);
  module.def("lend", lend);
  module.def("hold", hold, nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace rl
