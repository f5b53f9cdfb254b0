// Attention for a few queries and a short run of keys, as in a step of text generation. A task is one query of one
// head. Its vectors run along the features, and all its scores wait on the stack for the softmax.
#include "backends/cpu/kernels/expression.h"
#include "backends/cpu/kernels/generate.h"
#include "graph/attention.h"
#include "nest/vector_math.h"

namespace rl {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();
constexpr int64_t kMostSums = 8;  // vectors of the result that one pass over the values takes

class ShortAttentionGenerator {
 public:
  ShortAttentionGenerator(const Kernel& kernel, Nest& nest) : kernel_(kernel), nest_(nest), emitter_(kernel, nest) {}

  void run() {
    const Reg first_task = nest_.add(Nest::Op::TaskBegin, DType::Int64, 1);
    const Odometer task(emitter_.extents(0, key_axis_), first_task);
    nest_.loop(first_task, nest_.add(Nest::Op::TaskEnd, DType::Int64, 1), nest_.constant(1), [&](Reg /*number*/) {
      for (int access = 0; access < std::ssize(kernel_.accesses); ++access) {
        Reg offset = zero_;
        for (int axis = 0; axis < key_axis_; ++axis) offset = offset + task.index(axis) * emitter_.stride(access, axis);
        starts_.push_back(emitter_.address(access) + offset * size_of(dtype_));
      }
      const Reg factor = make_weights(make_scores(task.index(key_axis_ - 1)));
      for (int64_t first = 0; first < form_.value_width; first += kMostSums * lanes_) add_values(first, factor);
      task.advance();
    });
  }

 private:
  using enum AttentionPass::Operand;

  Reg splat(double value) const { return nest_.constant(value, dtype_, lanes_); }
  Reg row_of(int access, Reg key) const {
    return starts_[access] + key * emitter_.stride(access, key_axis_) * size_of(dtype_);
  }
  Reg lanes_below(Reg count) const { return nest_.lane_index(DType::Int32, lanes_) < convert(count, DType::Int32); }

  // Gives the highest. The values are fetched meanwhile.
  Reg make_scores(Reg query) {
    const Reg highest = nest_.variable(splat(kMasked));
    nest_.loop(zero_, keys_, nest_.constant(lanes_), [&](Reg first) {
      std::vector<Reg> rows(lanes_);
      std::vector<Reg> sums(lanes_);
      for (int i = 0; i < lanes_; ++i) {
        const Reg key = at_most(first + i, keys_ - 1);
        rows[i] = row_of(kKey, key);
        sums[i] = nest_.variable(splat(0));
        for (int64_t bytes = 0; bytes < form_.value_width * size_of(dtype_); bytes += Kernel::kCacheLine) {
          nest_.add(Nest::Op::Prefetch, DType::Int64, 1, {row_of(kValue, key) + bytes});
        }
      }
      nest_.vector_loop(zero_, nest_.constant(form_.key_width), lanes_, [&](Reg feature, Reg mask) {
        const Reg own = nest_.load(dtype_, lanes_, starts_[kQuery], feature, mask);
        for (int i = 0; i < lanes_; ++i) {
          nest_.set(sums[i], fma(own, nest_.load(dtype_, lanes_, rows[i], feature, mask), nest_.get(sums[i])));
        }
      });
      for (Reg& sum : sums) sum = nest_.get(sum);
      Reg scores = nest_.fold_each(Prim::Add, sums);
      const Reg exists = lanes_below(keys_ - first);
      if (form_.bias != AttentionForm::kNoBias) {
        scores = scores + nest_.load(dtype_, lanes_, starts_[form_.pass.bias_operand()], first, exists);
      }
      scores = choose(form_.pass.is_causal ? exists & lanes_below(query + 1 - first) : exists, scores, splat(kMasked));
      nest_.store(scores_, first, scores);
      nest_.set(highest, at_least(nest_.get(highest), scores));
    });
    return nest_.fold(Prim::Max, nest_.get(highest));
  }

  // In place of the scores. Gives the reciprocal of their sum, or 0 for a query that sees nothing.
  Reg make_weights(Reg peak) {
    const Reg shift = choose(equals(peak, kMasked), peak.like(0), peak);
    const Reg sums = nest_.variable(splat(0));
    nest_.loop(zero_, keys_, nest_.constant(lanes_), [&](Reg first) {
      const Reg weights = emit_decay(nest_.load(dtype_, lanes_, scores_, first) - shift);
      nest_.store(scores_, first, weights);
      nest_.set(sums, nest_.get(sums) + weights);
    });
    const Reg sum = nest_.fold(Prim::Add, nest_.get(sums));
    return choose(equals(sum, 0), sum, 1.0 / sum);
  }

  void add_values(int64_t first, Reg factor) {
    struct Part {
      Reg feature;
      Reg mask;
      Reg sum;
    };
    std::vector<Part> parts;
    for (int64_t feature = first; feature < std::min(first + kMostSums * lanes_, form_.value_width);
         feature += lanes_) {
      const int64_t left = form_.value_width - feature;
      parts.push_back({nest_.constant(feature), left < lanes_ ? lanes_below(nest_.constant(left)) : Reg(),
                       nest_.variable(splat(0))});
    }
    nest_.loop(zero_, keys_, nest_.constant(1), [&](Reg key) {
      const Reg weight = nest_.load(dtype_, 1, scores_, key) * factor;
      for (const auto& [feature, mask, sum] : parts) {
        nest_.set(sum, fma(weight, nest_.load(dtype_, lanes_, row_of(kValue, key), feature, mask), nest_.get(sum)));
      }
    });
    for (const auto& [feature, mask, sum] : parts) nest_.store(starts_.back(), feature, nest_.get(sum), mask);
  }

  const Kernel& kernel_;
  const AttentionForm& form_ = kernel_.as<AttentionForm>();
  Nest& nest_;
  ExpressionEmitter emitter_;
  DType dtype_ = kernel_.terms[0].dtype;
  int lanes_ = kernel_.lanes;
  int key_axis_ = kernel_.rank() - 1;
  Reg zero_ = nest_.constant(0);
  Reg keys_ = emitter_.extent(key_axis_);
  Reg scores_ = nest_.scratch(size_of(dtype_) * AttentionOperands::kMostShortKeys);
  std::vector<Reg> starts_;  // the address of each access for the task
};

}  // namespace

void generate_short_attention(const Kernel& kernel, Nest& nest) { ShortAttentionGenerator(kernel, nest).run(); }

}  // namespace rl
