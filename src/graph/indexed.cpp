// The primitives that read and write at indices. They are declared in primitives.h.
#include "base/error.h"
#include "graph/autograd_interface.h"
#include "graph/devices.h"
#include "graph/recorder.h"
#include "graph/views.h"

namespace rl {
namespace {

// If the index only counts 0, 1, ... along one axis, that axis, from the end.
std::optional<int64_t> counted_axis(const Tensor& index, int64_t limit) {
  if (!Recorder::current().is_iota(index.storage()) || index.offset() != 0 || index.numel() > limit) {
    return std::nullopt;
  }
  for (int64_t axis = 0; axis < index.rank(); ++axis) {
    if (index.sizes()[axis] == index.numel() && index.strides()[axis] == 1) return axis - index.rank();
  }
  return std::nullopt;
}

Recorder& recorder_for(std::initializer_list<Tensor> operands) {
  Recorder& recorder = Recorder::current();
  for (const Tensor& operand : operands) recorder.admit(operand.storage());
  return recorder;
}

}  // namespace

Places Places::of(const Dims& array, std::span<const Tensor> indices) {
  ensure(!indices.empty() && indices.size() <= array.size(), "there is an axis for each index");
  Places places{array, {}, {}, {}};
  for (const Tensor& index : indices) places.shape = broadcast_shapes(places.shape, index.sizes());
  const Dims steps = contiguous_strides(array);
  const int64_t rank = std::ssize(places.shape);
  places.strides.resize(rank);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Tensor index = without_repeats(indices[axis]);
    if (const std::optional<int64_t> counted = counted_axis(index, array[axis])) {
      places.strides[rank + *counted] += steps[axis];
      continue;
    }
    // The backward pass needs offsets of its own, since the index may be written to.
    const Tensor term = steps[axis] == 1 ? clone(cast(index, DType::Int64))
                                         : apply(Prim::Mul, DType::Int64, {index, number(steps[axis])});
    places.offsets = places.offsets ? apply(Prim::Add, DType::Int64, {places.offsets, term}) : term;
  }
  if (!places.offsets) places.offsets = full({}, 0, DType::Int64);
  for (size_t axis = indices.size(); axis < array.size(); ++axis) {
    places.offsets = unsqueeze(places.offsets, -1);
    places.shape.push_back(array[axis]);
    places.strides.push_back(steps[axis]);
  }
  if (check_shape(places.shape) > 0 && product(array) == 0) {
    fail_as(kIndexError, "every index is out of range for a tensor of shape {}", array);
  }
  return places;
}

Tensor gather(const Tensor& x, const Places& places) {
  const Tensor offsets = expand(places.offsets, places.shape);
  Recorder& recorder = recorder_for({x, offsets});
  const NodeIds operands{recorder.read(x), recorder.read(offsets)};
  const NodeId result =
      recorder.builder.add({Prim::Gather, x.dtype(), places.shape, operands, IndexMap{places.strides}});
  return derive_gather(recorder.wrap(result, device_of({{x, offsets}})), x, places);
}

Tensor scatter(const Tensor& x, const Places& places, const Tensor& values, Prim combiner) {
  const Tensor source = expand(cast(values, x.dtype()), places.shape);
  if (source.numel() == 0) return contiguous_copy(x);
  if (x.dtype() == DType::Bool && combiner != Prim::Copy) {
    combiner = combiner == Prim::Add || combiner == Prim::Max ? Prim::Or : Prim::And;
  }
  // A write to x would have to wait for the checks, and their flush would make this copy for nothing.
  constexpr int64_t kCostlyCopy = 1 << 14;
  if (x.numel() > kCostlyCopy + 2 * source.numel()) Recorder::current().flush_checks_before_writing(x.storage());
  const Tensor offsets = expand(places.offsets, places.shape);
  Recorder& recorder = recorder_for({x, offsets, source});
  const NodeIds operands{recorder.read_to_update(x), recorder.read(offsets), recorder.read(source)};
  const Node node{Prim::Scatter, x.dtype(), x.sizes(), operands, Scattering{{places.strides}, combiner}};
  const Tensor result = recorder.wrap(recorder.builder.add(node), device_of({{x, offsets, source}}));
  return derive_scatter(result, x, places, source, combiner);
}

}  // namespace rl
