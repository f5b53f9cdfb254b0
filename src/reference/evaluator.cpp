#include "reference/evaluator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/cancellation.h"
#include "base/error.h"
#include "graph/arithmetic.h"
#include "graph/winograd.h"
#include "library/library.h"
#include "reference/attention.h"
#include "reference/copying.h"

namespace rl {
namespace {

struct Array {
  const Node& node;
  const std::byte* data;

  Scalar operator[](int64_t index) const { return Scalar::load(data + index * size_of(node.dtype), node.dtype); }

  std::vector<double> to_doubles() const {
    if (const auto* floats = reinterpret_cast<const float*>(data); node.dtype == DType::Float32) {
      return {floats, floats + node.count()};
    }
    std::vector<double> values(node.count());
    for (size_t i = 0; i < values.size(); ++i) values[i] = (*this)[static_cast<int64_t>(i)].to_double();
    return values;
  }
};

class NodeEvaluator {
 public:
  NodeEvaluator(const Graph& graph, NodeId id, std::span<const std::byte* const> operands, std::byte* result)
      : graph_(graph), node_(graph[id]), operands_(operands), result_(result), size_(size_of(node_.dtype)) {}

  void run() {
    if (is_elementwise(node_.prim)) {
      elementwise();
      return;
    }
    if (is_reduction(node_.prim)) {
      reduce();
      return;
    }
    switch (node_.prim) {
      case Prim::Scalar:
      case Prim::Literal: fill(node_.get<Fill>().bits); break;
      case Prim::Iota: std::iota(as_integers(), as_integers() + node_.count(), 0); break;
      case Prim::View: view(); break;
      case Prim::Update: update(); break;
      case Prim::Pad: pad(); break;
      case Prim::Concat: concat(); break;
      case Prim::Gather: gather(); break;
      case Prim::Scatter: scatter(); break;
      case Prim::Scan: scan(); break;
      case Prim::ArgSort:
      case Prim::Routine: run_library_step(graph_, node_, operands_, result_, {}); break;
      case Prim::Attention: evaluate_attention(graph_, node_, operands_, result_); break;
      case Prim::MatMul: matmul(); break;
      case Prim::Conv: convolve(); break;
      case Prim::Winograd: transform_tiles(); break;
      default: ensure(false, "the evaluator knows every recorded primitive");
    }
  }

 private:
  Array operand(size_t index) const { return {graph_[node_.operands[index]], operands_[index]}; }
  int64_t* as_integers() const { return reinterpret_cast<int64_t*>(result_); }
  void put(int64_t index, Scalar value) const { value.store(result_ + index * size_, node_.dtype); }
  // A sum of bytes is exact in a double, and wraps as an integer does.
  void put_sum(int64_t index, double sum) const {
    put(index, is_floating(node_.dtype) ? Scalar(sum) : Scalar(static_cast<int64_t>(sum)));
  }
  Scalar combine(Prim prim, Scalar a, Scalar b) const { return arithmetic(prim, node_.dtype, a, b); }

  // Copies a row-major array to its positions under `map` in the result.
  void place(const Dims& shape, const IndexMap& map, const std::byte* from) const {
    copy_elements(shape, size_, from, {contiguous_strides(shape)}, result_, map);
  }

  void view() const {
    copy_elements(node_.shape, size_, operands_[0], node_.map(), result_, {contiguous_strides(node_.shape)});
  }

  void copy_first_operand() const {
    if (result_ != operands_[0]) std::memcpy(result_, operands_[0], node_.bytes());
  }

  void fill(int64_t bits) const {
    copy_elements({node_.count()}, size_, reinterpret_cast<const std::byte*>(&bits), {{0}}, result_, {{1}});
  }

  void elementwise() const {
    if (node_.prim == Prim::Copy || node_.prim == Prim::Bitcast) {
      copy_first_operand();
      return;
    }
    const Array a = operand(0);
    const Array b = operand(std::min<size_t>(1, operands_.size() - 1));
    const Array c = operand(operands_.size() - 1);
    for (int64_t i = 0, count = node_.count(); i < count; ++i) {
      switch (node_.prim) {
        case Prim::Cast: put(i, a[i]); break;
        case Prim::Select: put(i, a[i].to_bool() ? b[i] : c[i]); break;
        case Prim::Fma: put(i, std::fma(a[i].to_double(), b[i].to_double(), c[i].to_double())); break;
        default: put(i, arithmetic(node_.prim, a.node.dtype, a[i], b[i]));
      }
    }
  }

  void reduce() const {
    const Array source = operand(0);
    const int64_t rows = node_.count();
    const int64_t length = source.node.count() / rows;
    for (int64_t row = 0; row < rows; ++row) {
      Scalar total = identity_of(node_.prim, node_.dtype);
      for (int64_t i = 0; i < length; ++i) total = combine(combiner_of(node_.prim), total, source[row * length + i]);
      put(row, total);
    }
  }

