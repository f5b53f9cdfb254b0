#include "gradient_border.h"

#include <algorithm>

#include "autograd/backward.h"
#include "autograd/weights.h"
#include "base/options.h"
#include "border.h"
#include "gpu_host.h"
#include "graph/primitives.h"
#include "runtime/complex.h"
#include "shared_weights.h"

namespace rl {
namespace {

struct RandomState final : RefCounted {
  explicit RandomState(nb::object states) : states(std::move(states)) {}

  nb::object states;
};

// The torch tensor that keeps the tensor's gradient, if one does.
nb::handle keeper_of(const TensorBorder& tensors, const Tensor& tensor) {
  if (const nb::handle object = tensors.origin_of(tensor)) return is_torch_tensor(object) ? object : nb::handle();
  const AutogradNode* leaf = own_leaf(tensor);
  return leaf && !leaf->is_computed ? host_leaf_of(*leaf) : nb::handle();
}

Symbol grad_name() {
  static const Symbol name("grad");
  return name;
}

// These are a Watcher's questions and stores, so that a replay can repeat them.
std::optional<Value> is_kept_by_torch(const Value& tensor, Symbol /*name*/) {
  return keeper_of(Border::current().tensors(), tensor.as_any_tensor()).is_valid();
}

std::optional<Value> has_hooks(const Value& leaf, Symbol /*name*/) {
  const nb::handle object = Border::current().tensors().origin_of(leaf.as_any_tensor());
  return object ? std::optional<Value>(in_python([&] { return autograd_function("has_hooks")(object).is(Py_True); }))
                : std::nullopt;
}

std::optional<Value> read_gradient(const Value& tensor, Symbol name) {
  Border& border = Border::current();
  const nb::handle object = keeper_of(border.tensors(), tensor.as_any_tensor());
  if (const Value* stored = border.stored_attribute(object, name)) return *stored;
  return in_python([&] { return border.to_value(nb::getattr(object, python_name(name))); });
}

void write_gradient(const Value& tensor, Symbol name, const Value& gradient) {
  Border& border = Border::current();
  border.store_attribute(keeper_of(border.tensors(), tensor.as_any_tensor()), name, gradient);
}

bool has_keeper(const TensorBorder& tensors, const Tensor& tensor) {
  if (!Watcher::current()) return keeper_of(tensors, tensor).is_valid();
  // A record cannot guard the torch tensor that one of our own leaves has been given.
  if (!tensors.origin_of(tensor) && keeper_of(tensors, tensor)) Watcher::spoil_current();
  return ask_watched(tensor, {}, is_kept_by_torch)->as_bool();
}

Tensor gradient_at(Border& border, const Port& port, nb::handle gradient) {
  const Value given = border.to_value(gradient);
  if (!given.is_tensor()) {
    fail_as(kUnsupported, "compiled code cannot take a gradient that is batched, or of a subclass of Tensor");
  }
  return pairs_of(given.as_any_tensor(), port.domain);
}

nb::object run_hooks(Joint& joint, size_t result, nb::handle given) {
  const Ref<Port> port = joint.results.at(result);
  if (!port) return nb::none();
  return Border::call(true, [&](Border& border) -> Value {
    border.tensors().note_argument(/*is_torch=*/true);
    const Edge edge{Ref<AutogradNode>(point_of(port->edge)), port->edge.sizes, port->edge.map};
    Tensor gradient = gradient_of_source(edge, gradient_at(border, *port, given));
    for (const auto& hook : std::vector(edge.source->observers->hooks)) {
      if (hook) gradient = hook(gradient);
    }
    return from_pairs(clone(gradient_of_view(edge, gradient)), port->domain);
  });
}

// Keeps a pass from running the hooks that PyTorch has called already.
class HooksSetAside {
 public:
  HooksSetAside() = default;
  HooksSetAside(const HooksSetAside&) = delete;
  HooksSetAside& operator=(const HooksSetAside&) = delete;
  ~HooksSetAside() {
    for (auto& [point, observers] : set_aside_) point->observers = std::move(observers);
  }

  void add(AutogradNode& point) {
    const GradientObservers& observers =
        *set_aside_.emplace_back(Ref<AutogradNode>(&point), std::exchange(point.observers, nullptr)).second;
    observers_of(point).retains_grad = observers.retains_grad;
    observers_of(point).on_retained = observers.on_retained;
  }

