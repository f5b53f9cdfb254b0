// Sums of products over named axes, as batched matmuls.

#include <cctype>
#include "ops/nn/layers.h"
#include "ops/python/python.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"
#include "runtime/autocast.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Tensors = std::vector<Tensor>;

// Multiplies operands of one rank, and sums over `summed`, whose sizes become 1.
Tensor contract(Input a, Input b, const Dims& summed) {
  if (summed.empty()) return a * b;
  Dims batch;
  Dims rows;
  Dims columns;
  for (const int64_t axis : all_axes(a.rank())) {
    if (summed.contains(axis)) continue;
    (a.size(axis) == b.size(axis) ? batch : b.size(axis) == 1 ? rows : columns).push_back(axis);
  }
  // The other way round, the result is contiguous.
  if (!rows.empty() && !columns.empty() && columns.back() < rows[0]) return contract(b, a, summed);
  Dims order = batch;
  for (const Dims& axes : {rows, summed, columns}) order.append(axes);
  const auto count = [](Input x, const Dims& axes) { return product(permuted(x.sizes(), axes)); };

  const Tensor left = reshape(permute(a, order), {count(a, batch), count(a, rows), count(a, summed)});
  const Tensor right = reshape(permute(b, order), {count(b, batch), count(b, summed), count(b, columns)});
  Dims shape;
  for (const int64_t axis : order) {
    shape.push_back(summed.contains(axis) ? 1 : (rows.contains(axis) ? a : b).size(axis));
  }
  return permute(view(batched_matmul(autocast_factor(left), autocast_factor(right)), shape),
                 inverse_permutation(order));
}

// A letter's label is its code. The axes under an ellipsis count up to -1, so that they align as they broadcast.
// `covered` gets the number of letters, and says how many axes the ellipsis stands for.
Dims labels_of(std::string_view term, const std::function<int64_t(int64_t)>& covered) {
  const size_t dots = term.find("...");
  Dims labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int64_t label = -covered(std::ssize(term) - 3); label < 0; ++label) labels.push_back(label);
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i]))) {
      labels.push_back(term[i]);
    } else {
      fail("einsum: the subscripts '{}' may hold only letters and one ellipsis", term);
    }
  }
  return labels;
}

struct Equation {
  Equation(std::string text, const Tensors& operands) {
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    std::string_view left = std::string_view(text).substr(0, arrow);
    if (std::ranges::count(left, ',') + 1 != std::ssize(operands)) {
      fail("einsum: the equation '{}' does not fit {} operands", text, operands.size());
    }
    Dims all;
    for (const Tensor& x : operands) {
      const std::string_view term = left.substr(0, left.find(','));
      left.remove_prefix(std::min(term.size() + 1, left.size()));
      inputs.push_back(labels_of(term, [&](int64_t letters) { return x.rank() - letters; }));
      if (std::ssize(inputs.back()) != x.rank()) {
        fail("einsum: the subscripts '{}' do not fit shape {}", term, x.sizes());
      }
      all.append(inputs.back());
    }
    std::ranges::sort(all);
    if (arrow != std::string::npos) {
      order = labels_of(text.substr(arrow + 2), [&](int64_t /*letters*/) { return all.empty() ? 0 : -all[0]; });
    }
    for (const int64_t label : order) {
      if (!all.contains(label) || std::ranges::count(order, label) > 1) {
        fail("einsum: each subscript of the result of '{}' must appear there once, and in an operand", text);
      }
    }
    for (const int64_t label : all) {
      const bool implied = arrow == std::string::npos && (label < 0 || std::ranges::count(all, label) == 1);
      if (implied && !order.contains(label)) order.push_back(label);
    }
    kept = std::ssize(order);
    for (const int64_t label : all) {
      if (!order.contains(label)) order.push_back(label);
    }
  }

  // A view with an axis for each label of `order`. A label that repeats takes the diagonal.
  Tensor aligned(Input x, const Dims& labels) const {
    Dims sizes(order.size(), 1);
    Dims strides(order.size());
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const auto place = std::ranges::find(order, labels[axis]) - order.begin();
      if (labels.slice(0, axis).contains(labels[axis]) && sizes[place] != x.size(axis)) {
        fail("einsum: a subscript repeats over dimensions of shape {} that differ in size", x.sizes());
      }
      sizes[place] = x.size(axis);
      strides[place] += x.strides()[axis];
    }
    return as_strided(x, sizes, strides, x.offset());
  }

  std::vector<Dims> inputs;
  Dims order;  // the result's labels, then those that are summed over
  int64_t kept = 0;
};

// Works from left to right, and sums over each label as soon as no later operand has it.
Tensor einsum(const std::string& text, const Tensors& operands) {
  const Equation equation(text, operands);
  Tensors factors;
  Dims shape;
  for (size_t i = 0; i < operands.size(); ++i) {
    factors.push_back(equation.aligned(operands[i], equation.inputs[i]));
    shape = broadcast_shapes(shape, factors.back().sizes());
  }
  const Dims summed = all_axes(shape.size()).slice(equation.kept, shape.size());
  Tensor result = factors[0];
  if (factors.size() == 1 && !summed.empty()) return sum_over(accumulable(result), summed);
  for (auto next = factors.begin() + 1; next != factors.end(); ++next) {
    Dims shared;
    for (const int64_t axis : summed) {
      const auto has_axis = [&](Input x) { return x.size(axis) != 1; };
      if (std::any_of(next + 1, factors.end(), has_axis)) continue;
      if (has_axis(result) && has_axis(*next)) {
        shared.push_back(axis);
      } else if (Tensor& owner = has_axis(result) ? result : *next; has_axis(owner)) {
        owner = sum_over(accumulable(owner), {axis}, true);
      }
    }
    result = contract(result, *next, shared);
  }
  return view(result, shape.slice(0, equation.kept));
}

