#include "sparse_products.h"

#include "border.h"
#include "foreign.h"
#include "graph/math.h"
#include "graph/recorder.h"
#include "graph/views.h"
#include "ops/linalg/sparse.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

constexpr std::string_view kProducts[] = {"aten::mm", "aten::spmm", "aten::_sparse_mm", "aten::mv", "aten::matmul"};
constexpr std::string_view kAddedProducts[] = {"aten::addmm", "aten::_sparse_addmm"};

struct SparseOperand {
  SparseMatrix matrix;
  bool is_compressed;
};

std::optional<SparseOperand> sparse_operand(const Value& value) {
  const nb::handle tensor = origin_of_foreign(value);
  if (!tensor) return std::nullopt;
  Watcher::spoil_current();
  return in_python([&]() -> std::optional<SparseOperand> {
    const nb::object parts = border_function("sparse_parts")(tensor, grad_enabled());
    if (parts.is_none()) return std::nullopt;
    const auto part = [&](int place) { return Border::current().to_value(parts[place]).as_tensor(); };
    SparseOperand operand{{part(0), part(1), part(2), nb::cast<int64_t>(parts[3]), nb::cast<int64_t>(parts[4])},
                          nb::cast<bool>(parts[5])};
    if (operand.is_compressed) operand.matrix.rows = rows_from_starts(operand.matrix.rows, part(2).numel());
    return operand;
  });
}

// The rank of a real, floating tensor on the CPU. Otherwise 0.
int64_t dense_rank(const Value& value) {
  if (!value.is_tensor() || value.is_complex_tensor() || value.is_quantized_tensor()) return 0;
  const Tensor x = value.as_tensor();
  return is_floating(x.dtype()) && !is_gpu(x.device()) ? x.rank() : 0;
}

std::optional<Value> product(const Operator& op, const Value& a, const Value& b) {
  const bool is_general = op.name() == "aten::matmul";
  const int64_t rank = op.name() == "aten::mv" || (is_general && dense_rank(b) == 1) ? 1 : 2;
  if (const std::optional<SparseOperand> left = dense_rank(b) == rank ? sparse_operand(a) : std::nullopt) {
    return sparse_product(left->matrix, b.as_tensor(), "sum");
  }
  const std::optional<SparseOperand> right = rank == 2 && dense_rank(a) == 2 ? sparse_operand(b) : std::nullopt;
  if (!right) return std::nullopt;
  const Tensor result =
      transpose(sparse_product(right->matrix.transposed(), transpose(a.as_tensor(), 0, 1), "sum"), 0, 1);
  return right->is_compressed ? contiguous_copy(result) : result;
}

// The gradient of an extreme is left to PyTorch, which gives it to the first of several equal terms.
std::optional<Value> reduced_product(const Value& a, const Value& b, const std::string& reduction) {
  if (dense_rank(b) != 2) return std::nullopt;
  const bool is_extreme = reduction == "amax" || reduction == "amin";
  if (is_extreme ? tracks({b.as_tensor()}) : reduction != "sum" && reduction != "mean") return std::nullopt;
  const std::optional<SparseOperand> left = sparse_operand(a);
  if (!left || !left->is_compressed) return std::nullopt;
  return sparse_product(left->matrix, b.as_tensor(), reduction);
}

std::optional<Value> added_product(const Operator& op, Arguments arguments) {
  Value beta = 1;
  Value alpha = 1;
  for (size_t k = 0; k < arguments.keywords.size(); ++k) {
    const Symbol name = arguments.keywords[k];
    const Value& factor = arguments.values[3 + k];
    if ((name != "beta" && name != "alpha") || !factor.is_number()) return std::nullopt;
    (name == "beta" ? beta : alpha) = factor;
  }
  if (dense_rank(arguments.values[0]) == 0) return std::nullopt;
  const std::optional<Value> term = product(op, arguments.values[1], arguments.values[2]);
  if (!term) return std::nullopt;
  const Tensor scaled = contiguous_copy(term->as_tensor() * alpha.as_scalar());
  const Tensor addend = expand(arguments.values[0].as_tensor(), scaled.sizes());
  if (addend.dtype() != scaled.dtype()) fail("addmm: {} cannot be added to {}", addend.dtype(), scaled.dtype());
  return beta.as_float() == 0 ? scaled : scaled + addend * beta.as_scalar();
}

}  // namespace

std::optional<Value> multiply_sparse(const Operator& op, Arguments arguments) {
  if (Context::current().host_mode || Recorder::current().mode.autocast.is_any_enabled()) return std::nullopt;
  const std::span<const Value> values = arguments.values;
  const std::string_view name = op.name().text();
  if (std::ranges::count(kAddedProducts, name) > 0 && arguments.positional_count() == 3) {
    return added_product(op, arguments);
  }
  if (name == "aten::_sparse_mm" && values.size() == 3 && arguments.positional_count() >= 2 && values[2].is_str()) {
    return reduced_product(values[0], values[1], values[2].as_str());
  }
  const bool is_product = std::ranges::count(kProducts, name) > 0 && values.size() == 2 && arguments.keywords.empty();
  return is_product ? product(op, values[0], values[1]) : std::nullopt;
}

}  // namespace rl
