// Each entry of the sparse matrix scales a row of the dense one, which is scattered to the entry's row of the result.
#include "ops/linalg/sparse.h"

#include "autograd/derivatives.h"
#include "ops/python/python.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Given = const Value&;

Value flipped(Given matrix) { return call_operator("aten::t", {matrix}); }

Value product_by_columns(Given a, Given b) { return flipped(call_operator("aten::mm", {flipped(b), flipped(a)})); }

// PyTorch's sparse products take dense matrices too.
const Operators operators{
    {"_sparse_mm(Tensor sparse, Tensor dense) -> Tensor", product_by_columns, OnComplex::AsItIs},
    {"_sparse_mm(Tensor sparse, Tensor dense, str reduce) -> Tensor",
     +[]() -> Value { fail("sparse.mm: with a reduction, the first matrix must be in the CSR format"); }},
    {"_sparse_addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
     +[](Given addend, Given a, Given b, Given beta, Given alpha) {
       std::vector<Value> values{addend, a, b, beta, alpha};
       const Symbol keywords[] = {Symbol("beta"), Symbol("alpha")};
       return find_operator("aten::addmm").call({values, keywords});
     },
     OnComplex::AsItIs},
};

}  // namespace

Tensor rows_from_starts(const Tensor& starts, int64_t count) {
  const Tensor later = checked_index({"sparse.mm", kRuntimeError}, slice(starts, 0, 1, INT64_MAX), 0, count + 1);
  const Tensor begun = scatter(full({count + 1}, 0, DType::Int64), std::vector{later}, number(1), Prim::Add);
  return scan(Prim::ReduceSum, slice(begun, 0, 0, count), 0);
}

Tensor sparse_product(const SparseMatrix& matrix, const Tensor& dense, std::string_view reduction) {
  if (dense.size(0) != matrix.width || dense.dtype() != matrix.values.dtype()) {
    fail("a sparse matrix {}{} cannot be multiplied by {}{}", matrix.values.dtype(), Dims{matrix.height, matrix.width},
         dense.dtype(), dense.sizes());
  }
  const IndexRule rule{"sparse.mm", kRuntimeError};
  const std::vector rows{checked_index(rule, matrix.rows, 0, matrix.height)};
  const Tensor terms = widened(take_slices(dense, 0, checked_index(rule, matrix.columns, 1, matrix.width))) *
                       with_trailing_axes(matrix.values, dense.rank() - 1);
  const Prim combiner = reduction == "amax" ? Prim::Max : reduction == "amin" ? Prim::Min : Prim::Add;
  const Scalar start = combiner == Prim::Add   ? Scalar(0)
                       : combiner == Prim::Max ? Scalar::lowest(terms.dtype())
                                               : Scalar::highest(terms.dtype());
  Tensor result =
      scatter(full(replace_axes(dense, 0, 1, {matrix.height}), start, terms.dtype()), rows, terms, combiner);
  if (reduction != "sum") {
    const Tensor counts = with_trailing_axes(
        scatter(full({matrix.height}, 0, DType::Int64), rows, number(1), Prim::Add), dense.rank() - 1);
    result = reduction == "mean" ? result / maximum(counts, 1) : where(counts > 0, result, 0);
  }
  result = cast(result, dense.dtype());
  return matrix.values.numel() == 0 ? derive_constant(result, {&dense, 1}) : result;
}

}  // namespace rl
