#include "gradient_border.h"

#include <algorithm>

#include "border.h"
#include "graph/primitives.h"
#include "graph/weights.h"
#include "ir/complex.h"
#include "loans.h"

namespace rl {
namespace {

// The torch tensor that keeps the tensor's gradient, if one does.
nb::handle keeper_of(const TensorBorder& tensors, const Tensor& tensor) {
  if (const nb::handle object = tensors.origin_of(tensor)) return is_torch_tensor(object) ? object : nb::handle();
  const Derivation* leaf = own_leaf(tensor);
  return leaf ? twin_of(*leaf) : nb::handle();
}

// The gradients of the sources that are `needed`, from those of some results.
nb::object backward(Joint& joint, const nb::dict& gradients, const nb::tuple& needed, const nb::tuple& saved,
                    bool keeps_history) {
  return Border::call(true, [&](Border& border) {
    border.tensors().inherit(joint.sources, saved);
    std::vector<Seed> seeds;
    for (const auto [index, gradient] : gradients) {
      const auto& [result, domain] = joint.results.at(nb::cast<size_t>(index));
      if (!result) fail("trying to go backward through the graph a second time; pass retain_graph=True the first time");
      seeds.push_back({result, pairs_of(border.to_value(gradient).as_any_tensor(), domain)});
    }
    for (const Ref<Derivation>& leaf : leaves_behind(seeds)) {
      const auto is_it = [&](const GradientSource& source) { return source.leaf.get() == leaf.get(); };
      if ((leaf->is_hosts || leaf->is_weight) && std::ranges::none_of(joint.sources, is_it)) {
        fail_as(kUnsupported,
                "a gradient cannot pass through state that an earlier call left in a loaded or frozen module, "
                "or through an argument that was changed in place before Python ran; detach it");
      }
    }
    // Other joints may share the history, so it ends with its last reader instead.
    BackwardOptions options{.keeps_history = true};
    for (size_t i = 0; i < joint.sources.size(); ++i) {
      if (nb::cast<bool>(needed[i])) options.targets.push_back(joint.sources[i].leaf);
    }
    if (!keeps_history) {
      for (const auto [index, gradient] : gradients) joint.results[nb::cast<size_t>(index)] = {};
    }
    std::unordered_map<const Derivation*, Tensor> found;
    for (const auto& [leaf, gradient] : run_backward(std::move(seeds), options)) {
      found[leaf.get()] = copy_in_order(gradient, axes_by_stride(leaf->sizes, leaf->map.strides));
    }
    std::vector<Value> results;
    for (const GradientSource& source : joint.sources) {
      results.emplace_back(from_pairs(found[source.leaf.get()], source.domain));
    }
    return Value::tuple(std::move(results));
  });
}

}  // namespace

void TorchAutograd::finish() { WeightScope::current().leaves.clear(); }

HostAutograd::Leaf TorchAutograd::find_leaf(const Derivation& leaf) {
  const nb::handle twin = twin_of(leaf);
  if (!leaf.is_hosts && !twin) return {};
  const Tensor tensor =
      twin ? in_python([&] { return border_.tensors().bring_in(twin); }) : border_.tensors().tensor_of(leaf);
  if (!tensor) fail_as(kUnsupported, "a gradient cannot pass through state that an earlier call has left; detach it");
  const auto has_hooks = [&] {
    return autograd_function("has_hooks")(border_.tensors().origin_of(tensor)).is(Py_True);
  };
  return {tensor, leaf.is_computed || in_python(has_hooks)};
}

std::optional<Value> TorchAutograd::stored_gradient(const Tensor& tensor) {
  static const Symbol name("grad");
  const nb::handle object = keeper_of(border_.tensors(), tensor);
  if (!object) return std::nullopt;
  if (const Value* stored = border_.stored_attribute(object, name)) return *stored;
  return in_python([&] { return border_.to_value(nb::getattr(object, python_name(name))); });
}

bool TorchAutograd::store_gradient(const Tensor& tensor, const Tensor& gradient) {
  const nb::handle object = keeper_of(border_.tensors(), tensor);
  if (!object) return false;
  border_.store_attribute(object, Symbol("grad"), gradient);
  return true;
}

void TorchAutograd::continue_backward(const Value& tensors, const Value& gradients, bool retain_graph) {
  std::vector<Value> arguments{tensors, gradients, retain_graph};
  border_.call_host(in_python([] { return autograd_function("continue_backward"); }), {arguments},
                    "the backward pass goes on through PyTorch's own graph or hooks", /*asked=*/true);
}

Value TorchAutograd::ask_autograd(const char* action, const Tensor& tensor, const Value& argument) {
  const nb::handle object = keeper_of(border_.tensors(), tensor);
  if (!object && tensor.impl()->is_hosts) {
    fail_as(kUnsupported, "this tensor is state that an earlier call has left; detach it");
  }
  const auto has_no_hooks = [&] { return object.attr("_backward_hooks").is_none(); };
  if (!object || (std::string_view(action) == "run_hooks" && in_python(has_no_hooks))) return argument;
  std::vector<Value> arguments{in_python([&] { return border_.to_value(object); }), argument};
  return border_.call_host(in_python([&] { return autograd_function(action); }), {arguments},
                           "only PyTorch can do this to a tensor of its own", /*asked=*/true);
}

nb::object autograd_function(const char* name) { return nb::module_::import_("rushlight._autograd").attr(name); }

void bind_gradients(nb::module_& module) { nb::class_<Joint>(module, "Joint").def("backward", backward); }

}  // namespace rl