  void scan() const {
    const Prim reduction = node_.get<Running>().reduction;
    const Array source = operand(0);
    Scalar total;
    for (int64_t i = 0, count = node_.count(); i < count; ++i) {
      if (i % node_.shape.back() == 0) total = identity_of(reduction, node_.dtype);
      total = combine(combiner_of(reduction), total, source[i]);
      put(i, total);
    }
  }

  void update() const {
    copy_first_operand();
    place(operand(1).node.shape, node_.map(), operands_[1]);
  }

  void pad() const {
    const auto& padding = node_.get<Padding>();
    fill(padding.fill_bits);
    IndexMap interior{contiguous_strides(node_.shape)};
    for (size_t axis = 0; axis < node_.shape.size(); ++axis) {
      interior.offset += padding.low[axis] * interior.strides[axis];
    }
    place(operand(0).node.shape, interior, operands_[0]);
  }

  void concat() const {
    const int64_t axis = node_.get<ConcatAxis>().axis;
    IndexMap region{contiguous_strides(node_.shape)};
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Dims& shape = operand(i).node.shape;
      place(shape, region, operands_[i]);
      region.offset += shape[axis] * region.strides[axis];
    }
  }

  void gather() const {
    const Array offsets = operand(1);
    const int64_t limit = graph_.offset_limit(node_);
    int64_t i = 0;
    for_each_position(node_.shape, node_.map(), [&](int64_t position) {
      position += std::clamp<int64_t>(offsets[i].to_int(), 0, limit);
      std::memcpy(result_ + i++ * size_, operands_[0] + position * size_, size_);
    });
  }

  void scatter() const {
    copy_first_operand();
    const auto& scattering = node_.get<Scattering>();
    const Prim combiner = scattering.combiner;
    const Array current{node_, result_};
    const Array offsets = operand(1);
    const Array values = operand(2);
    const int64_t limit = graph_.offset_limit(node_);
    int64_t i = 0;
    for_each_position(values.node.shape, scattering.map, [&](int64_t position) {
      position += std::clamp<int64_t>(offsets[i].to_int(), 0, limit);
      put(position, combiner == Prim::Copy ? values[i] : combine(combiner, current[position], values[i]));
      ++i;
    });
  }

  // A short sum rounds at each step, as in the kernels and in PyTorch. A long one would drift, so it keeps more digits.
  void matmul() const {
    constexpr int64_t kShortSum = 256;
    node_.dtype == DType::Float32&& operand(0).node.shape.back() <= kShortSum ? multiply<float>() : multiply<double>();
  }

  template <class Real>
  void multiply() const {
    const Array a = operand(0);
    const Array b = operand(1);
    const int64_t depth = a.node.shape.back();
    const int64_t columns = node_.shape.back();
    const int64_t rows_per_batch = node_.shape[node_.shape.size() - 2];
    const std::vector<double> right = b.to_doubles();
    std::vector<Real> sums(columns);
    for (int64_t row = 0, rows = node_.count() / columns; row < rows; ++row) {
      std::ranges::fill(sums, 0);
      for (int64_t k = 0; k < depth; ++k) {
        const double left = a[row * depth + k].to_double();
        const double* line = &right[(row / rows_per_batch * depth + k) * columns];
        for (int64_t j = 0; j < columns; ++j) sums[j] += static_cast<Real>(left * line[j]);
      }
      for (int64_t j = 0; j < columns; ++j) put_sum(row * columns + j, sums[j]);
    }
  }

  // The position in one channel of the input that each tap meets at one output point, or -1 in the padding.
  std::vector<int64_t> taps_at(int64_t point, const ConvGeometry& geometry) const {
    const Dims& input = operand(0).node.shape;
    const Dims& kernel = operand(1).node.shape;
    std::vector<int64_t> taps(product(kernel.slice(2, kernel.size())));
    for (size_t tap = 0; tap < taps.size(); ++tap) {
      auto tap_rest = static_cast<int64_t>(tap);
      int64_t point_rest = point;
      int64_t weight = 1;
      for (size_t axis = input.size(); axis-- > 2 && taps[tap] >= 0; weight *= input[axis]) {
        const int64_t at = point_rest % node_.shape[axis] * geometry.strides[axis - 2] +
                           tap_rest % kernel[axis] * geometry.dilations[axis - 2] - geometry.padding[axis - 2];
        taps[tap] = at < 0 || at >= input[axis] ? -1 : taps[tap] + at * weight;
        point_rest /= node_.shape[axis];
        tap_rest /= kernel[axis];
      }
    }
    return taps;
  }

