// Gives each tensor that is sent to Python with a history a grad_fn in PyTorch's graph. The history is split into
// regions (autograd/regions.h), and each becomes one node, a Joint, whose inputs and outputs are torch tensors. Those
// that Python never sees are placeholders, with a shape and no data.
//
//   h = encode(x)     # the first node has the source x and the result h
//   log(h)            # runs in Python
//   return decode(h)  # the second node has the source h
//
// History that continues after Python has run ends at the results of the earlier nodes. So each part of it is in
// exactly one node, and a backward pass visits it once, with its whole gradient.
#include "history_border.h"

#include "autograd/backward.h"
#include "autograd/weights.h"
#include "graph/views.h"
#include "runtime/complex.h"
#include "shared_weights.h"
#include "torch_modes.h"

namespace rl {
namespace {

constexpr GradMode kRecording{.is_enabled = true};

Edge at_point(const Edge& edge) { return {Ref<AutogradNode>(point_of(edge)), edge.sizes, edge.map}; }

// The point whose gradient is exactly the tensor's. Null if there can be none, as for a leaf or an overlapping view.
AutogradNode* own_point(const Tensor& tensor, const Edge& edge) {
  if (tensor.numel() == 0 || overlapping_axis(tensor.sizes(), tensor.strides())) return nullptr;
  AutogradNode& point = make_point(tensor);
  return point.is_leaf || !has_gradient_of_view(at_point(edge)) ? nullptr : &point;
}

bool fits_placeholder(const Outlet& outlet, const Tensor& tensor) {
  const Edge& edge = outlet.port->edge;
  return outlet.placeholder.is_valid() && !is_complex(tensor) && edge.sizes == tensor.sizes() &&
         edge.map == tensor.impl()->map;
}

nb::object placeholder_for(const Edge& edge) {
  const nb::object dtype = Torch::get()->module.attr(to_python_str(to_text(edge.source->dtype)));
  return autograd_function("placeholder")(to_list(edge.sizes), dtype, to_python_str(to_text(edge.source->device)));
}

void anchor(Outlet& outlet) {
  if (!std::exchange(outlet.is_exposed, false)) return;
  outlet.tensor = anchor_of(outlet.tensor);
  outlet.port->weak_tensor = nb::weakref(outlet.tensor);
  outlet.port->is_anchored = true;
}

}  // namespace

nb::object autograd_function(const char* name) {
  // Not a static initializer, for the reason that border_function gives.
  static PyObject* module = nullptr;
  if (!module) module = nb::module_::import_("rushlight._autograd").release().ptr();
  return nb::handle(module).attr(name);
}

nb::object anchor_of(nb::handle tensor) {
  const TorchGradScope recording(kRecording);
  return autograd_function("anchor")(tensor);
}

nb::object HistoryBorder::attach(nb::object data, const Tensor& tensor) {
  Edge edge = edge_of(tensor);
  AutogradNode* point = own_point(tensor, edge);
  const auto known = point ? outlets_.find(key_of(*point)) : outlets_.end();
  if (known != outlets_.end() && fits_placeholder(known->second, tensor)) {
    known->second.placeholder.attr("data") = data;
    return std::exchange(known->second.placeholder, {});
  }
  if (known != outlets_.end() && known->second.placeholder.is_valid()) {
    known->second.port->weak_latecomer = nb::weakref(data);
  }
  if (!point || known != outlets_.end() || pending_.contains(key_of(*point))) {
    edge = {point_before(std::move(edge), tensor), tensor.sizes(), tensor.impl()->map};
    point = edge.source.get();
  }
  pending_[key_of(*point)] = {make_ref<Port>(std::move(edge), domain_of(tensor)), data, true};
  return data;
}

bool HistoryBorder::has_placeholder(const Tensor& tensor) const {
  const AutogradNode* point = point_of(edge_of(tensor));
  const auto known = point ? outlets_.find(key_of(*point)) : outlets_.end();
  return known != outlets_.end() && fits_placeholder(known->second, tensor);
}

void HistoryBorder::add_outlet(nb::handle object, const Tensor& tensor) {
  const Edge edge = edge_of(tensor);
  const AutogradNode* point = edge ? own_point(tensor, edge) : nullptr;
  if (!point) return;
  Outlet& outlet = outlets_[key_of(*point)];
  if (!outlet.port) outlet.port = make_ref<Port>(edge, domain_of(tensor));
  if (outlet.port->edge.sizes != edge.sizes || outlet.port->edge.map != edge.map ||
      outlet.port->domain != domain_of(tensor)) {
    return;
  }
  outlet.tensor = nb::borrow(object);
  outlet.is_exposed = true;
}

void HistoryBorder::inherit(const Joint& joint, nb::handle node) {
  is_backward_ = true;
  for (const Outlet& source : joint.sources) {
    const AutogradNode& point = *point_of(source.port->edge);
    if (!point.is_leaf) outlets_[key_of(point)] = source;
  }
  // A rule may read its own result.
  for (const Ref<Port>& port : joint.results) {
    const nb::object tensor = port ? port->weak_tensor() : nb::none();
    if (tensor.is_none() || !(port->is_anchored || tensor.attr("grad_fn").is(node))) continue;
    outlets_[key_of(*point_of(port->edge))] = {port, tensor, !port->is_anchored};
  }
}

void HistoryBorder::connect(bool is_last, const std::function<void(const Tensor&)>& make_host_leaf, uint64_t until) {
  Outlets leaving;
  while (!pending_.empty() && pending_.rbegin()->first.first <= until) {
    leaving.insert(pending_.extract(--pending_.end()));
  }
  if (leaving.empty()) return;
  std::vector<Edge> results;
  for (const auto& [key, outlet] : leaving) results.push_back(outlet.port->edge);
  const SplitOptions options{.is_end = [&](const AutogradNode& point) { return outlets_.contains(key_of(point)); },
                             .cuts_held_values = !is_last,
                             .makes_one_region = is_last && is_backward_};
  has_made_nodes_ = true;
  WeightScope::current().sweep();
  const TorchGradScope recording(kRecording);
  for (const Region& region : split_history(results, options)) make_node(region, leaving, is_last, make_host_leaf);
}

void HistoryBorder::make_node(const Region& region, Outlets& leaving, bool is_last,
                              const std::function<void(const Tensor&)>& make_host_leaf) {
  Joint joint;
  nb::list sources;
  nb::list weights;
  for (const Edge& input : region.inputs) {
    const AutogradNode& point = *point_of(input);
    if (!point.is_leaf) {
      Outlet& outlet = outlets_.at(key_of(point));
      anchor(outlet);
      sources.append(joint.sources.emplace_back(outlet.port, outlet.tensor).tensor);
      continue;
    }
    const auto& leaves = WeightScope::current().leaves;
    const auto entry = leaves.find(&point);
    const Tensor leaf = entry == leaves.end() ? Tensor() : entry->second;
    if (leaf && !point.host_leaf) make_host_leaf(leaf);
    const nb::handle host_leaf = host_leaf_of(point);
    // A leaf that the call made and has dropped needs no gradient.
    joint.lacks_source |= !host_leaf && (point.is_from_host || point.is_weight);
    if (!host_leaf) continue;
    if (point.is_weight && (!leaf || leaf.storage().saved_storage)) weights.append(host_leaf);
    sources.append(
        joint.sources.emplace_back(make_ref<Port>(input, domain_of_host_leaf(point)), nb::borrow(host_leaf)).tensor);
  }
  nb::list results;
  nb::list hooked;
  for (const Edge& output : region.outputs) {
    const Outlets::key_type key = key_of(*point_of(output));
    Outlet& outlet = outlets_[key] = std::move(leaving[key]);
    if (!outlet.port) {
      outlet = {make_ref<Port>(output, Domain::Real), placeholder_for(output), !is_last};
      if (!is_last) outlet.placeholder = outlet.tensor;
    }
    outlet.port->weak_tensor = nb::weakref(outlet.tensor);
    const GradientObservers* observers = point_of(output)->observers.get();
    outlet.port->is_hooked = outlet.is_exposed && observers && !observers->hooks.empty() && !(is_last && is_backward_);
    if (outlet.port->is_hooked) hooked.append(joint.results.size());
    joint.results.push_back(outlet.port);
    results.append(outlet.tensor);
  }
  autograd_function("make_node")(nb::cast(std::move(joint)), sources, results, weights, hooked);
}

void HistoryBorder::anchor_outlets() {
  for (auto& [key, outlet] : outlets_) anchor(outlet);
}

void HistoryBorder::sweep() {
  std::erase_if(outlets_, [](const auto& entry) { return !entry.second.port->is_read(); });
}

}  // namespace rl
