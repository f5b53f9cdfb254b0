#include "vm/number_code.h"

#include <bit>
#include <limits>

#include "nest/vector_math.h"
#include "runtime/number_limits.h"
#include "runtime/script_versions.h"

namespace rl {
namespace {

constexpr int64_t kMostInlinePower = 4;

constexpr std::pair<std::string_view, Prim> kRealFunctions[] = {
    {"sqrt", Prim::Sqrt}, {"exp", Prim::Exp}, {"log", Prim::Log},   {"log2", Prim::Log2}, {"sin", Prim::Sin},
    {"cos", Prim::Cos},   {"tan", Prim::Tan}, {"tanh", Prim::Tanh}, {"atan", Prim::Atan}, {"erf", Prim::Erf}};

// On numbers, `+=` is `+`.
std::string bare_name(const Operator& op) {
  const std::string name = op.is_in_place() ? out_of_place_name(op.name().text()) : op.name().text();
  return name.substr(name.rfind(':') + 1);
}

bool is_float(Reg x) { return x.dtype() == DType::Float64; }

Reg unary(Prim prim, Reg x) { return x.nest->apply(prim, {x}); }

}  // namespace

NumberCode::NumberCode(Nest& nest, Reg library)
    : nest_(nest), library_(library), fault_(nest.variable(nest.constant(false, DType::Bool))) {}

void NumberCode::fault_if(Reg condition) { nest_.set(fault_, has_fault() | (guard ? guard & condition : condition)); }

Reg NumberCode::truth(Reg x) const { return convert(x, DType::Bool); }

Reg NumberCode::as_int(Reg x) const { return convert(x, DType::Int64); }

std::optional<int64_t> NumberCode::known(Reg x) const {
  const Nest::Statement& statement = nest_.statements[x.id];
  return statement.op == Nest::Op::Constant && x.dtype() == DType::Int64 ? std::optional(statement.value)
                                                                         : std::nullopt;
}

Reg NumberCode::checked(Prim prim, Reg a, Reg b) {
  fault_if(nest_.overflows(prim, a, b));
  return nest_.apply(prim, {a, b});
}

Reg NumberCode::exact_float(Reg x) {
  if (!is_float(x)) fault_if((as_int(x) < -kLargestExactInt) | (kLargestExactInt < as_int(x)));
  return convert(x, DType::Float64);
}

Reg NumberCode::whole(Reg x) {
  fault_if(unary(Prim::Not, unary(Prim::Abs, x) < kIntBound));
  return convert(x, DType::Int64);
}

Reg NumberCode::finite(Reg x) {
  fault_if(unary(Prim::Not, unary(Prim::Abs, x) < std::numeric_limits<double>::infinity()));
  return x;
}

Reg NumberCode::range_size(Reg start, Reg stop, Reg step) {
  if (known(step) == 1) return checked(Prim::Sub, stop, start);
  fault_if(equals(step, 0) | equals(step, INT64_MIN));
  const Reg falls = step < 0;
  const Reg span = checked(Prim::Sub, choose(falls, start, stop), choose(falls, stop, start));
  return choose(0 < span, (span - 1) / unary(Prim::Abs, step) + 1, span.like(0));
}

Reg NumberCode::floor_division(Reg a, Reg b, bool wants_remainder) {
  const int64_t divisor = known(b).value_or(0);
  if (divisor > 0 && std::has_single_bit(static_cast<uint64_t>(divisor))) {
    return wants_remainder ? a & (divisor - 1) : a >> std::countr_zero(static_cast<uint64_t>(divisor));
  }
  if (divisor <= 0 && guard) return {};
  if (divisor <= 0) fault_if(equals(b, 0) | (equals(b, -1) & equals(a, INT64_MIN)));
  const Reg quotient = a / b;
  const Reg rest = a - quotient * b;
  const Reg is_short = divisor > 0 ? rest < 0 : truth(rest) & (nest_.apply(Prim::Xor, {rest, b}) < 0);
  return wants_remainder ? choose(is_short, rest + b, rest) : quotient - as_int(is_short);
}

Reg NumberCode::on_int(std::string_view name, Reg x) {
  if (name == "Int" || name == "positive") return x;
  if (name == "neg") return checked(Prim::Sub, x.like(0), x);
  if (name == "abs") return choose(x < 0, checked(Prim::Sub, x.like(0), x), x);
  if (name == "__invert__") return unary(Prim::Not, x);
  const bool takes_float =
      name == "Float" || std::ranges::count(kRealFunctions, name, [](const auto& entry) { return entry.first; }) > 0;
  return takes_float ? on_float(name, convert(x, DType::Float64)) : Reg();
}

Reg NumberCode::on_float(std::string_view name, Reg x) {
  if (name == "Float" || name == "positive") return x;
  if (name == "neg") return unary(Prim::Neg, x);
  if (name == "abs" || name == "fabs") return unary(Prim::Abs, x);
  if (name == "Int") return whole(x);
  if (name == "floor") return whole(unary(Prim::Floor, x));
  if (name == "ceil") return whole(unary(Prim::Ceil, x));
  for (const auto& [function, prim] : kRealFunctions) {
    if (name == function && !guard) return finite(emit_python_function(prim, {x}, library_));
  }
  return {};
}

Reg NumberCode::on_ints(std::string_view name, Reg a, Reg b) {
  if (name == "add") return checked(Prim::Add, a, b);
  if (name == "sub") return checked(Prim::Sub, a, b);
  if (name == "mul") return checked(Prim::Mul, a, b);
  if (name == "floordiv" || name == "remainder") return floor_division(a, b, name == "remainder");
  if (name == "div") return on_floats(name, exact_float(a), exact_float(b));
  if (name == "__rshift__" || name == "__lshift__") {
    fault_if((b < 0) | (kLargestShift < b));
    if (name == "__rshift__") return a >> b;
    fault_if(nest_.apply(Prim::Ne, {a << b >> b, a}));
    return a << b;
  }
  const int64_t power = known(b).value_or(0);
  if (name != "pow" || power < 1 || power > kMostInlinePower) return {};
  Reg result = a;
  for (int64_t i = 1; i < power; ++i) result = checked(Prim::Mul, result, a);
  return result;
}

// Where an int of torch.jit's is not Python's.
Reg NumberCode::on_wrapping_ints(std::string_view name, Reg a, Reg b) {
  if (name == "add") return a + b;
  if (name == "sub") return a - b;
  if (name == "mul") return a * b;
  if (name == "__lshift__") return a << (b & 63);
  if (name == "__rshift__") return a >> (b & 63);
  // It adds the divisor to the remainder, so a huge one is left to the operator.
  constexpr int64_t kLimit = int64_t{1} << 62;
  const std::optional<int64_t> divisor = known(b);
  if (name == "remainder" && divisor && (*divisor < -kLimit || *divisor > kLimit)) return {};
  if (name == "remainder" && !divisor) fault_if((b < -kLimit) | (kLimit < b));
  return on_ints(name, a, b);
}

Reg NumberCode::on_floats(std::string_view name, Reg a, Reg b) {
  if (name == "add") return a + b;
  if (name == "sub") return a - b;
  if (name == "mul") return a * b;
  if (name == "div") {
    fault_if(equals(b, 0));
    return a / b;
  }
  return name == "pow" && !guard ? finite(emit_python_function(Prim::Pow, {a, b}, library_)) : Reg();
}

Reg NumberCode::compare(std::string_view name, Reg a, Reg b) {
  const Prim prim = name == "eq"                   ? Prim::Eq
                    : name == "ne"                 ? Prim::Ne
                    : name == "lt" || name == "gt" ? Prim::Lt
                    : name == "le" || name == "ge" ? Prim::Le
                                                   : Prim::Copy;
  if (prim == Prim::Copy) return {};
  if (name.starts_with('g')) std::swap(a, b);
  if (is_float(a) || is_float(b)) return nest_.apply(prim, {exact_float(a), exact_float(b)});
  return nest_.apply(prim, {as_int(a), as_int(b)});
}

Reg NumberCode::apply(const Operator& op, std::span<const Reg> operands) {
  const std::string name = bare_name(op);
  if (operands.empty() || operands.size() > 2) return {};
  const Reg a = operands[0];
  if (operands.size() == 1) {
    if (name == "Bool") return truth(a);
    if (name == "__not__") return unary(Prim::Not, truth(a));
    return is_float(a) ? on_float(name, a) : on_int(name, as_int(a));
  }
  const Reg b = operands[1];
  if (const Reg answer = compare(name, a, b)) return answer;
  if ((name == "min" || name == "max") && (a.dtype() == b.dtype() || is_float(a) || is_float(b))) {
    const Reg takes_b = compare(name == "min" ? "gt" : "lt", a, b);
    if (a.dtype() == b.dtype()) return choose(takes_b, b, a);
    fault_if(is_float(a) ? takes_b : unary(Prim::Not, takes_b));
    return is_float(a) ? a : b;
  }
  if (name == "pow" && is_float(a) && known(b) == 2) return finite(a * a);
  if (is_float(a) || is_float(b)) return on_floats(name, convert(a, DType::Float64), convert(b, DType::Float64));
  for (const auto& [bitwise, prim] : {std::pair("__and__", Prim::And), {"__or__", Prim::Or}, {"__xor__", Prim::Xor}}) {
    if (name == bitwise) {
      return a.dtype() == b.dtype() ? nest_.apply(prim, {a, b}) : nest_.apply(prim, {as_int(a), as_int(b)});
    }
  }
  const int version = op.dialect().archive_version;
  const bool wraps = version > 0 && version <= kNewestArchiveVersion;
  return wraps ? on_wrapping_ints(name, as_int(a), as_int(b)) : on_ints(name, as_int(a), as_int(b));
}

}  // namespace rl
