#include "graph/primitives.h"

#include "base/error.h"
#include "graph/autograd_interface.h"
#include "graph/devices.h"
#include "graph/gpu_primitives.h"
#include "graph/recorder.h"
#include "graph/views.h"

namespace rl {
namespace {

Recorder& recorder_for(std::span<const Tensor> operands) {
  Recorder& recorder = Recorder::current();
  for (const Tensor& operand : operands) recorder.admit(operand.storage());
  return recorder;
}

Recorder& recorder_for(const Tensor& operand) { return recorder_for({&operand, 1}); }

int64_t broadcast_stride(const Tensor& x, const Dims& shape, int64_t axis) {
  const int64_t own = axis - (static_cast<int64_t>(shape.size()) - x.rank());
  return own < 0 || x.sizes()[own] != shape[axis] ? 0 : std::abs(x.strides()[own]);
}

// Positive if axis a lies outside axis b in memory, by the first operand that tells.
int compare_axes(std::span<const Tensor> operands, const Dims& shape, int64_t a, int64_t b) {
  for (const Tensor& x : operands) {
    const int64_t stride_a = broadcast_stride(x, shape, a);
    const int64_t stride_b = broadcast_stride(x, shape, b);
    if (stride_a == 0 || stride_b == 0) continue;
    if (stride_a != stride_b) return stride_a > stride_b ? 1 : -1;
    if (shape[a] > shape[b]) return 1;
  }
  return 0;
}

// The order in memory, outermost first, that PyTorch gives the axes of an elementwise result.
Dims result_order(std::span<const Tensor> operands, const Dims& shape) {
  Dims order = all_axes(shape.size());
  const auto is_plain = [&](const Tensor& x) { return x.rank() == 0 || (x.sizes() == shape && x.is_contiguous()); };
  if (std::ranges::all_of(operands, is_plain)) return order;
  for (auto next = static_cast<int64_t>(shape.size()) - 2; next >= 0; --next) {
    int64_t place = next;
    for (size_t inner = next + 1; inner < shape.size(); ++inner) {
      const int verdict = compare_axes(operands, shape, order[inner], order[place]);
      if (verdict < 0) break;
      if (verdict == 0) continue;
      std::swap(order[inner], order[place]);
      place = static_cast<int64_t>(inner);
    }
  }
  return order;
}

void check_defined(Prim prim, DType dtype) {
  const bool bitwise = prim == Prim::Not || (prim >= Prim::And && prim <= Prim::Shr);
  const bool on_bools = kind_of(prim) == PrimKind::Comparison || prim == Prim::Select || prim == Prim::Not ||
                        prim == Prim::Add || prim == Prim::Mul || (prim >= Prim::Max && prim <= Prim::Xor);
  const bool defined = is_floating(dtype)     ? !bitwise
                       : dtype == DType::Bool ? on_bools
                                              : kind_of(prim) != PrimKind::RealMath;
  if (!defined) fail_as("NotImplementedError", "{} is not supported for {} tensors", prim, dtype);
}

Tensor converted(const Tensor& x, DType dtype, const Dims& order) {
  Recorder& recorder = recorder_for(x);
  const NodeId node = recorder.builder.cast(recorder.read(x, x.sizes(), order), dtype);
  return derive_copy(recorder.wrap(node, x.device(), order), x);
}

// Records a primitive that works along the last axis, and gives rows of that length.
Tensor along_axis(const Tensor& x, int64_t axis, Node node, int64_t length) {
  const Tensor source = x.rank() == 0 ? unsqueeze(x, wrap_axis(axis, 0)) : move_axis(x, axis, -1);
  Recorder& recorder = recorder_for(source);
  node.operands = {recorder.read(source)};
  node.shape = source.sizes();
  node.shape.back() = std::min(length, node.shape.back());
  const bool sorts = node.prim == Prim::ArgSort;
  const NodeId added = recorder.builder.add(std::move(node));
  const Tensor result = sorts ? recorder.wrap_cpu_step(added) : recorder.wrap(added, x.device());
  if (x.rank() == 0) return select(result, 0, 0);
  return wrap_axis(axis, x.rank()) == x.rank() - 1 ? result : contiguous_copy(move_axis(result, -1, axis));
}

void check_same_dtype(const Tensor& a, const Tensor& b, const char* what) {
  if (a.dtype() != b.dtype()) {
    fail("{} needs operands of the same dtype, but got {} and {}", what, a.dtype(), b.dtype());
  }
  if (a.dtype() == DType::Bool) fail("{} is not supported for bool tensors", what);
}

Dims multiplied_shape(const Tensor& a, const Tensor& b) {
  ensure(a.rank() >= 2 && b.rank() >= 2, "a product takes matrices");
  if (a.size(-1) != b.size(-2)) {
    fail("matmul: shapes {} and {} cannot be multiplied: {} columns meet {} rows", a.sizes(), b.sizes(), a.size(-1),
         b.size(-2));
  }
  Dims shape = broadcast_shapes(a.sizes().slice(0, a.rank() - 2), b.sizes().slice(0, b.rank() - 2));
  shape.append({a.size(-2), b.size(-1)});
  check_shape(shape);
  return shape;
}

Tensor record_matmul(const Tensor& a, const Tensor& b, const Dims& shape, DType dtype, Device device) {
  recorder_for(a);
  Recorder& recorder = recorder_for(b);
  const auto matrices = [&](const Tensor& x) {
    Dims sizes = shape.slice(0, shape.size() - 2);
    sizes.append({x.size(-2), x.size(-1)});
    check_shape(sizes);
    return recorder.read(x, sizes, all_axes(shape.size()));
  };
  const NodeId result = recorder.builder.add({Prim::MatMul, dtype, shape, {matrices(a), matrices(b)}});
  return is_gpu(device) ? recorder.wrap(result, device) : recorder.wrap_cpu_step(result);
}

Tensor record_convolution(const Tensor& x, const Tensor& weight, const ConvGeometry& geometry, const Dims& shape,
                          DType dtype) {
  recorder_for(x);
  Recorder& recorder = recorder_for(weight);
  const NodeIds operands{recorder.read(x), recorder.read(weight)};
  return recorder.wrap_cpu_step(recorder.builder.add({Prim::Conv, dtype, shape, operands, geometry}));
}

bool has_widening_kernel(const Tensor& a, const Tensor& b) {
  return (a.dtype() == DType::UInt8 || a.dtype() == DType::Int8) && b.dtype() == DType::Int8 && a.numel() > 0 &&
         b.numel() > 0 && !is_gpu(device_of({{a, b}}));
}

Dims convolved_shape(const Tensor& x, const Tensor& weight, const ConvGeometry& geometry) {
  const size_t spatial = geometry.strides.size();
  ensure(geometry.padding.size() == spatial && geometry.dilations.size() == spatial, "one setting for each axis");
  if (x.sizes().size() != spatial + 2 || weight.rank() != x.rank()) {
    fail("convolution: input {} and weight {} must both have {} dimensions", x.sizes(), weight.sizes(), spatial + 2);
  }
  const int64_t groups = geometry.groups;
  if (groups <= 0 || weight.size(0) < groups || weight.size(0) % groups != 0) {
    fail("convolution: the filters of weight {} cannot be divided into {} groups", weight.sizes(), groups);
  }
  if (x.size(1) != weight.size(1) * groups) {
    fail("convolution: input {} has {} channels, but weight {} with groups={} expects {}", x.sizes(), x.size(1),
         weight.sizes(), groups, weight.size(1) * groups);
  }
  Dims shape{x.size(0), weight.size(0)};
  for (size_t i = 0; i < spatial; ++i) {
    const auto within = [](int64_t setting, int64_t least) { return setting >= least && setting <= INT32_MAX; };
    const int64_t taps = weight.sizes()[i + 2];
    if (!within(geometry.strides[i], 1) || !within(geometry.dilations[i], 1) || !within(geometry.padding[i], 0) ||
        !within(taps, 1)) {
      fail("convolution: stride {}, dilation {} and weight {} must be positive, and padding {} not negative",
           geometry.strides, geometry.dilations, weight.sizes(), geometry.padding);
    }
    const int64_t room = x.sizes()[i + 2] + 2 * geometry.padding[i] - (taps - 1) * geometry.dilations[i] - 1;
    if (room < 0) {
      fail("convolution: the kernel of weight {} is larger than input {} with padding {}", weight.sizes(), x.sizes(),
           geometry.padding);
    }
    shape.push_back(room / geometry.strides[i] + 1);
  }
  check_shape(shape);
  return shape;
}

// Multiplies [N, groups, 1, channels, places..., taps...] by [groups, filters, channels, 1..., taps...].
Tensor convolve_integers(const Tensor& x, const Tensor& weight, const ConvGeometry& geometry) {
  const int64_t spatial = x.rank() - 2;
  Dims edges{0, 0};
  edges.append(geometry.padding);
  Tensor patches = pad(x, edges, edges, 0);
  Dims left{x.size(0), geometry.groups, 1, weight.size(1)};
  Dims right{geometry.groups, weight.size(0) / geometry.groups, weight.size(1)};
  Dims summed{3};
  for (int64_t i = 0; i < spatial; ++i) {
    patches = windows(patches, i + 2, weight.size(i + 2), geometry.strides[i], geometry.dilations[i]);
    right.push_back(1);
    summed.push_back(4 + spatial + i);
  }
  left.append(patches.sizes().slice(2, patches.rank()));
  right.append(weight.sizes().slice(2, weight.rank()));
  return reduce(Prim::ReduceSum, apply(Prim::Mul, x.dtype(), {view(patches, left), view(weight, right)}), summed,
                false);
}

}  // namespace

Tensor full(const Dims& sizes, Scalar value, DType dtype) {
  check_shape(sizes);
  Recorder& recorder = Recorder::current();
  return recorder.wrap(recorder.builder.fill(Prim::Scalar, dtype, sizes, value), recorder.device);
}

Tensor number(Scalar value) {
  Tensor result = full({}, value, value.dtype());
  result.impl()->is_number = true;
  return result;
}

Tensor iota(int64_t count) {
  Recorder& recorder = Recorder::current();
  return recorder.wrap(recorder.builder.add({Prim::Iota, DType::Int64, {check_shape({count})}}), recorder.device);
}

Tensor apply(Prim prim, DType dtype, std::initializer_list<Tensor> operands) {
  check_defined(prim, dtype);
  Dims shape = operands.begin()->sizes();
  for (const Tensor& x : operands) {
    if (x.rank() > 0 && x.sizes() != shape) shape = broadcast_shapes(shape, x.sizes());
  }
  check_shape(shape);
  const Dims order = result_order(operands, shape);
  const bool comparing = kind_of(prim) == PrimKind::Comparison;
  const DType working = compute_type(dtype);
  Recorder& recorder = recorder_for(operands);
  GraphBuilder& builder = recorder.builder;
  NodeIds nodes;
  for (const Tensor& x : operands) {
    NodeId node = recorder.read(x, shape, order);
    if (prim == Prim::Select && nodes.empty()) {
      nodes.push_back(builder.cast(node, DType::Bool));
      continue;
    }
    // As in PyTorch, a number or a lone second operand that scales a 16-bit float is not rounded to 16 bits first.
    const bool is_lone_second = nodes.size() == 1 && x.numel() == 1;
    const bool scales = prim == Prim::Mul ? is_lone_second || x.is_number() : prim == Prim::Div && is_lone_second;
    if (!scales) node = builder.cast(node, dtype);
    nodes.push_back(builder.cast(node, working));
  }
  if (dtype == DType::Bool && (prim == Prim::Add || prim == Prim::Max)) prim = Prim::Or;
  if (dtype == DType::Bool && (prim == Prim::Mul || prim == Prim::Min)) prim = Prim::And;
  const NodeId result = builder.elementwise(prim, comparing ? DType::Bool : working, std::move(nodes));
  const Tensor made = recorder.wrap(comparing ? result : builder.cast(result, dtype), device_of(operands), order);
  return derive_elementwise(made, prim, operands);
}

Tensor cast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : converted(x, dtype, result_order({&x, 1}, x.sizes()));
}

