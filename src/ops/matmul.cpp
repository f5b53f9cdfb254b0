// Products of matrices and vectors.
#include "ops/layers.h"

namespace rl {
namespace {

using Input = const Tensor&;

void check_dtypes(std::string_view op, Input a, Input b) {
  if (a.dtype() != b.dtype()) fail("{} needs operands of the same dtype, but got {} and {}", op, a.dtype(), b.dtype());
}

// A vector is a row on the left and a column on the right, and that axis is dropped again.
Tensor matmul(Input a, Input b) {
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
  const Tensor term = scaled(strict_product(op, widened(a), a_rank, widened(b), b_rank), alpha);
  const Tensor base = expand(addend, term.sizes());
  return cast(beta.to_bool() ? laid_out(term + scaled(widened(base), beta), false) : term, a.dtype());
}

Tensor outer(Input a, Input b) {
  check_rank("outer", "the first operand", a, 1);
  check_rank("outer", "the second operand", b, 1);
  return unsqueeze(a, 1) * b;
}

const Operators operators{
    {"matmul(Tensor self, Tensor other) -> Tensor", matmul},
    {"mm(Tensor self, Tensor mat2) -> Tensor", +[](Input a, Input b) { return strict_product("mm", a, 2, b, 2); }},
    {"bmm(Tensor self, Tensor mat2) -> Tensor", +[](Input a, Input b) { return strict_product("bmm", a, 3, b, 3); }},
    {"mv(Tensor self, Tensor vec) -> Tensor", +[](Input a, Input b) { return strict_product("mv", a, 2, b, 1); }},
    {"dot(Tensor self, Tensor tensor) -> Tensor", +[](Input a, Input b) { return strict_product("dot", a, 1, b, 1); }},
    {"outer(Tensor self, Tensor vec2) -> Tensor", outer},
    {"addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1) -> Tensor", add_product<2, 1>},
    {"addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> Tensor", add_product<2, 2>},
    {"baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
     add_product<3, 3>},
    {"linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", linear},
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
  const Tensor result = matmul(widened(x), transpose(widened(weight), 0, -1));
  if (!bias) return cast(result, x.dtype());
  check_dtypes("linear", x, bias);
  if (broadcast_shapes(result.sizes(), bias.sizes()) != result.sizes()) {
    fail("linear: bias {} does not fit a result of shape {}", bias.sizes(), result.sizes());
  }
  return cast(result + widened(bias), x.dtype());
}

}  // namespace rl
