// Runs a graph of cuDNN's one operation at a time, in the order in which they were given.
#include <algorithm>
#include <cmath>
#include <random>

#include "convolution.h"
#include "descriptors.h"

namespace simulator {
namespace {

using Name = cudnnBackendAttributeName_t;
using Sizes = std::vector<int64_t>;
using Values = std::vector<double>;

int64_t id_of(const Descriptor& array) { return array.integers(CUDNN_ATTR_TENSOR_UNIQUE_ID).at(0); }
Sizes sizes_of(const Descriptor& array) { return array.integers(CUDNN_ATTR_TENSOR_DIMENSIONS); }

Array layout_of(const Descriptor& array) {
  const auto type = array.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE);
  const Element element = type == CUDNN_DATA_DOUBLE     ? Element::Float64
                          : type == CUDNN_DATA_HALF     ? Element::Float16
                          : type == CUDNN_DATA_BFLOAT16 ? Element::BFloat16
                                                        : Element::Float32;
  return {element, sizes_of(array), array.integers(CUDNN_ATTR_TENSOR_STRIDES)};
}

// The place in a smaller array that an element of a larger one falls to. Along an axis that is shorter, runs of the
// larger one share an element, which covers broadcasting, reducing, and heads that share their keys.
int64_t place_in(const Sizes& smaller, const Sizes& larger, int64_t index) {
  int64_t place = 0;
  int64_t step = 1;
  for (size_t axis = larger.size(); axis-- > 0; index /= larger[axis], step *= smaller[axis]) {
    require(larger[axis] % smaller[axis] == 0, "the sizes do not fit together");
    place += index % larger[axis] / (larger[axis] / smaller[axis]) * step;
  }
  return place;
}

int64_t offset_in(const Array& array, int64_t index) {
  int64_t offset = 0;
  for (size_t axis = array.sizes.size(); axis-- > 0; index /= array.sizes[axis]) {
    offset += index % array.sizes[axis] * array.strides[axis];
  }
  return offset;
}

double apply(cudnnPointwiseMode_t mode, double x, double y, double z) {
  switch (mode) {
    case CUDNN_POINTWISE_ADD: return x + y;
    case CUDNN_POINTWISE_SUB: return x - y;
    case CUDNN_POINTWISE_MUL: return x * y;
    // The real kernels give zeros for a row that is wholly masked.
    case CUDNN_POINTWISE_DIV: return x == 0 ? 0 : x / y;
    case CUDNN_POINTWISE_EXP: return std::exp(x);
    case CUDNN_POINTWISE_LOG: return x == 0 ? 0 : std::log(x);
    case CUDNN_POINTWISE_IDENTITY: return x;
    case CUDNN_POINTWISE_CMP_GE: return x >= y;
    case CUDNN_POINTWISE_BINARY_SELECT: return z != 0 ? x : y;
    default: fail("the simulator lacks the pointwise mode {}", static_cast<int>(mode));
  }
}

struct ConvolutionNames {
  Name alpha;
  Name beta;
  Name details;
  std::array<Name, 3> parts;
  Convolution::Part wanted;
};

std::optional<ConvolutionNames> convolution_names(const Descriptor& operation) {
#define NAMES(kind, x, w, y, wanted)                                                                   \
  ConvolutionNames {                                                                                   \
    CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_BETA,   \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_CONV_DESC,                                           \
        {CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##x, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##w, \
         CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##y},                                               \
        Convolution::wanted                                                                            \
  }
  switch (operation.kind) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR: return NAMES(FORWARD, X, W, Y, kResult);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR: return NAMES(BWD_DATA, DX, W, DY, kImages);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR: return NAMES(BWD_FILTER, X, DW, DY, kWeight);
    default: return std::nullopt;
  }
#undef NAMES
}

Convolution convolution_of(const Descriptor& operation, const ConvolutionNames& names) {
  const Descriptor& details = operation.other(names.details);
  const auto part = [&](int index) { return layout_of(operation.other(names.parts[index])); };
  return {{part(0), part(1), part(2)},
          details.integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
          details.integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
          details.integers(CUDNN_ATTR_CONVOLUTION_DILATIONS)};
}

class Run {
 public:
  Run(const Bindings& bindings, bool uses_tensor_cores) : bindings_(bindings), uses_tensor_cores_(uses_tensor_cores) {}