  void convolve() const {
    if (operand(1).node.dtype != DType::Float32) return convolve(operand(1).to_doubles().data());
    convolve(reinterpret_cast<const float*>(operand(1).data));
  }

  template <class Weight>
  void convolve(const Weight* weights) const {
    const auto& geometry = node_.get<ConvGeometry>();
    const Array input = operand(0);
    const int64_t channels = operand(1).node.shape[1];
    const int64_t filters = node_.shape[1] / geometry.groups;
    const int64_t points = node_.count() / (node_.shape[0] * node_.shape[1]);
    const int64_t plane = input.node.count() / (input.node.shape[0] * input.node.shape[1]);
    std::vector<double> patch;
    for (int64_t point = 0; point < points; ++point) {
      const std::vector<int64_t> taps = taps_at(point, geometry);
      for (int64_t group = 0; group < node_.shape[0] * geometry.groups; ++group) {
        patch.clear();
        for (int64_t channel = group * channels; channel < (group + 1) * channels; ++channel) {
          for (const int64_t tap : taps) patch.push_back(tap < 0 ? 0 : input[channel * plane + tap].to_double());
        }
        for (int64_t filter = 0; filter < filters; ++filter) {
          const Weight* row = &weights[(group % geometry.groups * filters + filter) * patch.size()];
          put_sum((group * filters + filter) * points + point,
                  std::inner_product(patch.begin(), patch.end(), row, 0.0));
        }
      }
    }
  }

  // Only weights come here, so each result is one whole tile, of float32.
  void transform_tiles() const {
    const std::vector<std::vector<double>> matrix = matrix_of(node_.get<WinogradMatrix>());
    const int64_t length = node_.shape.back();
    const int64_t side = std::ssize(matrix);
    const int64_t source_side = std::ssize(matrix[0]);
    std::vector<float> halfway(side * source_side * length);
    const auto multiply = [&](const float* from, float* to, int64_t run) {
      for (const std::vector<double>& row : matrix) {
        std::fill_n(to, run, 0.0F);
        for (int64_t k = 0; k < source_side; ++k) {
          const auto factor = static_cast<float>(row[k]);
#pragma omp simd
          for (int64_t i = 0; i < run; ++i) to[i] += factor * from[k * run + i];
        }
        to += run;
      }
    };
    const auto* source = reinterpret_cast<const float*>(operands_[0]);
    auto* const results = reinterpret_cast<float*>(result_);
    for (float* result = results; result != results + node_.count(); source += source_side * source_side * length) {
      multiply(source, halfway.data(), source_side * length);
      for (int64_t y = 0; y < side; ++y, result += side * length) {
        multiply(&halfway[y * source_side * length], result, length);
      }
    }
  }

  const Graph& graph_;
  const Node& node_;
  std::span<const std::byte* const> operands_;
  std::byte* result_;
  int64_t size_;
};

class PlainEvaluator final : public Executor {
 public:
  void run(const Job& job) override {
    const Graph& graph = job.graph;
    std::vector<std::byte*> data(graph.size());
    std::vector<Ref<Buffer>> owners(graph.size());
    std::vector<NodeId> last_use(graph.size());
    std::vector<bool> in_slot(graph.size());
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const NodeId operand : graph[id].operands) last_use[operand] = id;
    }
    for (size_t i = 0; i < graph.outputs.size(); ++i) data[graph.outputs[i]] = job.outputs[i];

    std::vector<const std::byte*> operands;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (node.prim == Prim::Input) {
        data[id] = job.address_of(node);
        in_slot[id] = true;
        continue;
      }
      const NodeId base = is_update(node.prim) ? node.operands[0] : kNoNode;
      if (base != kNoNode && !data[id] && (in_slot[base] || (owners[base] && last_use[base] == id))) {
        data[id] = data[base];
        owners[id] = owners[base];
        in_slot[id] = in_slot[base];
      } else if (!data[id]) {
        owners[id] = Buffer::allocate(node.bytes());
        data[id] = owners[id]->data();
      }
      stop_if_cancelled();
      if (in_slot[id] && job.has_written) *job.has_written = true;
      operands.clear();
      for (const NodeId operand : node.operands) operands.push_back(data[operand]);
      evaluate_node(graph, id, operands, data[id]);
      for (const NodeId operand : node.operands) {
        if (last_use[operand] == id) owners[operand] = nullptr;
      }
    }
  }
};

}  // namespace

void evaluate_node(const Graph& graph, NodeId id, std::span<const std::byte* const> operands, std::byte* result) {
  NodeEvaluator(graph, id, operands, result).run();
}

Executor& plain_evaluator() {
  static PlainEvaluator evaluator;
  return evaluator;
}

}  // namespace rl
