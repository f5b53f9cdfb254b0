// backward(), autograd.grad and .grad. The leaves that came from the host keep their gradients there.
#include <algorithm>

#include "autograd/backward.h"
#include "autograd/derivatives.h"
#include "autograd/weights.h"
#include "graph/recorder.h"
#include "graph/views.h"
#include "ops/complex/complex.h"
#include "ops/python/python.h"
#include "runtime/host_autograd.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

// As a tuple, or None.
Value listed(const Value& value) {
  if (value.is_none()) return {};
  return Value::tuple(value.is_tensor() || is_foreign_tensor(value) ? std::vector{value} : collect(value));
}

[[noreturn]] void refuse_untracked_weights() {
  fail_as(kUnsupported,
          "the weights of a loaded module have taken no gradient, since the call that read them did not seem to need "
          "one; run the forward pass and call backward() from one method of the module");
}

std::vector<Seed> seeds_of(const Value& outputs, const Value& gradients) {
  const std::vector<Value> tensors = collect(outputs);
  const std::vector<Value> given = gradients.is_none() ? std::vector<Value>(tensors.size()) : gradients.items();
  if (given.size() != tensors.size()) fail("got {} tensors and {} gradients", tensors.size(), given.size());
  // The pass uses up the history, which a handler may still need.
  Recorder::current().before_local_effect();
  HostAutograd::current().before_backward();
  std::vector<Seed> seeds;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor output = tensors[i].as_any_tensor();
    if (given[i].is_none() && output.numel() != 1) {
      fail("a gradient can be left out only for a real output with one element");
    }
    seeds.push_back({edge_of(output), given[i].is_none() ? full(output.sizes(), 1, output.dtype())
                                                         : pairs_of(given[i].as_any_tensor(), domain_of(output))});
    if (!seeds.back().edge && WeightScope::current().has_skipped) refuse_untracked_weights();
    if (!seeds.back().edge) fail("element {} of tensors does not require grad and does not have a grad_fn", i);
    if (seeds.back().gradient.sizes() != output.sizes()) {
      fail("a gradient of shape {} does not fit an output of shape {}", seeds.back().gradient.sizes(), output.sizes());
    }
  }
  return seeds;
}

std::vector<Edge> edges_of(const std::vector<Value>& inputs) {
  std::vector<Edge> edges;
  for (const Value& input : inputs) {
    if (!edges.emplace_back(edge_of(input.as_any_tensor()))) {
      if (input.as_any_tensor().requires_grad()) refuse_untracked_weights();
      fail("one of the differentiated tensors does not require grad");
    }
  }
  return edges;
}

bool is_weight(const Edge& edge) { return edge.source->is_weight; }

bool lacks_weights(std::span<const Seed> seeds) {
  return std::ranges::any_of(seeds, [](const Seed& seed) { return seed.edge.source->lacks_weights; });
}

// For a leaf that keeps its gradient and its hooks itself. A record cannot guard those, unless the call has made it.
AutogradNode& watched(AutogradNode& leaf) {
  if (Watcher* watcher = Watcher::current()) watcher->on_leaf(leaf);
  return leaf;
}

Value grad_of(const AnyTensor& x) {
  if (std::optional<Value> stored = HostAutograd::current().stored_gradient(x)) return std::move(*stored);
  AutogradNode* leaf = own_leaf(x);
  return from_pairs(leaf ? watched(*leaf).grad : retained_gradient(edge_of(x)), domain_of(x));
}

// The gradient is stored as x is: for a complex tensor, it is the gradient of its pairs.
void set_grad(const Tensor& x, const Tensor& gradient) {
  if (gradient && (gradient.sizes() != x.sizes() || gradient.dtype() != x.dtype())) {
    fail("a gradient must have its tensor's shape {} and dtype {}", x.sizes(), x.dtype());
  }
  Recorder::current().before_effect();
  if (HostAutograd::current().store_gradient(x, from_pairs(gradient, domain_of(x)))) return;
  if (AutogradNode* leaf = own_leaf(x)) {
    watched(*leaf).grad = gradient;
  } else if (AutogradNode* point = retaining(edge_of(x))) {
    point->grad =
        gradient ? gradient_of_source({Ref<AutogradNode>(point), x.sizes(), x.impl()->map}, gradient) : gradient;
  } else if (gradient) {
    fail_as(kUnsupported, "only a leaf that requires grad, or a tensor that retains it, can be given a gradient");
  }
}