 private:
  std::vector<std::pair<Ref<AutogradNode>, Ref<GradientObservers>>> set_aside_;
};

// PyTorch may take a dense gradient for a leaf's own, so that needs memory of its own. It copies one that is spread
// out, as a sum's is, and knows one that it has passed in itself.
bool needs_copy(const TensorBorder& tensors, const Tensor& gradient, const Port& port) {
  const auto runs_backwards = [](int64_t stride) { return stride < 0; };
  if (port.domain != Domain::Real || grad_enabled() || gradient.numel() <= 1 ||
      std::ranges::any_of(gradient.strides(), runs_backwards)) {
    return true;
  }
  if (tensors.origin_of(gradient) || !is_dense(gradient.sizes(), gradient.strides())) return false;
  const Storage& storage = gradient.storage();
  return !storage.pending_in || storage.use_count() > 1 || gradient.impl()->use_count() > 1 ||
         storage.count != gradient.numel() || gradient.strides() != port.edge.map.strides;
}

// The backward of a joint's node: computes the gradients of its sources from those of some of its results.
nb::object backward(Joint& joint, nb::handle node, const nb::dict& gradients, bool keeps_history, bool accumulates) {
  return Border::call(true, [&](Border& border) {
    if (joint.lacks_source) {
      fail_as(kUnsupported,
              "a gradient cannot pass through state that an earlier call left in a loaded or frozen module, "
              "or to a tensor that has since stopped requiring grad; detach it");
    }
    border.tensors().note_argument(/*is_torch=*/true);
    if (grad_enabled()) border.tensors().histories().inherit(joint, node);
    std::vector<Seed> seeds;
    HooksSetAside called;
    for (const auto [index, gradient] : gradients) {
      Ref<Port>& port = joint.results.at(nb::cast<size_t>(index));
      if (!port) fail("trying to go backward through the graph a second time; pass retain_graph=True the first time");
      if (port->weak_latecomer.is_valid()) {
        in_python([&] { autograd_function("check_unwatched")(port->weak_latecomer()); });
      }
      // Without retain_graph, free the port. If its history is still referenced, that would save no memory, so keep it.
      const bool is_used_up = !keeps_history && !port->is_read();
      seeds.push_back({port->edge, gradient_at(border, *port, gradient)});
      if (port->is_hooked) called.add(*point_of(port->edge));
      if (is_used_up) port = nullptr;
    }
    // Always keep the history here, since other results may share it. A node is freed with its last reference instead.
    BackwardOptions options{.keeps_history = true, .stops_at_targets = true, .accumulates = accumulates};
    for (const Outlet& source : joint.sources) options.targets.emplace_back(point_of(source.port->edge));
    std::unordered_map<const AutogradNode*, Tensor> found;
    for (auto& [point, gradient] : run_backward(std::move(seeds), options)) found[point.get()] = std::move(gradient);
    std::vector<Value> results;
    for (size_t i = 0; i < joint.sources.size(); ++i) {
      const Port& port = *joint.sources[i].port;
      const Edge edge{options.targets[i], port.edge.sizes, port.edge.map};
      Tensor gradient = std::move(found[edge.source.get()]);
      if (gradient) gradient = gradient_of_view(edge, gradient);
      if (gradient && needs_copy(border.tensors(), gradient, port)) {
        gradient = copy_in_order(gradient, axes_by_stride(edge.sizes, edge.map.strides));
      }
      results.emplace_back(from_pairs(gradient, port.domain));
    }
    if (std::ranges::none_of(joint.results, [](const Ref<Port>& port) { return static_cast<bool>(port); })) {
      joint.sources.clear();
    }
    return Value::tuple(std::move(results));
  });
}

}  // namespace

void TorchAutograd::before_python() {
  saved_hooks_.pack(border_.tensors());
  border_.tensors().before_python();
}

void TorchAutograd::finish() {
  saved_hooks_.pack(border_.tensors());
  border_.tensors().connect(/*is_last=*/true);
  WeightScope::current().leaves.clear();
}

void TorchAutograd::check_operands(std::span<const Value> operands) {
  if (is_in_use() || !grad_enabled()) return;
  const auto has_history = [](const Value& value) { return value.is_tensor() && is_tracked(value.as_stored_tensor()); };
  for (const Value& operand : operands) {
    if (operand.is_sequence() ? std::ranges::any_of(operand.items(), has_history) : has_history(operand)) {
      fail_as(kUnsupported,
              "a gradient can pass through an operator of PyTorch's only in a call that is given torch tensors, not "
              "arrays");
    }
  }
}

bool TorchAutograd::is_in_use() { return border_.tensors().gives_torch(); }

bool TorchAutograd::has_history() {
  HistoryBorder& histories = border_.tensors().histories();
  histories.sweep();
  return histories.has_outlets() || histories.has_pending();
}

HostAutograd::Leaf TorchAutograd::find_leaf(const AutogradNode& leaf) {
  TensorBorder& tensors = border_.tensors();
  const nb::handle host_leaf = host_leaf_of(leaf);
  if (!leaf.is_from_host && !host_leaf) return {};
  Tensor tensor = leaf.is_from_host ? tensors.tensor_of(leaf) : Tensor();
  if (!tensor && host_leaf) tensor = in_python([&] { return tensors.bring_in(host_leaf); });
  if (!tensor) fail_as(kUnsupported, "a gradient cannot pass through state that an earlier call has left; detach it");
  return {tensor, leaf.is_computed || ask_watched(tensor, {}, has_hooks)->as_bool()};
}

std::optional<Value> TorchAutograd::stored_gradient(const Tensor& tensor) {
  if (!has_keeper(border_.tensors(), tensor)) return std::nullopt;
  return ask_watched(tensor, grad_name(), read_gradient);
}

bool TorchAutograd::store_gradient(const Tensor& tensor, const Tensor& gradient) {
  if (!has_keeper(border_.tensors(), tensor)) return false;
  Watcher* watcher = Watcher::current();
  watcher ? watcher->store(tensor, grad_name(), gradient, write_gradient)
          : write_gradient(tensor, grad_name(), gradient);
  return true;
}

Value TorchAutograd::ask_autograd(const char* action, const Tensor& tensor, const Value& argument) {
  const nb::handle object = keeper_of(border_.tensors(), tensor);
  if (!object && tensor.impl()->is_from_host) {
    fail_as(kUnsupported, "this tensor is state that an earlier call has left; detach it");
  }
  // Gradients may reach these tensors through PyTorch's graph alone, so the hook must be registered there.
  TensorBorder& tensors = border_.tensors();
  const bool is_shared =
      tensors.has_sent(tensor) || tensors.histories().has_placeholder(tensor) || (own_leaf(tensor) && is_in_use());
  if (!object && is_shared && std::string_view(action) == "register_hook") {
    return hand_over(action, {tensor, argument}, "");
  }
  if (!object) return argument;
  if (std::string_view(action) == "run_hooks") {
    const auto has_no_hooks = [&] { return object.attr("_backward_hooks").is_none(); };
    const std::optional<Value> is_hooked = ask_watched(tensor, {}, has_hooks);
    if ((is_hooked && !is_hooked->as_bool()) || in_python(has_no_hooks)) return argument;
  }
  return hand_over(action, {in_python([&] { return border_.to_value(object); }), argument}, "");
}

Value TorchAutograd::hand_over(const char* action, const std::vector<Value>& arguments, const std::string& reason) {
  // Warn only once for each entry point, since one foreign tensor or mode causes many fallbacks.
  const bool is_silent = reason.empty() || (!Options::current().is_strict && border_.entry &&
                                            std::exchange(border_.entry->warned_of_tensors, true));
  std::vector<Value> values = arguments;
  return border_.call_host(in_python([&] { return autograd_function(action); }), {values},
                           reason.empty() ? "only PyTorch can do this in its own graph" : reason, is_silent);
}

void TorchAutograd::before_backward() {
  // Where there is anything to pack, the call is no longer recorded.
  const Watcher::Pause pause;
  in_python([&] { saved_hooks_.pack(border_.tensors()); });
}

std::optional<bool> TorchAutograd::is_inference(const Tensor& tensor) {
  const nb::handle owner = border_.tensors().owner_of(tensor.storage());
  if (!owner) return std::nullopt;
  return in_python([&] { return owner.attr("is_inference")().is(Py_True); });
}

Ref<RefCounted> TorchAutograd::random_state() {
  if (!Torch::get()) return nullptr;
  return in_python([] { return make_ref<RandomState>(cuda_function("random_state")()); });
}

void TorchAutograd::set_random_state(const RefCounted& state) {
  in_python([&] { cuda_function("set_random_state")(static_cast<const RandomState&>(state).states); });
}

void bind_gradients(nb::module_& module) {
  nb::class_<Joint>(module, "Joint").def("backward", backward).def("run_hooks", run_hooks);
}

}  // namespace rl
