// Products through cuBLASLt. Its matrices lie column by column, so it is asked for the transposed result, which is ours
// row by row: (left @ right)' = right' @ left'. Its A is our right operand, and its bias runs along our rows.
#include <bit>
#include <map>

#include "backends/cuda/lowering.h"
#include "backends/cuda/vendor_step.h"

namespace rl::cuda {
namespace {

int type_code(DType dtype) {
  switch (dtype) {
    case DType::Float16: return blas::kFloat16;
    case DType::BFloat16: return blas::kBFloat16;
    case DType::Float32: return blas::kFloat32;
    default: return blas::kFloat64;
  }
}

// The library checks the size of each attribute, so the value's type matters.
template <class Setter, class Value>
void set(const Setter& setter, const Owned& object, int attribute, Value value) {
  setter(object.get(), attribute, &value, sizeof(value));
}

Owned describe(DType dtype, const Dims& shape, const MatrixLayout& layout) {
  const Blas& api = cublas();
  const int64_t rows = shape[layout.is_by_columns ? 1 : 2];
  const int64_t columns = shape[layout.is_by_columns ? 2 : 1];
  Owned matrices = make_owned(api.cublasLtMatrixLayoutCreate, api.cublasLtMatrixLayoutDestroy, type_code(dtype), rows,
                              columns, layout.leading_stride);
  if (shape[0] == 1) return matrices;
  set(api.cublasLtMatrixLayoutSetAttribute, matrices, blas::kBatchCount, static_cast<int32_t>(shape[0]));
  set(api.cublasLtMatrixLayoutSetAttribute, matrices, blas::kBatchStride, layout.batch_stride);
  return matrices;
}

class Product final : public VendorStep {
 public:
  Product(Context& context, const Graph& graph, const Node& node, const Queue& queue)
      : context_(context), call_(node.get<VendorCall>()), dtype_(node.dtype) {
    // As NVIDIA advises: Hopper's kernels want more.
    workspace_bytes = context.capability >= 90 ? 32 << 20 : 4 << 20;
    const DType factors = graph[node.operands[0]].dtype;
    const int compute = factors == DType::Float64                                 ? blas::kInFloat64
                        : factors == DType::Float32 && queue.allows_tf32_products ? blas::kInTf32
                                                                                  : blas::kInFloat32;
    product_ = make_owned(api_.cublasLtMatmulDescCreate, api_.cublasLtMatmulDescDestroy, compute,
                          type_code(compute_type(dtype_)));
    const auto describe_operand = [&](NodeId id, int transposes) {
      const MatrixLayout layout = *MatrixLayout::of(graph[id].shape, graph.map_of(id).strides);
      set(api_.cublasLtMatmulDescSetAttribute, product_, transposes, int32_t{layout.is_by_columns});
      return describe(factors, graph[id].shape, layout);
    };
    right_ = describe_operand(node.operands[1], blas::kTransposesA);
    left_ = describe_operand(node.operands[0], blas::kTransposesB);
    Dims shape = graph[node.operands[0]].shape;
    shape[2] = graph[node.operands[1]].shape[2];
    result_ = describe(dtype_, shape, {false, shape[2], shape[1] * shape[2]});
    if (call_.has_bias) set(api_.cublasLtMatmulDescSetAttribute, product_, blas::kEpilogue, blas::kBiasEpilogue);
  }

  void enqueue(std::span<const int64_t> addresses, Handle stream) override {
    void* const result = as_pointer(addresses[addresses.size() - 2]);
    const void* const addend = call_.has_addend ? as_pointer(addresses[2 + call_.has_bias]) : result;
    if (call_.has_bias) {
      set(api_.cublasLtMatmulDescSetAttribute, product_, blas::kBiasAddress, as_pointer(addresses[2]));
    }
    api_.cublasLtMatmul(context_.blas(), product_.get(), factor(true, dtype_), as_pointer(addresses[1]), right_.get(),
                        as_pointer(addresses[0]), left_.get(), factor(call_.has_addend, dtype_), addend, result_.get(),
                        result, result_.get(), &algorithm_for(addresses), as_pointer(addresses.back()), workspace_bytes,
                        stream);
  }

 private:
  // Unless it is told otherwise, the library picks a kernel that needs aligned operands.
  const blas::Algorithm& algorithm_for(std::span<const int64_t> addresses) {
    constexpr uint64_t kEnough = 16;
    constexpr int kMatrices = 4;
    uint64_t low_bits = kEnough;
    for (const int64_t address : addresses) low_bits |= address;
    const uint32_t alignment = 1U << std::countr_zero(low_bits);
    if (const auto known = algorithms_.find(alignment); known != algorithms_.end()) return known->second;

    const Owned wishes = make_owned(api_.cublasLtMatmulPreferenceCreate, api_.cublasLtMatmulPreferenceDestroy);
    const auto& setter = api_.cublasLtMatmulPreferenceSetAttribute;
    set(setter, wishes, blas::kMostWorkspace, static_cast<uint64_t>(workspace_bytes));
    if (is_half(dtype_)) set(setter, wishes, blas::kReductionSchemes, blas::kReducesInComputeType);
    for (int matrix = 0; matrix < kMatrices; ++matrix) set(setter, wishes, blas::kAlignmentOfA + matrix, alignment);
    blas::Heuristic best{};
    int found = 0;
    api_.cublasLtMatmulAlgoGetHeuristic(context_.blas(), product_.get(), right_.get(), left_.get(), result_.get(),
                                        result_.get(), wishes.get(), 1, &best, &found);
    if (found == 0) fail("cuBLASLt has no kernel for this product in {} on {}", dtype_, context_.device);
    return algorithms_[alignment] = best.algorithm;
  }

  const Blas& api_ = cublas();
  Context& context_;
  VendorCall call_;
  DType dtype_;
  Owned product_{nullptr, nullptr};
  Owned left_{nullptr, nullptr};
  Owned right_{nullptr, nullptr};
  Owned result_{nullptr, nullptr};
  std::map<uint32_t, blas::Algorithm> algorithms_;  // by the alignment of the operands
};

}  // namespace

std::unique_ptr<VendorStep> make_product(Context& context, const Graph& graph, const Node& node, const Queue& queue) {
  return std::make_unique<Product>(context, graph, node, queue);
}

}  // namespace rl::cuda
