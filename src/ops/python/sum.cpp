// Python's sum. From 3.12 on it keeps the rounding errors of floats and adds them at the end (Neumaier's method), so
// sum([1e100, 1.0, -1e100]) is 1.0. Each version's way is an operator, which makes a saved program keep its result.
#include <cmath>

#include "ops/python/python.h"
#include "runtime/complex_number.h"

namespace rl {
namespace {

enum class Compensation : uint8_t {
  None,
  Floats,   // Python 3.12 and 3.13
  Numbers,  // Python 3.14: also ints among floats, and complex numbers
};

struct CompensatedSum {
  void add(double item) {
    const double next = total + item;
    error += std::abs(total) >= std::abs(item) ? (total - next) + item : (item - next) + total;
    total = next;
  }
  double result() const { return error != 0 && std::isfinite(error) ? total + error : total; }

  double total;
  double error = 0;
};

// Python goes through ints, floats and complex numbers in that order, and never back, so these do too.
class Summation {
 public:
  Summation(const Value& iterable, Value start) : items_(iterate(iterable)), total_(std::move(start)) { advance(); }

  Value run(Compensation compensation) {
    if (compensation != Compensation::None) {
      while (has_item_ && total_.is_int()) add_plainly();
      if (total_.is_float()) add_reals(compensation == Compensation::Numbers);
      if (compensation == Compensation::Numbers && is_complex_number(total_)) add_complex_numbers();
    }
    while (has_item_) add_plainly();
    return total_;
  }

 private:
  void advance() { has_item_ = items_->next(item_); }

  void add_plainly() {
    static const Operator& add = find_operator("aten::add");
    Value operands[] = {std::move(total_), std::move(item_)};
    total_ = add.call({operands});
    advance();
  }

  void add_reals(bool compensates_ints) {
    CompensatedSum sum{total_.as_float()};
    for (; has_item_ && item_.is_number(); advance()) {
      if (item_.is_float() || compensates_ints) {
        sum.add(item_.as_float());
      } else {
        sum.total += item_.as_float();
      }
    }
    total_ = sum.result();
    if (has_item_) add_plainly();
  }

  void add_complex_numbers() {
    CompensatedSum real{total_.object_as<ComplexNumber>()->re};
    CompensatedSum imaginary{total_.object_as<ComplexNumber>()->im};
    for (; has_item_ && (item_.is_number() || is_complex_number(item_)); advance()) {
      const auto* number = item_.object_as<ComplexNumber>();
      real.add(number ? number->re : item_.as_float());
      if (number) imaginary.add(number->im);
    }
    total_ = complex_number(real.result(), imaginary.result());
  }

  Ref<Iterator> items_;
  Value total_;
  Value item_;
  bool has_item_ = false;
};

template <Compensation compensation>
Value sum(const Value& iterable, const Value& start) {
  if (start.is_str()) fail_as(kTypeError, "sum() can't sum strings; use ''.join(seq) instead");
  return Summation(iterable, start).run(compensation);
}

const PythonOperators operators{
    {"prim::sum(Any iterable, Any start=0) -> Any", sum<Compensation::None>, kWalksItems},
    {"prim::sum_3_12(Any iterable, Any start=0) -> Any", sum<Compensation::Floats>, kWalksItems},
    {"prim::sum_3_14(Any iterable, Any start=0) -> Any", sum<Compensation::Numbers>, kWalksItems},
    {"sum(list self) -> Any", +[](const Value& list) { return sum<Compensation::None>(list, 0); }},
};

}  // namespace
}  // namespace rl
