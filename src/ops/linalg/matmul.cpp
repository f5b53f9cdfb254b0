// Products of matrices and vectors.
#include "autograd/derivatives.h"
#include "ops/linalg/linear_systems.h"
#include "ops/nn/layers.h"
#include "ops/tensor/creation.h"
#include "ops/tensor/rearranging.h"
#include "ops/tensor/reductions.h"
#include "runtime/autocast.h"

namespace rl {
namespace {

using Input = const Tensor&;

void check_dtypes(std::string_view op, Input a, Input b) {
  if (a.dtype() != b.dtype()) fail("{} needs operands of the same dtype, but got {} and {}", op, a.dtype(), b.dtype());
}

// The product of operands that must have these ranks, and do not broadcast.
Tensor strict_product(std::string_view op, Input a, int64_t a_rank, Input b, int64_t b_rank) {
  check_rank(op, "the first operand", a, a_rank);
  check_rank(op, "the second operand", b, b_rank);
  if (a_rank == 3 && a.size(0) != b.size(0)) fail("{}: batches {} and {} differ in length", op, a.sizes(), b.sizes());
  return matmul(a, b);
}

// beta * addend + alpha * (a @ b). A beta of 0 ignores the addend, NaNs and all.
template <int64_t a_rank, int64_t b_rank>
Tensor add_product(Input addend, Input a, Input b, Scalar beta, Scalar alpha) {
  const std::string_view op = a_rank == 3 ? "baddbmm" : b_rank == 2 ? "addmm" : "addmv";
  check_dtypes(op, a, b);
  check_dtypes(op, addend, a);
  const auto scaled = [](Input x, Scalar factor) {
    return factor.to_double() == 1 ? x : apply(Prim::Mul, x.dtype(), {x, number(factor)});
  };
  const Tensor term = scaled(widened(strict_product(op, as_factor(a), a_rank, as_factor(b), b_rank)), alpha);
  const Tensor base = expand(addend, term.sizes());
  return cast(beta.to_bool() ? laid_out(term + scaled(widened(base), beta), false) : term, a.dtype());
}

Tensor outer(Input a, Input b) {
  check_rank("outer", "the first operand", a, 1);
  check_rank("outer", "the second operand", b, 1);
  return unsqueeze(a, 1) * b;
}

Tensor addr(Input addend, Input a, Input b, Scalar beta, Scalar alpha) {
  const Tensor term = outer(a, b);
  const DType dtype = promote_types(addend.dtype(), term.dtype());
  const auto scaled = [&](Input x, Scalar factor) { return apply(Prim::Mul, dtype, {x, number(factor)}); };
  const Tensor base = expand(addend, term.sizes());
  return beta.to_bool() ? scaled(base, beta) + scaled(term, alpha) : scaled(term, alpha);
}

// The sum of a batch of products is one product, over the batch and the depth together.
Tensor addbmm(Input addend, Input a, Input b, Scalar beta, Scalar alpha) {
  if (a.rank() != 3 || b.rank() != 3 || a.size(0) != b.size(0) || a.size(2) != b.size(1)) {
    fail("addbmm: batches {} and {} cannot be multiplied", a.sizes(), b.sizes());
  }
  return add_product<2, 2>(addend, flatten(transpose(a, 0, 1), 1, 2), flatten(b, 0, 1), beta, alpha);
}

Tensor vecdot(Input a, Input b, int64_t axis) {
  check_dtypes("vecdot", a, b);
  return cast(sum_over(real_input("vecdot", a) * b, {axis}), a.dtype());
}

Tensor cross_along(Input a, Input b, int64_t axis) {
  check_dtypes("cross", a, b);
  if (a.rank() != b.rank() || a.size(axis) != 3 || b.size(axis) != 3) {
    fail("cross: shapes {} and {} must have one rank, and size 3 at dimension {}", a.sizes(), b.sizes(), axis);
  }
  const auto term = [&](int64_t i, int64_t j) { return widened(slice(a, axis, i, i + 1)) * slice(b, axis, j, j + 1); };
  return cast(concat(std::vector{term(1, 2) - term(2, 1), term(2, 0) - term(0, 2), term(0, 1) - term(1, 0)}, axis),
              a.dtype());
}

Tensor cross(Input a, Input b, std::optional<int64_t> axis) {
  if (!axis && !a.sizes().contains(3)) fail("cross: shape {} has no dimension of size 3", a.sizes());
  return cross_along(a, b, axis.value_or(std::ranges::find(a.sizes(), 3) - a.sizes().begin()));
}

Tensor kron(Input a, Input b) {
  Dims outside;
  Dims inside;
  Dims shape;
  for (int64_t axis = -std::max(a.rank(), b.rank()); axis < 0; ++axis) {
    const int64_t blocks = axis < -a.rank() ? 1 : a.size(axis);
    const int64_t size = axis < -b.rank() ? 1 : b.size(axis);
    outside.append({blocks, 1});
    inside.append({1, size});
    shape.push_back(check_shape({blocks, size}));
  }
  return view(as_contiguous(view(a, outside) * view(b, inside)), shape);
}

Tensor matrix_power(Input x, int64_t exponent) {
  if (x.rank() < 2 || x.size(-1) != x.size(-2)) fail("matrix_power: shape {} does not hold square matrices", x.sizes());
  if (exponent < 0) return matrix_power(inverse(x), -std::max(exponent, -INT64_MAX));
  const Tensor steps = iota(x.size(-1));
  if (exponent == 0) {
    const Tensor identity = cast(eq(unsqueeze(steps, 1), steps), x.dtype());
    return derive_constant(contiguous_copy(expand(identity, x.sizes())), {&x, 1});
  }
  if (exponent == 1) return contiguous_copy(x);
  const Tensor half = matrix_power(x, exponent / 2);
  return exponent % 2 == 0 ? matmul(half, half) : matmul(matmul(half, half), x);
}

// Multiplies in the order that takes the fewest operations.
Tensor chain_product(const std::vector<Tensor>& factors) {
  const size_t count = factors.size();
  std::vector<double> extents{factors[0].rank() == 1 ? 1 : static_cast<double>(factors[0].size(0))};
  for (Input x : factors) extents.push_back(static_cast<double>(x.size(-1)));
  if (factors.back().rank() == 1) extents.back() = 1;
  // For each run of factors, its cost and the last factor of its left part.
  std::vector<std::vector<std::pair<double, size_t>>> best(count, std::vector<std::pair<double, size_t>>(count));
  for (size_t last = 1; last < count; ++last) {
    for (size_t first = last; first-- > 0;) {
      for (size_t cut = first; cut < last; ++cut) {
        const double cost =
            best[first][cut].first + best[cut + 1][last].first + extents[first] * extents[cut + 1] * extents[last + 1];
        // PyTorch takes a tie among three from the left, and among more from the right.
        const double least = best[first][last].first;
        if (cut == first || cost < least || (count == 3 && cost == least)) best[first][last] = {cost, cut};
      }
    }
  }
  const std::function<Tensor(size_t, size_t)> product_of = [&](size_t first, size_t last) {
    const size_t cut = best[first][last].second;
    return first == last ? factors[first] : matmul(product_of(first, cut), product_of(cut + 1, last));
  };
  return product_of(0, count - 1);
}

Tensor multi_dot(const std::vector<Tensor>& factors) {
  if (factors.size() < 2) fail("multi_dot needs at least 2 tensors, but got {}", factors.size());
  for (const Tensor& x : factors) {
    const bool at_end = &x == &factors.front() || &x == &factors.back();
    if (!at_end || x.rank() != 1) check_rank("multi_dot", "each factor", x, 2);
  }
  return chain_product(factors);
}

// A product for each group, as for a mixture of experts. An operand with three axes has a matrix for each. The offsets
// cut the other's rows or columns, or the depth of two plain matrices, and what lies past the last belongs to no group.
Tensor grouped_mm(Input a, Input b, Input offsets, Input bias, std::optional<DType> wanted) {
  const bool is_batch = a.rank() == 3 && b.rank() == 3;
  if (std::min(a.rank(), b.rank()) < 2 || std::max(a.rank(), b.rank()) > 3 || is_batch == static_cast<bool>(offsets)) {
    fail("grouped_mm: shapes {} and {} need 2 or 3 dimensions, and offsets unless both have 3", a.sizes(), b.sizes());
  }
  if (bias || wanted.value_or(a.dtype()) != a.dtype()) fail("grouped_mm takes no bias, and no other out_dtype");
  if (is_batch) return strict_product("grouped_mm", a, 3, b, 3);
  const int64_t groups = a.rank() == 3 ? a.size(0) : b.rank() == 3 ? b.size(0) : offsets.numel();
  if (offsets.sizes() != Dims{groups} || offsets.dtype() != DType::Int32) {
    fail("grouped_mm: the offsets must be int32[{}], not {}{}", groups, offsets.dtype(), offsets.sizes());
  }
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t end : integers_of(offsets)) {
    if (end < start) fail("grouped_mm: the offsets must rise from 0, but {} follows {}", end, start);
    const int64_t group = std::ssize(parts);
    const Tensor left = a.rank() == 3 ? select(a, 0, group) : slice(a, b.rank() == 3 ? 0 : 1, start, end);
    const Tensor right = b.rank() == 3 ? select(b, 0, group) : slice(b, a.rank() == 3 ? 1 : 0, start, end);
    parts.push_back(matmul(left, right));
    start = end;
  }
  if (a.rank() == b.rank()) return stack(parts, 0);
  const int64_t axis = a.rank() == 3 ? 1 : 0;
  const Tensor joined = cat(parts, axis);
  return pad_axis(joined, axis, 0, (a.rank() == 3 ? b : a).size(axis) - joined.size(axis));
}

Tensor int_mm(Input a, Input b) {
  check_rank("_int_mm", "the first operand", a, 2);
  check_rank("_int_mm", "the second operand", b, 2);
  if ((a.dtype() != DType::Int8 && a.dtype() != DType::UInt8) || b.dtype() != DType::Int8) {
    fail("_int_mm takes int8 or uint8 times int8, not {} times {}", a.dtype(), b.dtype());
  }
  return widening_matmul(a, b);
}

Tensor int8_weight_mm(Input x, Input weight, Input scales) {
  check_rank("_weight_int8pack_mm", "the input", x, 2);
  check_rank("_weight_int8pack_mm", "the weight", weight, 2);
  if (compute_type(x.dtype()) != DType::Float32 || weight.dtype() != DType::Int8 ||
      scales.sizes() != Dims{weight.size(0)}) {
    fail(
        "_weight_int8pack_mm takes floats of at most 32 bits, an int8 weight and a scale for each of its rows, not {}, "
        "{}{} and scales {}",
        x.dtype(), weight.dtype(), weight.sizes(), scales.sizes());
  }
  check_dtypes("_weight_int8pack_mm", x, scales);
  return cast(matmul(widened(x), transpose(cast(weight, DType::Float32), 0, 1)) * widened(scales), x.dtype());
}

const Operators operators{
    {"_int_mm(Tensor self, Tensor mat2) -> Tensor", int_mm, kReadsAnywhere | kExactOut},
    {"_weight_int8pack_mm(Tensor self, Tensor mat2, Tensor scales) -> Tensor", int8_weight_mm},
    {"_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, ScalarType? out_dtype=None) -> "
     "Tensor",
     grouped_mm},
    {"matmul(Tensor self, Tensor other) -> Tensor", matmul, kReadsAnywhere | kExactOut | OnComplex::Product},
    {"mm(Tensor self, Tensor mat2) -> Tensor", +[](Input a, Input b) { return strict_product("mm", a, 2, b, 2); },
     kReadsAnywhere | kExactOut | OnComplex::Product},
    {"bmm(Tensor self, Tensor mat2) -> Tensor", +[](Input a, Input b) { return strict_product("bmm", a, 3, b, 3); },
     kReadsAnywhere | kExactOut | OnComplex::Product},
    {"mv(Tensor self, Tensor vec) -> Tensor", +[](Input a, Input b) { return strict_product("mv", a, 2, b, 1); },
     kReadsAnywhere | kExactOut | OnComplex::Product},
    {"dot(Tensor self, Tensor tensor) -> Tensor", +[](Input a, Input b) { return strict_product("dot", a, 1, b, 1); },
     kExactOut | OnComplex::Product},
    {"outer(Tensor self, Tensor vec2) -> Tensor", outer, OnComplex::PromotingProduct},
    {"addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1) -> Tensor", add_product<2, 1>,
     kReadsAnywhere | kExactOut | OnComplex::AddedProduct},
    {"addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> Tensor", add_product<2, 2>,
     kReadsAnywhere | kExactOut | OnComplex::AddedProduct},
    {"baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
     add_product<3, 3>, kReadsAnywhere | kExactOut | OnComplex::AddedProduct},
    {"linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", linear, kExactOut | OnComplex::Product},
    {"linalg_matmul(Tensor self, Tensor other) -> Tensor", matmul, OnComplex::Product},
    {"vdot(Tensor self, Tensor other) -> Tensor", +[](Input a, Input b) { return strict_product("vdot", a, 1, b, 1); },
     kExactOut | OnComplex::InnerProduct},
    {"ger(Tensor self, Tensor vec2) -> Tensor", outer, OnComplex::PromotingProduct},
    {"addr(Tensor self, Tensor vec1, Tensor vec2, *, Scalar beta=1, Scalar alpha=1) -> Tensor", addr,
     OnComplex::AddedProduct},
    {"addbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> Tensor", addbmm,
     kReadsAnywhere | kExactOut | OnComplex::AddedProduct},
    {"linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor", vecdot, kExactOut | OnComplex::InnerProduct},
    {"cross(Tensor self, Tensor other, int? dim=None) -> Tensor", cross,
     kReadsAnywhere | kExactOut | OnComplex::Product},
    {"linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor", cross_along,
     kReadsAnywhere | kExactOut | OnComplex::Product},
    {"kron(Tensor self, Tensor other) -> Tensor", kron, OnComplex::PromotingProduct},
    {"matrix_power(Tensor self, int n) -> Tensor", matrix_power},
    {"linalg_matrix_power(Tensor self, int n) -> Tensor", matrix_power},
    {"linalg_multi_dot(Tensor[] tensors) -> Tensor", multi_dot, kExactOut | OnComplex::Product},
};

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  if (x.rank() == 0 || weight.rank() == 0 || weight.rank() > 2) {
    fail("linear: input {} needs at least one dimension, and weight {} one or two", x.sizes(), weight.sizes());
  }
  if (x.size(-1) != weight.size(-1)) {
    const std::string_view hint = x.size(-1) == weight.size(0) ? "; weight must be [out, in], so try weight.t()" : "";
    fail("linear: input {} has {} features, but weight {} expects {}{}", x.sizes(), x.size(-1), weight.sizes(),
         weight.size(-1), hint);
  }
  check_dtypes("linear", x, weight);
  const Tensor result = matmul(as_factor(x), transpose(as_factor(weight), 0, -1));
  if (!bias) return cast(result, x.dtype());
  check_dtypes("linear", x, bias);
  if (broadcast_shapes(result.sizes(), bias.sizes()) != result.sizes()) {
    fail("linear: bias {} does not fit a result of shape {}", bias.sizes(), result.sizes());
  }
  return cast(widened(result) + widened(bias), x.dtype());
}

// A vector is a row on the left and a column on the right, and that axis is dropped again.
Tensor matmul(Input left, Input right) {
  const Tensor a = autocast_factor(left);
  const Tensor b = autocast_factor(right);
  if (a.rank() == 0 || b.rank() == 0) {
    fail("matmul: both operands need at least one dimension, but have shapes {} and {}", a.sizes(), b.sizes());
  }
  if (a.rank() > 1 && b.rank() > 1) return batched_matmul(a, b);
  if (a.size(-1) != b.size(b.rank() == 1 ? 0 : -2)) {
    fail("matmul: shapes {} and {} cannot be multiplied", a.sizes(), b.sizes());
  }
  Tensor result = batched_matmul(a.rank() == 1 ? unsqueeze(a, 0) : a, b.rank() == 1 ? unsqueeze(b, 1) : b);
  if (a.rank() == 1) result = select(result, -2, 0);
  return b.rank() == 1 ? select(result, -1, 0) : result;
}

}  // namespace rl