Tensor bitcast(const Tensor& x, DType dtype) {
  if (size_of(dtype) != size_of(x.dtype()) || dtype == DType::Bool || x.dtype() == DType::Bool) {
    fail_as(kUnsupported, "the bits of {} cannot be read as {}", x.dtype(), dtype);
  }
  Recorder& recorder = recorder_for(x);
  return recorder.wrap(recorder.builder.elementwise(Prim::Bitcast, dtype, {recorder.read(x)}), x.device());
}

Tensor clone(const Tensor& x) { return copy_in_order(x, result_order({&x, 1}, x.sizes())); }

Tensor copy_in_order(const Tensor& x, const Dims& order) { return converted(x, x.dtype(), order); }

Tensor contiguous_copy(const Tensor& x) { return copy_in_order(x, all_axes(x.rank())); }

void assign(const Tensor& target, const Tensor& source) {
  if (source.sizes() != target.sizes() && broadcast_shapes(target.sizes(), source.sizes()) != target.sizes()) {
    fail("a value of shape {} cannot be written to a tensor of shape {}", source.sizes(), target.sizes());
  }
  for (int64_t axis = 0; axis < target.rank() && target.numel() > 0; ++axis) {
    if (target.sizes()[axis] == 1 || target.strides()[axis] != 0) continue;
    if (source.rank() > 0) fail("cannot write to a tensor in which several elements share memory; clone it first");
    assign(slice(target, axis, 0, 1), source);
    return;
  }
  if (target.numel() == 0) return;
  const Tensor value = to_device(cast(source, target.dtype()), target.device());
  // An earlier check may fail here, and then the history must not show the write either.
  Recorder::current().admit(value.storage());
  Recorder::current().admit_for_writing(target.storage());
  before_write(target, value);
  Recorder::current().write(target, value);
}