  void take(const Descriptor& operation) {
    if (const auto names = convolution_names(operation)) return convolve(operation, *names);
    switch (operation.kind) {
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return pointwise(operation);
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return multiply(operation);
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return reduce(operation);
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR: return reshape(operation);
      default: return draw(operation);
    }
  }

  // All at the end, as one kernel's stores might be.
  void store() {
    for (const Descriptor* array : results_) layout_of(*array).store(address_of(*array), values_[id_of(*array)]);
  }

 private:
  void* address_of(const Descriptor& array) const {
    void* const address = bindings_.addresses.at(id_of(array));
    require(reinterpret_cast<int64_t>(address) % array.integers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT).at(0) == 0,
            "an array is not aligned as it was said to be");
    return address;
  }

  const Values& read(const Descriptor& array, bool in_tf32 = false) {
    const auto [entry, is_new] = values_.try_emplace(id_of(array));
    if (!is_new) return entry->second;
    require(!array.has(CUDNN_ATTR_TENSOR_IS_VIRTUAL), "a virtual array is read before it is made");
    if (array.has(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) return entry->second = {bindings_.numbers.at(id_of(array))};
    return entry->second = layout_of(array).load(address_of(array), in_tf32);
  }

  Values& write(const Descriptor& array) {
    if (!array.has(CUDNN_ATTR_TENSOR_IS_VIRTUAL)) results_.push_back(&array);
    return values_[id_of(array)] = Values(layout_of(array).count());
  }

  void convolve(const Descriptor& operation, const ConvolutionNames& names) {
    ++Gpu::get().numbers["convolutions"];
    const Convolution convolution = convolution_of(operation, names);
    const bool in_tf32 = uses_tensor_cores_ && convolution.parts[0].element == Element::Float32;
    std::array<Values, 3> values;
    for (int part = 0; part < 3; ++part) {
      values[part] = part == names.wanted ? Values(convolution.parts[part].count())
                                          : read(operation.other(names.parts[part]), in_tf32);
    }
    if (!Gpu::get().numbers["libraries_give_zeros"]) convolution.compute(values, names.wanted);
    write(operation.other(names.parts[names.wanted])) = std::move(values[names.wanted]);
  }

  void pointwise(const Descriptor& operation) {
    const Descriptor& details = operation.other(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto mode = details.one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE);
    const Array result = layout_of(operation.other(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
    std::vector<Values> operands;
    for (const Name name : {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                            CUDNN_ATTR_OPERATION_POINTWISE_TDESC}) {
      Values& spread = operands.emplace_back(result.count());
      if (!operation.has(name)) continue;
      const Values& values = read(operation.other(name));
      const Sizes sizes = sizes_of(operation.other(name));
      for (int64_t i = 0; i < std::ssize(spread); ++i) spread[i] = values[place_in(sizes, result.sizes, i)];
    }
    Array counter{result.element, result.sizes, Sizes(result.sizes.size())};
    if (mode == CUDNN_POINTWISE_GEN_INDEX) counter.strides.at(details.integers(CUDNN_ATTR_POINTWISE_AXIS).at(0)) = 1;
    Values& values = write(operation.other(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = mode == CUDNN_POINTWISE_GEN_INDEX ? static_cast<double>(offset_in(counter, i))
                                                    : apply(mode, operands[0][i], operands[1][i], operands[2][i]);
    }
  }

  void multiply(const Descriptor& operation) {
    const Descriptor& left = operation.other(CUDNN_ATTR_OPERATION_MATMUL_ADESC);
    const Descriptor& right = operation.other(CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    const Sizes a = sizes_of(left);
    const Sizes b = sizes_of(right);
    const Descriptor& result = operation.other(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    require(a.size() == 4 && b.size() == 4 && a[3] == b[2] && sizes_of(result) == Sizes{a[0], a[1], a[2], b[3]},
            "the matrices do not fit together");
    const Values& x = read(left);
    const Values& y = read(right);
    Values& z = write(result);
    for (int64_t row = 0; row < a[0] * a[1] * a[2]; ++row) {
      const int64_t matrix = place_in({b[0], b[1]}, {a[0], a[1]}, row / a[2]);
      for (int64_t i = 0; i < a[3] * b[3]; ++i) {
        z[row * b[3] + i % b[3]] += x[row * a[3] + i / b[3]] * y[matrix * b[2] * b[3] + i];
      }
    }
  }

  void reduce(const Descriptor& operation) {
    const bool adds = operation.other(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                          .one<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR,
                                                      CUDNN_TYPE_REDUCTION_OPERATOR_TYPE) == CUDNN_REDUCE_TENSOR_ADD;
    const Descriptor& source = operation.other(CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    const Descriptor& result = operation.other(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    const Sizes larger = sizes_of(source);
    const Sizes smaller = sizes_of(result);
    const Values& values = read(source);
    Values& totals = write(result);
    if (!adds) std::ranges::fill(totals, std::numeric_limits<float>::lowest());
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      double& total = totals[place_in(smaller, larger, i)];
      total = adds ? total + values[i] : std::max(total, values[i]);
    }
  }

  void reshape(const Descriptor& operation) {
    const Descriptor& source = operation.other(CUDNN_ATTR_OPERATION_RESHAPE_XDESC);
    const Descriptor& result = operation.other(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
    const Array from = layout_of(source);
    const Array to = layout_of(result);
    const Values& values = read(source);
    Values memory(offset_in(from, std::ssize(values) - 1) + 1);
    for (int64_t i = 0; i < std::ssize(values); ++i) memory[offset_in(from, i)] = values[i];
    Values& moved = write(result);
    for (int64_t i = 0; i < std::ssize(moved); ++i) moved[i] = memory.at(offset_in(to, i));
  }

  void draw(const Descriptor& operation) {
    const auto word = [&](Name name) {
      uint64_t value = 0;
      std::memcpy(
          &value,
          Gpu::get().touch(reinterpret_cast<uint64_t>(address_of(operation.other(name))), sizeof(value), Access::Read),
          sizeof(value));
      return value;
    };
    std::seed_seq seed{word(CUDNN_ATTR_OPERATION_RNG_SEED), word(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC)};
    std::mt19937 generator(seed);
    std::bernoulli_distribution is_kept(operation.other(CUDNN_ATTR_OPERATION_RNG_DESC)
                                            .one<double>(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, CUDNN_TYPE_DOUBLE));
    for (double& value : write(operation.other(CUDNN_ATTR_OPERATION_RNG_YDESC))) value = is_kept(generator);
  }

  const Bindings& bindings_;
  bool uses_tensor_cores_;
  std::map<int64_t, Values> values_;
  std::vector<const Descriptor*> results_;
};

std::vector<const Descriptor*> operations_of(const Descriptor& graph) {
  return graph.all<const Descriptor*>(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR);
}

}  // namespace

void check_operation(const Descriptor& operation) {
  const std::optional<ConvolutionNames> names = convolution_names(operation);
  if (!names) return;
  const Convolution convolution = convolution_of(operation, *names);
  convolution.check();
  const bool is_double = convolution.parts[0].element == Element::Float64;
  const auto factor = [&](Name name) {
    return is_double ? operation.one<double>(name, CUDNN_TYPE_DOUBLE) : operation.one<float>(name, CUDNN_TYPE_FLOAT);
  };
  require(factor(names->alpha) == 1 && factor(names->beta) == 0, "the simulator lacks other factors than 1 and 0");
  require(
      operation.other(names->details).one<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE) ==
          (is_double ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
      "the sums have the wrong type");
}

Bindings bind(const Descriptor& graph, const Descriptor& pack) {
  const Sizes ids = pack.integers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const std::vector<void*> pointers = pack.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR);
  require(ids.size() == pointers.size(), "each id has an address");
  Bindings bindings;
  for (size_t i = 0; i < ids.size(); ++i) bindings.addresses[ids[i]] = pointers[i];
  for (const Descriptor* operation : operations_of(graph)) {
    for (const auto& [name, attribute] : operation->attributes) {
      if (attribute.form != CUDNN_TYPE_BACKEND_DESCRIPTOR) continue;
      const Descriptor& array = operation->other(name);
      if (array.kind != CUDNN_BACKEND_TENSOR_DESCRIPTOR || array.has(CUDNN_ATTR_TENSOR_IS_VIRTUAL)) continue;
      require(bindings.addresses.contains(id_of(array)), "an array has no address");
      if (array.has(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
        bindings.numbers[id_of(array)] = *static_cast<float*>(bindings.addresses[id_of(array)]);
      }
    }
  }
  return bindings;
}

void run_graph(const Descriptor& graph, const Bindings& bindings, bool uses_tensor_cores) {
  const std::vector<const Descriptor*> operations = operations_of(graph);
  Gpu::get().numbers["attentions"] += operations.size() > 1;
  Run run(bindings, uses_tensor_cores);
  for (const Descriptor* operation : operations) run.take(*operation);
  run.store();
}

}  // namespace simulator
