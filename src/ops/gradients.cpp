// backward(), autograd.grad and .grad. The leaves that came from the host keep their gradients there.
#include <algorithm>

#include "graph/backward.h"
#include "graph/recorder.h"
#include "graph/views.h"
#include "ir/host.h"
#include "ops/python.h"

namespace rl {
namespace {

std::vector<Value> listed(const Value& value) { return value.is_sequence() ? value.items() : std::vector{value}; }

std::vector<Seed> seeds_of(const Value& outputs, const Value& gradients) {
  const std::vector<Value> tensors = listed(outputs);
  const std::vector<Value> given = gradients.is_none() ? std::vector<Value>(tensors.size()) : listed(gradients);
  if (given.size() != tensors.size()) fail("got {} tensors and {} gradients", tensors.size(), given.size());
  std::vector<Seed> seeds;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor output = tensors[i].as_tensor();
    if (given[i].is_none() && output.numel() != 1) {
      fail("a gradient can be left out only for an output with one element");
    }
    seeds.push_back(
        {edge_of(output), given[i].is_none() ? full(output.sizes(), 1, output.dtype()) : given[i].as_tensor()});
    if (!seeds.back().edge) fail("element {} of tensors does not require grad and does not have a grad_fn", i);
    if (seeds.back().gradient.sizes() != output.sizes()) {
      fail("a gradient of shape {} does not fit an output of shape {}", seeds.back().gradient.sizes(), output.sizes());
    }
  }
  return seeds;
}

std::vector<Edge> edges_of(const Value& inputs) {
  std::vector<Edge> edges;
  for (const Value& input : listed(inputs)) {
    if (!edges.emplace_back(edge_of(input.as_tensor()))) {
      fail("one of the differentiated tensors does not require grad");
    }
  }
  return edges;
}

Derivation* own_leaf(const Tensor& x) {
  const Edge edge = x.impl()->requires_grad ? edge_of(x) : Edge();
  return edge && edge.source->is_leaf ? edge.source.get() : nullptr;
}

Value grad_of(const Tensor& x) {
  if (std::optional<Value> stored = Context::current().host->stored_gradient(x)) return std::move(*stored);
  const Derivation* leaf = own_leaf(x);
  return leaf ? Value(leaf->grad) : Value();
}

void set_grad(const Tensor& x, const Tensor& gradient) {
  if (gradient && (gradient.sizes() != x.sizes() || gradient.dtype() != x.dtype())) {
    fail("a gradient must have its tensor's shape {} and dtype {}", x.sizes(), x.dtype());
  }
  Recorder::current().before_effect();
  if (Context::current().host->store_gradient(x, gradient)) return;
  if (Derivation* leaf = own_leaf(x)) {
    leaf->grad = gradient;
  } else if (gradient) {
    fail_as(kUnsupported, "only a leaf that requires grad can be given a gradient");
  }
}

// As in PyTorch, a gradient has its own memory, is laid out as its tensor is, and is added to in place.
Tensor accumulated(const Derivation& leaf, const Tensor& old, const Tensor& gradient) {
  if (!old) return copy_in_order(gradient, axes_by_stride(leaf.sizes, leaf.map.strides));
  if (grad_enabled()) return old + gradient;
  assign(old, old + gradient);
  return old;
}

void backward(const Value& outputs, const Value& gradients, std::optional<bool> retain_graph, bool create_graph,
              const Value& inputs) {
  Host& host = *Context::current().host;
  std::vector<Seed> seeds = seeds_of(outputs, gradients);
  BackwardOptions options{retain_graph.value_or(create_graph)};
  for (const Edge& input : inputs.is_none() ? std::vector<Edge>() : edges_of(inputs)) {
    if (!input.source->is_leaf) fail_as(kUnsupported, "backward takes only leaves as its inputs");
    options.targets.push_back(input.source);
  }
  // The host may come back through tensors that it got from this call.
  const auto leads_on = [&](const Ref<Derivation>& leaf) { return host.find_leaf(*leaf).leads_on; };
  const bool involves_host = std::ranges::any_of(leaves_behind(seeds), leads_on);
  if (involves_host && !inputs.is_none()) {
    fail_as(kUnsupported, "backward cannot take inputs where PyTorch computed a part");
  }
  options.keeps_history |= involves_host;
  const GradModeScope mode(create_graph);
  std::vector<Value> handed[2];
  std::vector<std::pair<Tensor, Tensor>> stores;
  for (const auto& [leaf, gradient] : run_backward(std::move(seeds), options)) {
    const Host::Leaf found = host.find_leaf(*leaf);
    if (found.leads_on) {
      handed[0].emplace_back(found.tensor);
      handed[1].emplace_back(gradient);
    } else if (found.tensor) {
      stores.emplace_back(found.tensor, accumulated(*leaf, unbox(grad_of(found.tensor), As<Tensor>()), gradient));
    } else {
      leaf->grad = accumulated(*leaf, leaf->grad, gradient);
    }
  }
  // A store may flush, and by now nothing else holds the gradients that were copied.
  for (const auto& [tensor, gradient] : stores) set_grad(tensor, gradient);
  if (!handed[0].empty()) {
    host.continue_backward(Value::tuple(handed[0]), Value::tuple(handed[1]), retain_graph.value_or(create_graph));
  }
}

Value gradients(const Value& outputs, const Value& inputs, const Value& given, std::optional<bool> retain_graph,
                bool create_graph, std::optional<bool> allow_unused, bool materialize) {
  std::vector<Seed> seeds = seeds_of(outputs, given);
  const std::vector<Edge> edges = edges_of(inputs);
  BackwardOptions options{retain_graph.value_or(create_graph)};
  for (const Edge& edge : edges) options.targets.push_back(edge.source);
  for (const Ref<Derivation>& leaf : leaves_behind(seeds)) {
    // The host may have computed it from one of the inputs.
    const auto is_earlier = [&](const Edge& edge) {
      return edge.source.get() != leaf.get() && (edge.source->is_leaf || edge.source->order < leaf->order);
    };
    if (leaf->is_computed && std::ranges::any_of(edges, is_earlier)) {
      fail_as(kUnsupported,
              "autograd.grad cannot follow a tensor that PyTorch computed; detach it, or compute it here");
    }
  }
  const GradModeScope mode(create_graph);
  const auto found = run_backward(std::move(seeds), options);
  std::vector<Value> results;
  for (const Edge& edge : edges) {
    const auto entry = std::ranges::find(found, edge.source.get(), [](const auto& pair) { return pair.first.get(); });
    if (entry == found.end() && !allow_unused.value_or(materialize)) {
      fail("the differentiated tensor at index {} was not used; pass allow_unused=True if that is meant",
           results.size());
    }
    results.emplace_back(entry != found.end() ? clone(gradient_of_view(edge, entry->second))
                         : materialize        ? full(edge.sizes, 0, edge.source->dtype)
                                              : Tensor());
  }
  return Value::tuple(std::move(results));
}

Value is_leaf(const Tensor& x) {
  const Edge edge = edge_of(x);
  return !edge || (own_leaf(x) && !edge.source->is_computed);
}

const PythonOperators operators{
    {"backward(Any tensors, Any grad_tensors=None, bool? retain_graph=None, bool create_graph=False, *, Any "
     "inputs=None) -> NoneType",
     backward, kImpure},
    {"method::backward(Tensor self, Tensor? gradient=None, bool? retain_graph=None, bool create_graph=False, Any "
     "inputs=None) -> NoneType",
     backward, kImpure},
    {"grad(Any outputs, Any inputs, Any grad_outputs=None, bool? retain_graph=None, bool create_graph=False, *, bool? "
     "allow_unused=None, "
     "bool materialize_grads=False) -> (Tensor?...)",
     gradients, kImpure},
    {"script::grad(Any outputs, Any inputs, Any grad_outputs=None, bool? retain_graph=None, bool create_graph=False, "
     "bool allow_unused=False) -> Tensor?[]",
     +[](const Value& outputs, const Value& inputs, const Value& given, std::optional<bool> retain, bool create,
         bool allow) { return gradients(outputs, inputs, given, retain, create, allow, false); },
     kImpure},
    {"attribute::grad(Tensor self) -> Tensor?", grad_of, kImpure},
    {"prim::grad(Tensor a) -> Tensor?", grad_of, kImpure},
    {"assign::grad(Tensor self, Tensor? value) -> NoneType", set_grad, kImpure},
    {"attribute::is_leaf(Tensor self) -> bool", is_leaf, kImpure},
};

}  // namespace
}  // namespace rl