Tensor reduce(Prim reduction, const Tensor& x, const Dims& axes, bool keep_axes, Tie tie) {
  Dims reduced;
  for (const int64_t axis : axes) {
    if (reduced.contains(wrap_axis(axis, x.rank()))) fail("dimension {} appears more than once in {}", axis, axes);
    reduced.push_back(wrap_axis(axis, x.rank()));
  }
  Dims order;
  Dims shape;
  for (const int64_t axis : all_axes(x.rank())) {
    if (!reduced.contains(axis)) order.push_back(axis);
    if (!reduced.contains(axis) || keep_axes) shape.push_back(reduced.contains(axis) ? 1 : x.sizes()[axis]);
  }
  const size_t kept = order.size();
  for (const int64_t axis : all_axes(x.rank())) {
    if (reduced.contains(axis)) order.push_back(axis);
  }
  if (x.dtype() == DType::Bool && reduction == Prim::ReduceSum) reduction = Prim::ReduceMax;
  if (x.dtype() == DType::Bool && reduction == Prim::ReduceProd) reduction = Prim::ReduceMin;
  Recorder& recorder = recorder_for(x);
  GraphBuilder& builder = recorder.builder;
  const NodeId source = builder.cast(recorder.read(x, x.sizes(), order), compute_type(x.dtype()));
  const Tensor result =
      derive_reduction(recorder.wrap(builder.cast(builder.reduce(reduction, source, kept), x.dtype()), x.device()),
                       reduction, x, reduced, tie);
  return keep_axes ? as_strided(result, shape, contiguous_strides(shape), 0) : result;
}

