// cuBLASLt's products, with the rules that its documentation gives for their arguments.
#include <cstring>

#include "arrays.h"
#include "nvidia.h"

using namespace simulator;

namespace {

struct Product {
  cublasComputeType_t compute;
  cudaDataType_t scale;
  int32_t transposes[2] = {};
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Layout {
  // As batches of rows.
  Array as_array(bool is_transposed) const {
    return is_transposed ? Array{element, {batches, columns, rows}, {batch_stride, leading, 1}}
                         : Array{element, {batches, rows, columns}, {batch_stride, 1, leading}};
  }

  Element element;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t batches = 1;
  int64_t batch_stride = 0;
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

template <class Body>
cublasStatus_t served(const Body& body) {
  return serve(CUBLAS_STATUS_INVALID_VALUE, [&](Gpu& gpu) { body(gpu); });
}

template <class Own, class Handle>
Own& own(Handle handle) {
  require(handle != nullptr, "a null descriptor");
  return *reinterpret_cast<Own*>(handle);
}

template <class Handle, class Own>
cublasStatus_t create(Handle* handle, Own made) {
  *handle = reinterpret_cast<Handle>(new Own(made));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Own, class Handle>
cublasStatus_t destroy(Handle handle) {
  return served([&](Gpu& /*gpu*/) { delete &own<Own>(handle); });
}

template <class Field>
void assign(Field& field, const void* value, size_t size) {
  require(size == sizeof(field), "an attribute has the wrong size");
  std::memcpy(static_cast<void*>(&field), value, size);
}

Element element_of(cudaDataType type) {
  require(type == CUDA_R_32F || type == CUDA_R_64F || type == CUDA_R_16F || type == CUDA_R_16BF, "not a floating type");
  return type == CUDA_R_32F   ? Element::Float32
         : type == CUDA_R_64F ? Element::Float64
         : type == CUDA_R_16F ? Element::Float16
                              : Element::BFloat16;
}

void check(const Product& product, const Layout& a, const Layout& b, const Layout& c, const Layout& d) {
  const bool is_double = a.element == Element::Float64;
  require(a.element == b.element && c.element == d.element &&
              (d.element == a.element || (size_of(a.element) == 2 && d.element == Element::Float32)),
          "cuBLASLt has no product of these types");
  require(
      product.scale == (is_double ? CUDA_R_64F : CUDA_R_32F) && (product.compute == CUBLAS_COMPUTE_64F) == is_double,
      "the types of the sums and the factors do not suit the operands");
  require(product.compute != CUBLAS_COMPUTE_32F_FAST_TF32 || a.element == Element::Float32, "TF32 is for float32");
  require(a.element != Element::BFloat16 || Gpu::get().numbers["capability"] >= 80, "bfloat16 needs a newer GPU");
  const auto left = a.as_array(product.transposes[0]).sizes;
  const auto right = b.as_array(product.transposes[1]).sizes;
  require(left[0] == right[0] && left[2] == right[1] &&
              d.as_array(false).sizes == std::vector{left[0], left[1], right[2]} &&
              c.as_array(false).sizes == d.as_array(false).sizes,
          "the matrices do not fit together");
  for (const Layout& layout : {a, b, c, d}) {
    require(layout.rows > 0 && layout.columns > 0 && layout.leading >= layout.rows && layout.leading <= INT32_MAX &&
                layout.batch_stride >= 0 && layout.batches <= UINT16_MAX,
            "a matrix has impossible sizes or strides");
  }
  require(product.epilogue == CUBLASLT_EPILOGUE_DEFAULT || product.epilogue == CUBLASLT_EPILOGUE_BIAS,
          "the simulator lacks the epilogue");
}

std::vector<double> multiplied(const std::vector<double>& left, const std::vector<double>& right, const Array& result,
                               int64_t depth) {
  const int64_t rows = result.sizes[1];
  const int64_t columns = result.sizes[2];
  std::vector<double> sums(result.count());
  if (Gpu::get().numbers["libraries_give_zeros"]) return sums;
  for (int64_t row = 0; row < result.sizes[0] * rows; ++row) {
    for (int64_t k = 0; k < depth; ++k) {
      const double* others = &right[(row / rows * depth + k) * columns];
      for (int64_t column = 0; column < columns; ++column) {
        sums[row * columns + column] += left[row * depth + k] * others[column];
      }
    }
  }
  return sums;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NVIDIA's names
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return Gpu::get().last_fault.c_str(); }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, 0); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return create(product, Product{compute, scale});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t size) {
  return served([&](Gpu& /*gpu*/) {
    auto& product = own<Product>(handle);
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA: return assign(product.transposes[0], value, size);
      case CUBLASLT_MATMUL_DESC_TRANSB: return assign(product.transposes[1], value, size);
      case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(product.epilogue, value, size);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(product.bias, value, size);
      default: fail("the simulator lacks this attribute of a product");
    }
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) { return destroy<Product>(product); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return served([&](Gpu& /*gpu*/) {
    create(layout, Layout{element_of(type), static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
  });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t size) {
  return served([&](Gpu& /*gpu*/) {
    if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(own<Layout>(handle).batches, value, size);
    require(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, "the simulator lacks this attribute of a layout");
    assign(own<Layout>(handle).batch_stride, value, size);
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy<Layout>(layout); }

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t size) {
  return served([&](Gpu& /*gpu*/) {
    auto& preference = own<Preference>(handle);
    switch (attribute) {
      case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return assign(preference.workspace, value, size);
      case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return assign(preference.reductions, value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return assign(preference.alignments[0], value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return assign(preference.alignments[1], value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return assign(preference.alignments[2], value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return assign(preference.alignments[3], value, size);
      default: fail("the simulator lacks this preference");
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(preference);
}

// Its algorithm needs all the alignment and the workspace that it was offered.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  return served([&](Gpu& /*gpu*/) {
    require_context();
    check(own<Product>(product), own<Layout>(a), own<Layout>(b), own<Layout>(c), own<Layout>(d));
    results[0] = {};
    std::ranges::copy(own<Preference>(preference).alignments, results[0].algo.data);
    results[0].algo.data[4] = results[0].workspaceSize = own<Preference>(preference).workspace;
    *count = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_size,
                              cudaStream_t stream) {
  return served([&](Gpu& gpu) {
    require_context();
    const Product product = own<Product>(description);
    check(product, own<Layout>(a_layout), own<Layout>(b_layout), own<Layout>(c_layout), own<Layout>(d_layout));
    const uint64_t* alignment = algorithm->data;
    for (const void* operand : {a, b, c, static_cast<const void*>(d)}) {
      require(reinterpret_cast<uint64_t>(operand) % *alignment++ == 0, "an operand is less aligned than was promised");
    }
    require(workspace_size >= algorithm->data[4], "the workspace is smaller than was promised");
    const Array left = own<Layout>(a_layout).as_array(product.transposes[0]);
    const Array right = own<Layout>(b_layout).as_array(product.transposes[1]);
    const Array addend = own<Layout>(c_layout).as_array(false);
    const Array result = own<Layout>(d_layout).as_array(false);
    gpu.numbers["launches"] += !gpu.stream(stream).captured;
    gpu.enqueue(stream, [=, scale = factor_at(alpha, left.element), kept = factor_at(beta, left.element)] {
      ++Gpu::get().numbers["products"];
      const bool in_tf32 = product.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
      std::vector<double> sums = multiplied(left.load(a, in_tf32), right.load(b, in_tf32), result, left.sizes[2]);
      const std::vector<double> added = kept != 0 ? addend.load(c) : std::vector<double>(sums.size());
      const bool has_bias = product.epilogue == CUBLASLT_EPILOGUE_BIAS;
      const std::vector<double> bias = has_bias ? Array{result.element, result.sizes, {0, 1, 0}}.load(product.bias)
                                                : std::vector<double>(sums.size());
      for (size_t i = 0; i < sums.size(); ++i) sums[i] = scale * sums[i] + kept * added[i] + bias[i];
      use_workspace(workspace, workspace_size, 256);
      result.store(d, sums);
    });
  });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