// As in PyTorch, a gradient has its own memory, is laid out as its tensor is, and is added to in place.
Tensor accumulated(const AutogradNode& leaf, const Tensor& old, const Tensor& gradient) {
  if (!old) return copy_in_order(gradient, axes_by_stride(leaf.sizes, leaf.map.strides));
  if (grad_enabled()) return old + gradient;
  assign(old, old + gradient);
  return old;
}

// The host has the whole gradient of a tensor only if it was given a point of just that shape and dtype.
void check_host_can_follow(const Value& inputs) {
  for (const Value& input : inputs.items()) {
    const Tensor x = input.as_any_tensor();
    const Edge edge = edge_of(x);
    const bool is_plain = edge.view ? x.numel() == 0 || !overlapping_axis(edge.sizes, edge.map.strides)
                                    : edge.sizes == edge.source->sizes && edge.map == edge.source->map;
    if (own_leaf(x) || (is_plain && !is_complex(x))) continue;
    fail_as(
        kUnsupported,
        "the gradient of an intermediate tensor that is complex, expanded or partly overwritten cannot pass through "
        "what PyTorch has computed");
  }
}

void backward(const Value& given_outputs, const Value& given_gradients, std::optional<bool> retain_graph,
              bool create_graph, const Value& given_inputs) {
  HostAutograd& host = HostAutograd::current();
  const Value outputs = listed(given_outputs);
  const Value gradients = listed(given_gradients);
  const Value inputs = listed(given_inputs);
  const bool retains = retain_graph.value_or(create_graph);
  const std::vector<Value> request{outputs, gradients, retains, create_graph, inputs};
  if (const std::string reason = why_host_records(request); !reason.empty()) {
    host.hand_over("backward", request, reason);
    return;
  }
  std::vector<Seed> seeds = seeds_of(outputs, gradients);
  BackwardOptions options{.keeps_history = retains, .accumulates = inputs.is_none()};
  if (inputs.is_none() && lacks_weights(seeds)) refuse_untracked_weights();
  if (!inputs.is_none()) {
    const std::vector<Value>& tensors = inputs.items();
    const std::vector<Edge> edges = edges_of(tensors);
    if (lacks_weights(seeds) && std::ranges::any_of(edges, is_weight)) refuse_untracked_weights();
    for (const Value& input : tensors) {
      AutogradNode& point = *options.targets.emplace_back(&make_point(input.as_any_tensor()));
      if (!point.is_leaf) observers_of(point).retains_grad = true;
    }
  }
  const auto leads_on = [&](const Ref<AutogradNode>& leaf) { return host.find_leaf(*leaf).leads_on; };
  // Where the pass would go to the host and come back, the host leads all of it, so that each hook runs once.
  if (host.has_history() || (!inputs.is_none() && std::ranges::any_of(leaves_behind(seeds), leads_on))) {
    if (!inputs.is_none()) check_host_can_follow(inputs);
    host.hand_over("backward", request, "");
    return;
  }
  std::optional<GradModeScope> mode(create_graph);
  std::vector<Value> handed[2];
  std::vector<std::pair<Tensor, Tensor>> stores;
  std::vector<std::pair<Ref<AutogradNode>, Tensor>> own_stores;
  for (const auto& [leaf, gradient] : run_backward(std::move(seeds), options)) {
    if (!leaf->is_leaf) continue;
    const HostAutograd::Leaf found = host.find_leaf(*leaf);
    if (found.leads_on) {
      handed[0].emplace_back(found.tensor);
      handed[1].emplace_back(from_pairs(gradient, domain_of(found.tensor)));
    } else if (found.tensor) {
      const Tensor old = pairs_of(unbox(grad_of(found.tensor), As<AnyTensor>()), domain_of(found.tensor));
      stores.emplace_back(found.tensor, accumulated(*leaf, old, gradient));
    } else {
      own_stores.emplace_back(leaf, accumulated(*leaf, watched(*leaf).grad, gradient));
    }
  }
  mode.reset();
  // A store may flush, and by now nothing else holds the gradients that were copied.
  for (const auto& [tensor, gradient] : stores) set_grad(tensor, gradient);
  if (!own_stores.empty()) Recorder::current().before_effect();
  for (const auto& [leaf, gradient] : own_stores) leaf->grad = gradient;
  if (!handed[0].empty()) {
    host.hand_over("backward", {Value::tuple(handed[0]), Value::tuple(handed[1]), retains, create_graph, {}}, "");
  }
}