Tensor scan(Prim reduction, const Tensor& x, int64_t axis) {
  if (x.rank() == 0 || x.size(axis) == 1) {
    wrap_axis(axis, x.rank());
    return contiguous_copy(x);
  }
  if (is_scanned_in_blocks(x, axis)) {
    return derive_scan(scan_in_blocks(reduction, detached(x), axis), reduction, x, axis);
  }
  const Node node{Prim::Scan, x.dtype(), {}, {}, Running{reduction}};
  return derive_scan(along_axis(detached(x), axis, node, INT64_MAX), reduction, x, axis);
}

Tensor argsort(const Tensor& x, int64_t axis, SortOrder ordering) {
  if (is_gpu(x.device())) return to_device(argsort(for_cpu_step(detached(x), "sorting"), axis, ordering), x.device());
  const int64_t length = ordering.method <= SortOrder::Unstable ? INT64_MAX
                         : ordering.method <= SortOrder::Heap   ? ordering.place + 1
                                                                : 1;
  const DType dtype = size_of(x.dtype()) >= 4 ? x.dtype() : is_floating(x.dtype()) ? DType::Float32 : DType::Int32;
  return along_axis(cast(detached(x), dtype), axis, {Prim::ArgSort, DType::Int64, {}, {}, ordering}, length);
}

