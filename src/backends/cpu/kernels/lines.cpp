#include "backends/cpu/kernels/lines.h"

#include <numeric>

#include "backends/cpu/kernels/kernel.h"

namespace rl {
namespace {

// Sums that are taken side by side, so that a multiply does not wait for the one before.
constexpr int kTurns = 2;
constexpr int kStepsTogether = 8;
// Memory delivers a single stream at full speed only if it is asked this far ahead.
constexpr int64_t kBytesAhead = 2048;

}  // namespace

LineDecoder::Parameters LineDecoder::parameters_of(Reg line) const {
  Parameters parameters;
  int64_t offset = int64_t{width()} * coding_.span / (coding_.kind == Coding::Nibbles ? 2 : 1);
  for (const auto& [prim, dtype] : coding_.operations) {
    if (prim == Prim::Copy) break;
    std::vector<Reg>& row = parameters.emplace_back();
    for (int vector = 0; prim != Prim::Cast && vector < vectors_; ++vector, offset += lanes_ * size_of(dtype)) {
      row.push_back(convert(nest_.load(dtype, lanes_, line + offset, nest_.constant(0)), DType::Float32));
    }
  }
  return parameters;
}

Reg LineDecoder::finished(Reg code, const Parameters& parameters, int vector) const {
  Reg weight = convert(code, DType::Float32);
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto [prim, dtype] = coding_.operations[i];
    weight = prim == Prim::Cast ? convert(convert(weight, dtype), DType::Float32)
                                : nest_.apply(prim, {weight, parameters[i][vector]});
  }
  return weight;
}

Reg LineDecoder::weights(Reg line, int vector) const {
  return finished(nest_.load(coding_.codes, lanes_, line, nest_.constant(vector * lanes_)), parameters_of(line),
                  vector);
}

void LineDecoder::for_each_step(Reg line, const Parameters& parameters, const Step& take) const {
  const int steps_in_row = coding_.kind == Coding::Nibbles ? 2 : 1;
  const int together = std::gcd(coding_.span, kStepsTogether);
  const auto take_some = [&](Reg first) {
    const Reg rows = line + first * (size_of(coding_.codes) * width() / steps_in_row);
    for (int step = 0; step < together; ++step) {
      std::vector<Reg> weights;
      for (int vector = 0; vector < vectors_; ++vector) {
        Reg code =
            nest_.load(coding_.codes, lanes_, rows, nest_.constant(step / steps_in_row * width() + vector * lanes_));
        if (steps_in_row == 2) {
          code = convert(code, DType::Int32);
          code = step % 2 == 1 ? code >> 4 : coding_.codes == DType::UInt8 ? code & 15 : (code << 28) >> 28;
        }
        weights.push_back(finished(code, parameters, vector));
      }
      take(first + step, step % kTurns, weights);
    }
  };
  if (together == coding_.span) return take_some(nest_.constant(0));
  nest_.loop(nest_.constant(0), nest_.constant(coding_.span), nest_.constant(together), take_some);
}

void LineDecoder::decode(Reg lines, Reg count, Reg target) const {
  nest_.loop(nest_.constant(0), count, nest_.constant(1), [&](Reg index) {
    const Reg line = lines + index * line_bytes_;
    for_each_step(line, parameters_of(line), [&](Reg step, int /*turn*/, const std::vector<Reg>& weights) {
      const Reg first = (index * coding_.span + step) * width();
      for (int vector = 0; vector < vectors_; ++vector) nest_.store(target, first + vector * lanes_, weights[vector]);
    });
  });
}

void LineDecoder::multiply(Reg row, Reg lines, Reg count, const std::vector<Reg>& sums) const {
  const Reg zeros = nest_.constant(0, DType::Float32, lanes_);
  std::vector<Reg> parts(size_t{kTurns} * vectors_);
  for (Reg& part : parts) part = nest_.variable(zeros);
  const auto add_parts = [&](const std::vector<Reg>& scales) {
    for (int vector = 0; vector < vectors_; ++vector) {
      const Reg total = nest_.get(parts[vector]) + nest_.get(parts[vectors_ + vector]);
      const Reg sum = nest_.get(sums[vector]);
      nest_.set(sums[vector], scales.empty() ? sum + total : fma(total, scales[vector], sum));
    }
    for (const Reg part : parts) nest_.set(part, zeros);
  };
  nest_.loop(nest_.constant(0), count, nest_.constant(1), [&](Reg index) {
    const Reg line = lines + index * line_bytes_;
    for (int64_t bytes = 0; bytes < line_bytes_; bytes += Kernel::kCacheLine) {
      nest_.add(Nest::Op::Prefetch, DType::Int64, 1, {line + (kBytesAhead + bytes)}, Nest::kReadOnce);
    }
    Parameters parameters = parameters_of(line);
    // A last factor is taken once for the line's sum.
    std::vector<Reg> scales;
    if (!parameters.empty() && coding_.operations[parameters.size() - 1].prim == Prim::Mul) {
      scales = std::move(parameters.back());
      parameters.pop_back();
    }
    const Reg lefts = row + index * (coding_.span * size_of(DType::Float32));
    for_each_step(line, parameters, [&](Reg step, int turn, const std::vector<Reg>& weights) {
      const Reg left = nest_.splat(nest_.load(DType::Float32, 1, lefts, step), lanes_);
      for (int vector = 0; vector < vectors_; ++vector) {
        const Reg part = parts[turn * vectors_ + vector];
        nest_.set(part, fma(left, weights[vector], nest_.get(part)));
      }
    });
    if (!scales.empty()) add_parts(scales);
  });
  add_parts({});
}

}  // namespace rl
