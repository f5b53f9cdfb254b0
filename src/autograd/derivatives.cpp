#include "autograd/derivatives.h"

#include <algorithm>
#include <array>
#include <numbers>

#include "autograd/backward.h"
#include "base/error.h"
#include "graph/math.h"
#include "graph/views.h"

namespace rl {
namespace {

using Input = const Tensor&;

constexpr double kTwoOverRootPi = 2 * std::numbers::inv_sqrtpi;

bool has_slope_from_result(Prim prim) {
  constexpr Prim kPrims[] = {Prim::Sqrt, Prim::Exp, Prim::Expm1, Prim::Tanh, Prim::Sigmoid, Prim::Tan};
  return std::ranges::count(kPrims, prim) > 0;
}

bool is_steplike(Prim prim) { return prim >= Prim::Floor && prim <= Prim::Round; }

// `x` is the result where has_slope_from_result says so, and otherwise the operand.
Tensor unary_gradient(Prim prim, Input g, Input x) {
  switch (prim) {
    case Prim::Abs: return g * (cast(x > 0, g.dtype()) - cast(x < 0, g.dtype()));
    case Prim::Sqrt: return g / (2 * x);
    case Prim::Exp: return g * x;
    case Prim::Expm1: return g * (x + 1);
    case Prim::Tanh: return g * (1 - x * x);
    case Prim::Sigmoid: return g * (x * (1 - x));
    case Prim::Tan: return g * (1 + x * x);
    case Prim::Log: return g / x;
    case Prim::Log1p: return g / (x + 1);
    case Prim::Log2: return g / (x * std::numbers::ln2);
    case Prim::Log10: return g / (x * std::numbers::ln10);
    case Prim::Erf: return g * exp(-(x * x)) * kTwoOverRootPi;
    case Prim::Erfc: return g * exp(-(x * x)) * -kTwoOverRootPi;
    case Prim::Sin: return g * unary(Prim::Cos, x);
    case Prim::Cos: return -g * unary(Prim::Sin, x);
    case Prim::Asin: return g / sqrt(1 - x * x);
    case Prim::Acos: return -g / sqrt(1 - x * x);
    case Prim::Atan: return g / (1 + x * x);
    case Prim::Sinh: return g * unary(Prim::Cosh, x);
    case Prim::Cosh: return g * unary(Prim::Sinh, x);
    case Prim::Asinh: return g / sqrt(x * x + 1);
    case Prim::Acosh: return g / sqrt(x * x - 1);
    case Prim::Atanh: return g / (1 - x * x);
    default: fail_as(kUnsupported, "the derivative of {} is not supported", prim);
  }
}

Tensor binary_gradient(Prim prim, Input g, bool is_first, Input a, Input b) {
  switch (prim) {
    case Prim::Mul:
    case Prim::Fma: return g * (is_first ? b : a);
    case Prim::Div: return is_first ? g / b : -g * (a / b / b);
    case Prim::Rem: return is_first ? g : -g * unary(Prim::Trunc, a / b);
    case Prim::Atan2: {
      const Tensor square = a * a + b * b;
      return where(eq(square, 0), 0, g * (is_first ? b : -a) / where(eq(square, 0), 1, square));
    }
    default: break;
  }
  // Both choices may be mere numbers, which must not make the result float32.
  const auto one_where = [&](Input condition, Input x) {
    return apply(Prim::Select, g.dtype(), {condition, number(1), x});
  };
  if (is_first) return where(eq(b, 0), 0, g * (b * binary(Prim::Pow, a, one_where(eq(b, 0), b) - 1)));
  const Tensor base = one_where(eq(a, 0) & (b >= 0), a);
  return g * (binary(Prim::Pow, base, b) * log(base));
}

Tensor with_axes(Input reduced, const Dims& sizes, const Dims& axes) {
  Dims shape = sizes;
  for (const int64_t axis : axes) {
    if (!shape.empty()) shape[axis] = 1;
  }
  return reshape(reduced, shape);
}

// Counts the elements along the axes, in row-major order.
Tensor positions_in(const Dims& sizes, const Dims& axes) {
  Dims shape(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) shape[axis] = axes.contains(axis) ? sizes[axis] : 1;
  return view(cast(iota(product(shape)), product(shape) < INT32_MAX ? DType::Int32 : DType::Int64), shape);
}

Tensor extreme_gradient(Input g, Input x, Input extreme, const Dims& axes, Tie tie) {
  const Tensor reaches = eq(x, extreme) | ne(x, x);
  if (tie == Tie::Shared) return where(reaches, g / reduce(Prim::ReduceSum, cast(reaches, g.dtype()), axes, true), 0);
  const Tensor positions = positions_in(x.sizes(), axes);
  const Tensor first = reduce(Prim::ReduceMin, where(reaches, positions, positions.numel()), axes, true);
  return where(eq(positions, first), g, 0);
}

// Written so that it has the right derivative where there are zeros too.
Tensor product_of_others(Input x, const Dims& axes) {
  const Tensor is_zero = eq(x, 0);
  const Tensor safe = where(is_zero, 1, x);
  const Tensor others = reduce(Prim::ReduceSum, cast(is_zero, DType::Int64), axes, true) - cast(is_zero, DType::Int64);
  const Tensor zeros = where(is_zero, x, 0);
  const Tensor other_zero = reduce(Prim::ReduceSum, zeros, axes, true) - zeros;
  const Tensor rest = reduce(Prim::ReduceProd, safe, axes, true) / safe;
  // Another zero makes the product 0, even if the rest of it overflows.
  return where(eq(others, 0), rest, where(eq(others, 1) & eq(rest - rest, 0), rest, 0) * other_zero);
}

Tensor sums_from_the_end(Input x, int64_t axis) {
  return reversed(scan(Prim::ReduceSum, reversed(x, axis), axis), axis);
}

Tensor running_product_gradient(Input g, Input x, Input result, int64_t axis) {
  const Tensor zeros = scan(Prim::ReduceSum, cast(eq(x, 0), DType::Int64), axis);
  const Tensor is_first_zero = eq(x, 0) & eq(zeros, 1);
  const Tensor past_it = sums_from_the_end(g * scan(Prim::ReduceProd, where(is_first_zero, 1, x), axis), axis);
  // Past a zero, an infinity has made the products NaN, which must not reach what comes before it.
  const Tensor products = where((zeros > 0) & ne(result, result), 0, result);
  const Tensor before = sums_from_the_end(g * products, axis) / where(eq(zeros, 0), x, 1);
  return where(eq(zeros, 0), before, where(is_first_zero, past_it, 0));
}

std::vector<Saved> save_all(std::span<const Tensor> tensors) { return {tensors.begin(), tensors.end()}; }

std::vector<Tensor> restore_all(const std::vector<Saved>& saved) {
  std::vector<Tensor> tensors;
  for (const Saved& each : saved) tensors.push_back(each.get());
  return tensors;
}

class SavedPlaces {
 public:
  explicit SavedPlaces(Places places) : offsets_(std::exchange(places.offsets, {})), rest_(std::move(places)) {}
  Places get() const { return {rest_.array, rest_.shape, rest_.strides, offsets_.get()}; }