Tensor run_routine(Routine routine, std::span<const Tensor> operands, int64_t width) {
  Node node{Prim::Routine, operands[0].dtype(), {operands[0].size(0), width}, {}, routine};
  check_shape(node.shape);
  if (std::ranges::any_of(operands, [](const Tensor& x) { return x.numel() == 0; })) {
    return full(node.shape, 0, node.dtype);
  }
  if (const Device device = device_of(operands); is_gpu(device)) {
    std::vector<Tensor> on_cpu;
    for (const Tensor& x : operands) on_cpu.push_back(for_cpu_step(detached(x), to_text(routine.kind)));
    return to_device(run_routine(routine, on_cpu, width), device);
  }
  Recorder& recorder = recorder_for(operands);
  for (const Tensor& x : operands) node.operands.push_back(recorder.read(x));
  return recorder.wrap_cpu_step(recorder.builder.add(std::move(node)));
}

Tensor pad(const Tensor& x, const Dims& low, const Dims& high, Scalar fill) {
  ensure(low.size() == x.sizes().size() && high.size() == low.size(), "pad has two edges for each axis");
  Tensor kept = x;
  Dims before = low;
  Dims after = high;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.sizes()[axis];
    const int64_t start = -std::clamp<int64_t>(low[axis], -size - 1, 0);
    const int64_t stop = size + std::clamp<int64_t>(high[axis], -size - 1, 0);
    if (start > stop || low[axis] > kMaxElements || high[axis] > kMaxElements) {
      fail("padding of {} and {} does not fit dimension {} of shape {}", low[axis], high[axis], axis, x.sizes());
    }
    if (stop - start != size) kept = slice(kept, axis, start, stop);
    before[axis] = std::max<int64_t>(low[axis], 0);
    after[axis] = std::max<int64_t>(high[axis], 0);
  }
  Recorder& recorder = recorder_for(kept);
  const NodeId padded = recorder.builder.pad(recorder.read(kept), before, after, fill);
  return derive_pad(recorder.wrap(padded, x.device()), kept, before);
}