Value gradients(const Value& given_outputs, const Value& given_inputs, const Value& given_gradients,
                std::optional<bool> retain_graph, bool create_graph, bool /*only_inputs*/,
                std::optional<bool> allow_unused, bool is_batched, bool materialize) {
  HostAutograd& host = HostAutograd::current();
  const Value outputs = listed(given_outputs);
  const Value inputs = listed(given_inputs);
  const Value given = listed(given_gradients);
  const bool retains = retain_graph.value_or(create_graph);
  const bool allows_unused = allow_unused.value_or(materialize);
  const std::vector<Value> request{outputs,      inputs,        given,      retains,
                                   create_graph, allows_unused, is_batched, materialize};
  if (const std::string reason = why_host_records(request); !reason.empty()) {
    return host.hand_over("grad", request, reason);
  }
  if (is_batched) fail_as(kUnsupported, "is_grads_batched is not supported");
  std::vector<Seed> seeds = seeds_of(outputs, given);
  const std::vector<Value> tensors = collect(inputs);
  const std::vector<Edge> edges = edges_of(tensors);
  BackwardOptions options{.keeps_history = retains};
  if (lacks_weights(seeds) && std::ranges::any_of(edges, is_weight)) refuse_untracked_weights();
  for (const Value& input : tensors) options.targets.emplace_back(&make_point(input.as_any_tensor()));
  const auto may_lead_to_input = [&](const Ref<AutogradNode>& leaf) {
    const auto is_earlier = [&](const Edge& edge) {
      return edge.source.get() != leaf.get() && (edge.source->is_leaf || edge.source->order < leaf->order);
    };
    return leaf->is_computed && leaf->is_from_host && std::ranges::any_of(edges, is_earlier);
  };
  if (host.has_history() || std::ranges::any_of(leaves_behind(seeds), may_lead_to_input)) {
    check_host_can_follow(inputs);
    return host.hand_over("grad", request, "");
  }
  const GradModeScope mode(create_graph);
  const auto found = run_backward(std::move(seeds), options);
  std::vector<Value> results;
  for (size_t i = 0; i < edges.size(); ++i) {
    if (!options.targets[i]->is_from_host) watched(*options.targets[i]);
    const Edge edge{options.targets[i], edges[i].sizes, edges[i].map};
    const auto entry = std::ranges::find(found, edge.source.get(), [](const auto& pair) { return pair.first.get(); });
    if (entry == found.end() && !allows_unused) {
      fail("the differentiated tensor at index {} was not used; pass allow_unused=True if that is meant", i);
    }
    const Tensor gradient = entry != found.end() ? clone(gradient_of_view(edge, entry->second))
                            : materialize        ? full(edge.sizes, 0, edge.source->dtype)
                                                 : Tensor();
    results.emplace_back(from_pairs(gradient, domain_of(tensors[i].as_any_tensor())));
    if (entry != found.end() && (edge.source->is_from_host || edge.source->host_leaf)) {
      results[i] = host.ask_autograd("run_hooks", tensors[i].as_any_tensor(), results[i]);
    }
  }
  return Value::tuple(std::move(results));
}

Value is_leaf(const AnyTensor& x) {
  const Edge edge = edge_of(x);
  return !edge || (own_leaf(x) && !edge.source->is_computed);
}