 private:
  Saved offsets_;
  Places rest_;
};

// An operand, which may be absent, in the type that the result whose gradient is g was computed in.
Tensor as_computed(Input x, Input g) { return x ? cast(x, compute_type(g.dtype())) : x; }

}  // namespace

Tensor with_gradient(const Tensor& result, std::initializer_list<Tensor> inputs, GradientRule rule) {
  if (!tracks(inputs)) return result;
  return record(result, inputs, [rule = std::move(rule), saved = save_all(inputs)](Input g, size_t input, Input) {
    std::vector<Tensor> operands = restore_all(saved);
    for (Tensor& x : operands) x = as_computed(x, g);
    return rule(widened(g), input, operands);
  });
}

Tensor with_gradient(const Tensor& result, Input x, std::function<Tensor(Input, Input)> rule) {
  if (!tracks({x})) return result;
  return record(result, {x}, [rule = std::move(rule), saved = Saved(x)](Input g, size_t, Input) {
    return rule(widened(g), as_computed(saved.get(), g));
  });
}

Tensor derive_constant(const Tensor& result, std::span<const Tensor> inputs) {
  if (!tracks(inputs)) return result;
  std::vector<Dims> sizes;
  for (Input input : inputs) sizes.push_back(input.sizes());
  return record(result, inputs, [sizes](Input g, size_t input, Input) { return full(sizes[input], 0, g.dtype()); });
}

Tensor refuse_derivative(const Tensor& result, std::span<const Tensor> inputs, const std::string& what) {
  const auto is_empty = [](Input x) { return x.numel() == 0; };
  if (!tracks(inputs) || is_empty(result) || std::ranges::all_of(inputs, is_empty)) {
    return derive_constant(result, inputs);
  }
  return record(result, inputs, [what, stack = CallFrame::stack()](Input, size_t, Input) -> Tensor {
    throw Error(kUnsupported, format("the derivative of {} is not supported", what), stack);
  });
}

Tensor derive_elementwise(const Tensor& result, Prim prim, std::span<const Tensor> operands) {
  if (!is_floating(result.dtype()) || !tracks(operands)) return result;
  Input a = operands[0];
  if (prim == Prim::Max || prim == Prim::Min) return break_ties(result, prim, a, operands[1], Tie::Shared);
  if (is_steplike(prim)) return derive_constant(result, operands);
  if (prim == Prim::Add || prim == Prim::Sub || prim == Prim::Neg || prim == Prim::Copy) {
    return record(result, operands, [prim](Input g, size_t input, Input) {
      return prim == Prim::Neg || (prim == Prim::Sub && input == 1) ? -g : g;
    });
  }
  if (prim == Prim::Select) {
    return record(result, operands.subspan(1), [condition = Saved(detached(a))](Input g, size_t input, Input) {
      return input == 0 ? where(condition.get(), g, 0) : where(condition.get(), 0, g);
    });
  }
  if (operands.size() == 1) {
    const bool from_result = has_slope_from_result(prim);
    const auto rule = [prim, x = from_result ? Saved() : Saved(a)](Input g, size_t, Input kept) {
      return unary_gradient(prim, widened(g), as_computed(kept ? kept : x.get(), g));
    };
    return record(result, operands, rule, from_result);
  }
  Input b = operands[1];
  const bool multiplies = prim == Prim::Mul || prim == Prim::Fma;
  return record(result, operands,
                [prim, first = multiplies || prim == Prim::Div ? save_for(a, b) : Saved(a),
                 second = multiplies ? save_for(b, a) : Saved(b)](Input g, size_t input, Input) {
                  if (input == 2) return g;
                  return binary_gradient(prim, widened(g), input == 0, as_computed(first.get(), g),
                                         as_computed(second.get(), g));
                });
}

Tensor break_ties(const Tensor& result, Prim prim, Input a, Input b, Tie tie) {
  if (!tracks({a, b})) return result;
  // Where the second wins ties, the result tells as much as the first does, and is more often kept anyway.
  const bool from_result = tie == Tie::Second;
  const auto rule = [prim, from_result, first = from_result ? Saved() : Saved(a), second = Saved(b)](
                        Input g, size_t input, Input kept) {
    const Tensor x = kept ? kept : first.get();
    const Tensor y = second.get();
    const auto below = [&](Input left, Input right) { return prim == Prim::Max ? left < right : left > right; };
    if (!from_result) return where(input == 0 ? below(x, y) : below(y, x), 0, where(eq(x, y), g * 0.5, g));
    return input == 0 ? where(eq(x, y), 0, g) : where(eq(x, y), g, 0);
  };
  const bool gates = from_result && b.rank() == 0;
  return with_role(record(result, {a, b}, rule, from_result),
                   gates ? AutogradNode::Role::Masks : AutogradNode::Role::Other);
}

Tensor derive_copy(const Tensor& result, Input x) {
  return tracks({x}) ? record(result, {x}, [](Input g, size_t, Input) { return g; }) : result;
}

Tensor derive_reduction(const Tensor& result, Prim reduction, Input x, const Dims& axes, Tie tie) {
  if (!tracks({x})) return result;
  const bool is_extreme = reduction == Prim::ReduceMax || reduction == Prim::ReduceMin;
  const auto rule = [=, sizes = x.sizes(), saved = reduction == Prim::ReduceSum ? Saved() : Saved(x)](
                        Input gradient, size_t, Input kept) {
    const Tensor g = with_axes(gradient, sizes, axes);
    if (is_extreme) return extreme_gradient(g, saved.get(), with_axes(kept, sizes, axes), axes, tie);
    return reduction == Prim::ReduceSum ? expand(g, sizes) : g * product_of_others(saved.get(), axes);
  };
  return record(result, {x}, rule, is_extreme);
}

Tensor derive_scan(const Tensor& result, Prim reduction, Input x, int64_t axis) {
  if (!tracks({x})) return result;
  if (reduction == Prim::ReduceSum) {
    return record(result, {x}, [axis](Input g, size_t, Input) { return sums_from_the_end(g, axis); });
  }
  if (reduction != Prim::ReduceProd) return refuse_derivative(result, {&x, 1}, "a running extreme");
  const auto rule = [axis, saved = Saved(x)](Input g, size_t, Input kept) {
    return running_product_gradient(g, saved.get(), kept, axis);
  };
  return record(result, {x}, rule, true);
}

Tensor derive_pad(const Tensor& result, Input x, const Dims& start) {
  if (!tracks({x})) return result;
  return record(result, {x}, [start, sizes = x.sizes()](Tensor g, size_t, Input) {
    for (int64_t axis = 0; axis < g.rank(); ++axis) g = slice(g, axis, start[axis], start[axis] + sizes[axis]);
    return g;
  });
}

Tensor derive_concat(const Tensor& result, std::span<const Tensor> parts, int64_t axis) {
  if (!tracks(parts)) return result;
  std::vector<int64_t> starts{0};
  for (Input part : parts) starts.push_back(starts.back() + part.sizes()[axis]);
  return record(result, parts,
                [=](Input g, size_t input, Input) { return slice(g, axis, starts[input], starts[input + 1]); });
}

Tensor derive_gather(const Tensor& result, Input x, const Places& places) {
  if (!tracks({x})) return result;
  return record(result, {x}, [saved = SavedPlaces(places)](Input g, size_t, Input) {
    const Places at = saved.get();
    return scatter(full(at.array, 0, compute_type(g.dtype())), at, g, Prim::Add);
  });
}

Tensor derive_scatter(const Tensor& result, Input x, const Places& places, Input values, Prim combiner) {
  if (!tracks({x, values})) return result;
  if (combiner == Prim::Mul) return refuse_derivative(result, std::array{x, values}, "a scatter that multiplies");
  const bool is_extreme = combiner == Prim::Max || combiner == Prim::Min;
  const auto rule = [combiner, is_extreme, saved = SavedPlaces(places),
                     rivals = is_extreme ? save_all(std::array{x, values}) : std::vector<Saved>()](
                        Input g, size_t input, Input kept) {
    const Places at = saved.get();
    if (!is_extreme) {
      if (input == 1) return gather(g, at);
      return combiner == Prim::Add ? g : scatter(g, at, number(0), Prim::Copy);
    }
    const Tensor stays = eq(rivals[0].get(), kept);
    const Tensor wins = eq(rivals[1].get(), gather(kept, at));
    const Tensor share = g / scatter(cast(stays, g.dtype()), at, wins, Prim::Add);
    return input == 0 ? share * stays : gather(share, at) * wins;
  };
  return record(result, {x, values}, rule, is_extreme);
}

Tensor derive_matmul(const Tensor& result, Input a, Input b) {
  if (!tracks({a, b})) return result;
  const bool shares_weight = b.rank() == 2;
  const bool is_transposed = b.strides()[b.rank() - 2] == 1;
  return record(result, {a, b}, [=, left = save_for(a, b), right = save_for(b, a)](Tensor g, size_t input, Input) {
    if (input == 0) return batched_matmul(g, transpose(right.get(), -1, -2));
    Tensor rows = left.get();
    if (shares_weight) {
      const int64_t count = product(g.sizes().slice(0, g.rank() - 1));
      rows = reshape(rows, {count, rows.size(-1)});
      g = reshape(g, {count, g.size(-1)});
    }
    // The gradient comes out laid out as the weight is.
    return is_transposed ? transpose(batched_matmul(transpose(g, -1, -2), rows), -1, -2)
                         : batched_matmul(transpose(rows, -1, -2), g);
  });
}

}  // namespace rl