Tensor concat(std::span<const Tensor> parts, int64_t axis) {
  if (parts.empty()) fail_as(kValueError, "expected a non-empty list of tensors to concatenate");
  if (parts[0].rank() == 0) fail("a tensor with no dimensions cannot be concatenated");
  axis = wrap_axis(axis, parts[0].rank());
  for (size_t i = 1; i < parts.size(); ++i) {
    ensure(parts[i].dtype() == parts[0].dtype(), "the parts of a concatenation have one dtype");
    Dims expected = parts[0].sizes();
    if (parts[i].rank() == parts[0].rank()) expected[axis] = parts[i].sizes()[axis];
    if (parts[i].sizes() != expected) {
      fail("sizes of tensors must match except in dimension {}, but tensor 0 has shape {} and tensor {} has {}", axis,
           parts[0].sizes(), i, parts[i].sizes());
    }
  }
  Recorder& recorder = recorder_for(parts);
  NodeIds nodes;
  for (const Tensor& part : parts) nodes.push_back(recorder.read(part));
  return derive_concat(recorder.wrap(recorder.builder.concat(nodes, axis), device_of(parts)), parts, axis);
}

Tensor batched_matmul(const Tensor& a, const Tensor& b) {
  check_same_dtype(a, b, "matmul");
  const Dims shape = multiplied_shape(a, b);
  if (a.size(-1) == 0) return derive_matmul(full(shape, 0, a.dtype()), a, b);
  const Device device = device_of({{a, b}});
  if (!is_floating(a.dtype()) || (is_gpu(device) && is_tiny_product(a, b))) {
    const Tensor terms = apply(Prim::Mul, compute_type(a.dtype()), {unsqueeze(a, -1), unsqueeze(b, -3)});
    return cast(reduce(Prim::ReduceSum, terms, {-2}, false), a.dtype());
  }
  if (is_half(a.dtype()) && is_gpu(device)) return derive_matmul(gpu_product(a, b, a.dtype()), a, b);
  if (is_half(a.dtype())) return cast(batched_matmul(cast(a, DType::Float32), cast(b, DType::Float32)), a.dtype());
  return derive_matmul(record_matmul(a, b, shape, a.dtype(), device), a, b);
}

Tensor convolve(const Tensor& x, const Tensor& weight, const ConvGeometry& geometry) {
  check_same_dtype(x, weight, "convolution");
  const Dims shape = convolved_shape(x, weight, geometry);
  if (x.numel() == 0) return derive_convolution(full(shape, 0, x.dtype()), x, weight, geometry);
  if (is_floating(x.dtype()) && is_gpu(device_of({{x, weight}}))) {
    return derive_convolution(call_vendor({VendorCall::Convolution, geometry}, x, weight, shape), x, weight, geometry);
  }
  if (is_half(x.dtype())) {
    return cast(convolve(cast(x, DType::Float32), cast(weight, DType::Float32), geometry), x.dtype());
  }
  if (!is_floating(x.dtype())) return reshape(convolve_integers(x, weight, geometry), shape);
  return derive_convolution(record_convolution(x, weight, geometry, shape, x.dtype()), x, weight, geometry);
}

Tensor widening_matmul(const Tensor& a, const Tensor& b) {
  if (!has_widening_kernel(a, b)) return batched_matmul(cast(a, DType::Int32), cast(b, DType::Int32));
  return record_matmul(a, b, multiplied_shape(a, b), DType::Int32, Device::Cpu);
}

Tensor widening_convolve(const Tensor& x, const Tensor& weight, const ConvGeometry& geometry) {
  if (!has_widening_kernel(x, weight)) return convolve(cast(x, DType::Int32), cast(weight, DType::Int32), geometry);
  return record_convolution(x, weight, geometry, convolved_shape(x, weight, geometry), DType::Int32);
}

void raise_where(const Tensor& bad, const Tensor& witness, std::string_view type,
                 std::function<std::string(int64_t)> describe) {
  const Tensor evidence = apply(Prim::Max, DType::Int64, {witness, number(Recorder::kCheckPassed + 1)});
  const Tensor marked = apply(Prim::Select, DType::Int64, {bad, evidence, number(Recorder::kCheckPassed)});
  if (marked.numel() == 0) return;
  Recorder::current().check(reduce(Prim::ReduceMax, marked, all_axes(marked.rank()), false), type, std::move(describe));
}

}  // namespace rl