// einsum(a, [0, 1], b, [1, 2], [0, 2]): numbers stand for the letters, and the result's come last if at all.
Tensor einsum_by_numbers(Input first, Rest rest) {
  Tensors operands{first};
  std::string text;
  for (size_t i = 0; i < rest.size(); ++i) {
    if (i % 2 == 1 && i + 1 < rest.size()) {
      operands.push_back(rest[i].as_tensor());
      text += ',';
      continue;
    }
    if (i % 2 == 1) text += "->";
    for (const Value& label : rest[i].items()) {
      if (label.kind() == Value::Kind::Ellipsis) {
        text += "...";
        continue;
      }
      const int64_t number = label.as_int();
      if (number < 0 || number >= 52) fail_as(kValueError, "einsum: subscript {} is not between 0 and 51", number);
      text += static_cast<char>(number < 26 ? 'A' + number : 'a' + number - 26);
    }
  }
  return einsum(text, operands);
}

Tensor tensordot(Input left, Input right, const Dims& left_axes, const Dims& right_axes) {
  if (left_axes.size() != right_axes.size()) {
    fail("tensordot: dimensions {} and {} differ in number", left_axes, right_axes);
  }
  const int64_t count = std::ssize(left_axes);
  Dims last;
  for (int64_t axis = -count; axis < 0; ++axis) last.push_back(axis);
  Tensor a = move_axes(left, left_axes, last);
  Tensor b = move_axes(right, right_axes, all_axes(count));
  const Dims rows = a.sizes().slice(0, a.rank() - count);
  const Dims columns = b.sizes().slice(count, b.rank());
  const Dims shared = broadcast_shapes(a.sizes().slice(rows.size(), a.rank()), b.sizes().slice(0, count));
  a = reshape(expand(a, replace_axes(a, a.rank() - count, a.rank(), shared)), {product(rows), product(shared)});
  b = reshape(expand(b, replace_axes(b, 0, count, shared)), {product(shared), product(columns)});
  Dims shape = rows;
  shape.append(columns);
  // PyTorch takes a single sum as a dot product, which autocast leaves.
  return view(product(shape) == 1 ? batched_matmul(a, b) : batched_matmul(autocast_factor(a), autocast_factor(b)),
              shape);
}

// Python's form takes a count of axes, or a pair of lists.
Tensor tensordot_by_dims(Input a, Input b, const Value& dims) {
  if (dims.is_tensor() && dims.as_tensor().numel() > 1) {
    return tensordot_by_dims(a, b, call_operator("aten::tolist", {dims}));
  }
  if (dims.is_sequence()) {
    if (dims.items().size() != 2) fail_as(kValueError, "tensordot: dims must hold two lists of dimensions");
    return tensordot(a, b, unbox(dims.items()[0], As<Dims>()), unbox(dims.items()[1], As<Dims>()));
  }
  const int64_t count = unbox(dims, As<int64_t>());
  if (count < 0 || count > std::min(a.rank(), b.rank())) {
    fail("tensordot: dims={} does not fit shapes {} and {}", count, a.sizes(), b.sizes());
  }
  return tensordot(a, b, all_axes(a.rank()).slice(a.rank() - count, a.rank()), all_axes(count));
}

Tensor inner(Input a, Input b) {
  if (a.rank() == 0 || b.rank() == 0) return a * b;
  if (a.size(-1) != b.size(-1)) fail("inner: the last sizes of {} and {} must be the same", a.sizes(), b.sizes());
  return tensordot(a, b, {-1}, {-1});
}

Tensor bilinear(Input a, Input b, Input weight, Input bias) {
  if (a.rank() == 0 || weight.rank() != 3 || a.size(-1) != weight.size(1) ||
      b.sizes() != replace_axes(a, a.rank() - 1, a.rank(), {weight.size(2)}) ||
      (bias && bias.size(0) != weight.size(0))) {
    fail("bilinear: inputs {} and {}, or the bias, do not fit weight {}", a.sizes(), b.sizes(), weight.sizes());
  }
  if (a.dtype() != weight.dtype() || b.dtype() != weight.dtype() || (bias && bias.dtype() != weight.dtype())) {
    fail("bilinear: the inputs, which are {} and {}, and the bias must have the dtype of the weight, {}", a.dtype(),
         b.dtype(), weight.dtype());
  }
  const Tensor result = sum_over(tensordot(widened(a), widened(weight), {-1}, {1}) * unsqueeze(b, -2), {-1});
  return cast(bias ? result + bias : result, a.dtype());
}

const Operators operators{
    {"einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor", einsum,
     kMayAlias | OnComplex::PromotingProduct},
    {"einsum(str equation, Tensor first, ...) -> Tensor",
     +[](const std::string& text, Input first, Rest rest) { return einsum(text, spread_tensors(first, rest)); },
     kMayAlias | OnComplex::PromotingProduct},
    {"einsum(Tensor a, ...) -> Tensor", einsum_by_numbers, kMayAlias | OnComplex::PromotingProduct},
    {"tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor", tensordot,
     kExactOut | OnComplex::Product},
    {"tensordot(Tensor a, Tensor b, Any dims=2) -> Tensor", tensordot_by_dims, kExactOut | OnComplex::Product},
    {"inner(Tensor self, Tensor other) -> Tensor", inner, OnComplex::Product},
    {"bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor", bilinear,
     OnComplex::Product},
};

}  // namespace
}  // namespace rl