// All that a program can learn from it is that it is there.
struct GradientFunction final : Object {
  std::string type_name() const override { return "CompiledBackward"; }
};

Value gradient_function(const AnyTensor& x) {
  // Whoever has set the mode may hook the host's own nodes, as a profiler does.
  if (const char* mode = Context::current().host_mode) fail_as(kUnsupported, "{} is not supported", mode);
  return is_leaf(x).as_bool() ? Value() : Value(make_ref<GradientFunction>());
}

// The tensor moves to other memory and keeps its place in the history. Its views stay behind.
void set_data(const AnyTensor& x, const AnyTensor& data) {
  TensorImpl& impl = *x.impl();
  const Tensor plain = from_pairs(detached(data), domain_of(data));
  if (!impl.is_from_host && x.requires_grad() &&
      (x.sizes() != data.sizes() || impl.map != data.impl()->map || x.dtype() != data.dtype() || impl.view_mark ||
       domain_of(x) != domain_of(data) || x.storage().count != data.storage().count)) {
    fail_as(kUnsupported, "a tensor that requires grad can only be given data of its own shape, strides and dtype");
  }
  Recorder::current().before_effect();
  HostAutograd::current().ask_autograd("set_data", x, plain);
  if (impl.is_from_host) return;
  if (impl.storage->is_weight) data.storage().is_weight = true;
  if (!x.requires_grad()) forget_history(x);
  impl.storage = data.impl()->storage;
  impl.sizes = data.sizes();
  impl.map = data.impl()->map;
  impl.domain = domain_of(data);
}

const PythonOperators operators{
    {"backward(Any tensors, Any grad_tensors=None, bool? retain_graph=None, bool create_graph=False, *, Any "
     "inputs=None) -> NoneType",
     backward, kImpure | kRepeatable | kNoFallback},
    {"method::backward(Tensor self, Tensor? gradient=None, bool? retain_graph=None, bool create_graph=False, Any "
     "inputs=None) -> NoneType",
     backward, kImpure | kRepeatable | kNoFallback | OnComplex::AsItIs | kAnyDevices},
    {"grad(Any outputs, Any inputs, Any grad_outputs=None, bool? retain_graph=None, bool create_graph=False, "
     "bool only_inputs=True, bool? allow_unused=None, bool is_grads_batched=False, "
     "bool materialize_grads=False) -> (Tensor?...)",
     gradients, kImpure | kRepeatable | kNoFallback | OnComplex::AsItIs | kAnyDevices},
    {"script::grad(Any outputs, Any inputs, Any grad_outputs=None, bool? retain_graph=None, bool create_graph=False, "
     "bool allow_unused=False) -> Tensor?[]",
     +[](const Value& outputs, const Value& inputs, const Value& given, std::optional<bool> retain, bool create,
         bool allow) { return gradients(outputs, inputs, given, retain, create, true, allow, false, false); },
     kImpure | kRepeatable | kNoFallback | OnComplex::AsItIs | kAnyDevices},
    {"attribute::grad(Tensor self) -> Tensor?", grad_of, kImpure | kRepeatable | OnComplex::AsItIs},
    {"prim::grad(Tensor a) -> Tensor?", grad_of, kImpure | kRepeatable | OnComplex::AsItIs},
    {"assign::grad(Tensor self, Tensor? value) -> NoneType",
     +[](const AnyTensor& x, const AnyTensor& gradient) { set_grad(x, pairs_of(gradient, domain_of(x))); },
     kImpure | kRepeatable | OnComplex::AsItIs},
    {"assign::data(Tensor self, Tensor value) -> NoneType", set_data, kImpure | OnComplex::AsItIs | kAnyDevices},
    {"attribute::grad_fn(Tensor self) -> Any", gradient_function, kImpure | OnComplex::AsItIs},
    {"attribute::is_leaf(Tensor self) -> bool", is_leaf, kImpure | kRepeatable | OnComplex::AsItIs},
};

}  // namespace
}  // namespace rl
