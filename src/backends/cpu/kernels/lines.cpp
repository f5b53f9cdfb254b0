#include "backends/cpu/kernels/lines.h"

#include <numeric>

#include "backends/cpu/kernels/kernel.h"

namespace rl {
namespace {

// Sums that are taken side by side, so that a multiply does not wait for the one before.
constexpr int kTurns = 2;
constexpr int kStepsTogether = 8;

}  // namespace

LineDecoder::Parameters LineDecoder::parameters_of(Reg line) const {
  Parameters parameters;
  int64_t offset = width() * coding_.code_bytes();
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
    const Reg line = lines + index * line_bytes();
    for_each_step(line, parameters_of(line), [&](Reg step, int /*turn*/, const std::vector<Reg>& weights) {
      const Reg first = (index * coding_.span + step) * width();
      for (int vector = 0; vector < vectors_; ++vector) nest_.store(target, first + vector * lanes_, weights[vector]);
    });
  });
}

// Narrow weights are those of a large model, which will not be in the cache next time anyway.
void LineDecoder::prefetch(Reg lines, int count) const {
  for (int64_t bytes = 0; bytes < count * line_bytes(); bytes += Kernel::kCacheLine) {
    nest_.add(Nest::Op::Prefetch, DType::Int64, 1, {lines + bytes}, Nest::kReadOnce);
  }
}

void LineDecoder::multiply_step(std::span<const Reg> rows, Reg offset, Reg line, const std::vector<Reg>& sums) const {
  const bool takes_words = coding_.kind == Coding::Dots;
  const int lanes = lanes_ * coding_.span;
  std::vector<Reg> columns(vectors_);
  for (int v = 0; v < vectors_; ++v) {
    columns[v] =
        nest_.load(coding_.kind == Coding::Plain ? dtype_ : coding_.codes, lanes, line, nest_.constant(v * lanes));
    if (coding_.decodes()) columns[v] = finished(columns[v], parameters_of(line), v);
  }
  for (int row = 0; row < std::ssize(rows); ++row) {
    const Reg left = nest_.splat(
        takes_words ? nest_.load(DType::Int32, 1, rows[row] + offset * size_of(coding_.left), nest_.constant(0))
                    : nest_.load(dtype_, 1, rows[row], offset),
        lanes_);
    for (int v = 0; v < vectors_; ++v) {
      const Reg sum = sums[row * vectors_ + v];
      nest_.set(sum, takes_words ? nest_.add(Nest::Op::Dot, dtype_, lanes_, {nest_.get(sum), left, columns[v]},
                                             static_cast<int64_t>(coding_.left))
                                 : fma(left, columns[v], nest_.get(sum)));
    }
  }
}

void LineDecoder::multiply(Reg row, Reg line, const std::vector<Reg>& sums) const {
  std::vector<Reg> parts(size_t{kTurns} * vectors_);
  for (Reg& part : parts) part = nest_.variable(nest_.constant(0, DType::Float32, lanes_));
  Parameters parameters = parameters_of(line);
  // A last factor is taken once for the line's sum.
  std::vector<Reg> scales;
  if (!parameters.empty() && coding_.operations[parameters.size() - 1].prim == Prim::Mul) {
    scales = std::move(parameters.back());
    parameters.pop_back();
  }
  for_each_step(line, parameters, [&](Reg step, int turn, const std::vector<Reg>& weights) {
    const Reg left = nest_.splat(nest_.load(DType::Float32, 1, row, step), lanes_);
    for (int vector = 0; vector < vectors_; ++vector) {
      const Reg part = parts[turn * vectors_ + vector];
      nest_.set(part, fma(left, weights[vector], nest_.get(part)));
    }
  });
  for (int vector = 0; vector < vectors_; ++vector) {
    const Reg total = nest_.get(parts[vector]) + nest_.get(parts[vectors_ + vector]);
    const Reg sum = nest_.get(sums[vector]);
    nest_.set(sums[vector], scales.empty() ? sum + total : fma(total, scales[vector], sum));
  }
}

// For each row, the int32 sums of its codes times one vector of the line's nibbles. Signed ones count from -8.
std::vector<Reg> LineDecoder::nibble_dots(std::span<const RoundedRow> rows, Reg line, int vector) const {
  constexpr int kInWord = 8;
  constexpr int kMostTogether = 32;
  std::vector<Reg> totals(rows.size());
  for (Reg& total : totals) total = nest_.variable(nest_.constant(0, DType::Int32, lanes_));
  const auto take_word = [&](Reg step) {
    Reg halves = nest_.load(DType::Int16, 2 * lanes_, line, step * (width() / 4) + 2 * lanes_ * vector);
    if (coding_.codes == DType::Int8) halves = nest_.apply(Prim::Xor, {halves, halves.like(~0x7777)});
    for (int pair = 0; pair < kInWord / 2; ++pair) {
      const Reg nibbles = (halves >> (4 * pair)) & 15;
      for (size_t row = 0; row < rows.size(); ++row) {
        const Reg codes =
            nest_.load(DType::Int32, 1, rows[row].codes + step * size_of(DType::Int16), nest_.constant(pair));
        nest_.set(totals[row], nest_.add(Nest::Op::Dot, DType::Int32, lanes_,
                                         {nest_.get(totals[row]), nest_.splat(codes, lanes_), nibbles},
                                         static_cast<int64_t>(DType::Int16)));
      }
    }
  };
  const int together = rows.size() == 1 ? std::gcd(coding_.span, kMostTogether) : kInWord;
  const auto take = [&](Reg first) {
    for (int step = 0; step < together; step += kInWord) take_word(first + step);
  };
  together == coding_.span
      ? take(nest_.constant(0))
      : nest_.loop(nest_.constant(0), nest_.constant(coding_.span), nest_.constant(together), take);
  for (Reg& total : totals) total = nest_.get(total);
  return totals;
}

// sum(x * (code - zero)) = sum(x * code) - zero * sum(x), whose two sums are exact.
void LineDecoder::multiply_rounded(std::span<const RoundedRow> rows, Reg line, const std::vector<Reg>& sums) const {
  // A float32 holds the sum of 32 products. A longer one gives it the low bits last, once the zero has been taken off.
  constexpr int kLowBits = 255;
  const bool has_long_sums = coding_.span > 32;
  const auto spread = [&](Reg address) {
    return nest_.splat(nest_.load(DType::Float32, 1, address, nest_.constant(0)), lanes_);
  };
  for (int vector = 0; vector < vectors_; ++vector) {
    const std::vector<Reg> dots = nibble_dots(rows, line, vector);
    const Parameters parameters = parameters_of(line);
    for (size_t row = 0; row < rows.size(); ++row) {
      const Reg total = spread(rows[row].total);
      Reg product = convert(has_long_sums ? dots[row] & ~kLowBits : dots[row], DType::Float32);
      if (coding_.codes == DType::Int8) product = fma(total, total.like(-8), product);
      if (coding_.operations[0].prim == Prim::Sub) {
        product = fma(nest_.apply(Prim::Neg, {parameters[0][vector]}), total, product);
      }
      if (has_long_sums) product = product + convert(dots[row] & kLowBits, DType::Float32);
      if (!parameters.empty() && coding_.operations[parameters.size() - 1].prim == Prim::Mul) {
        product = product * parameters.back()[vector];
      }
      const Reg sum = sums[row * vectors_ + vector];
      nest_.set(sum, fma(product, spread(rows[row].scale), nest_.get(sum)));
    }
  }
}

}  // namespace rl
