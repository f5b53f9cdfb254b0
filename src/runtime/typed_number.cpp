#include "runtime/typed_number.h"

#include <cmath>

#include "runtime/operator.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

constexpr std::string_view kNumpy = "numpy.";
constexpr std::string_view kLayout = "torch.layout";
constexpr std::string_view kMemoryFormat = "torch.memory_format";
constexpr std::string_view kScheme = "torch.qscheme";

constexpr struct {
  std::string_view name;
  std::string_view type;
  int number;
} kTorchConstants[] = {
    {"strided", kLayout, 0},
    {"sparse_coo", kLayout, 1},
    {"sparse_csr", kLayout, 2},
    {"_mkldnn", kLayout, 3},
    {"sparse_csc", kLayout, 4},
    {"sparse_bsr", kLayout, 5},
    {"sparse_bsc", kLayout, 6},
    {"jagged", kLayout, 7},
    {"contiguous_format", kMemoryFormat, 0},
    {"preserve_format", kMemoryFormat, 1},
    {"channels_last", kMemoryFormat, 2},
    {"channels_last_3d", kMemoryFormat, 3},
    {"per_tensor_affine", kScheme, 0},
    {"per_channel_affine", kScheme, 1},
    {"per_tensor_symmetric", kScheme, 2},
    {"per_channel_symmetric", kScheme, 3},
    {"per_channel_affine_float_qparams", kScheme, 4},
};

constexpr DType kNumpyDTypes[] = {DType::Bool,  DType::UInt8,   DType::Int8,    DType::Int16,  DType::Int32,
                                  DType::Int64, DType::Float16, DType::Float32, DType::Float64};

struct NumberType final : Object {
  NumberType(std::string type, std::optional<DType> dtype) : name(std::move(type)), dtype(dtype) {}

  std::string type_name() const override { return name; }

  std::string name;
  std::optional<DType> dtype;
};

const NumberType* find_type(const Value& value) { return dynamic_cast<const NumberType*>(value.member()); }

Scalar converted(Scalar number, DType dtype) { return Scalar::from_bits(number.to_bits(dtype), dtype); }

Value numpy_scalar(Scalar number, DType dtype) {
  return Value(converted(number, dtype)).as_member(make_ref<NumberType>(format("{}{}", kNumpy, dtype), dtype));
}

// NumPy 2's promotion. A Python number takes the NumPy scalar's dtype, unless its kind (bool < int < float) is higher.
// A NumPy int with a NumPy float needs a float of twice the int's size, up to float64.
DType common_dtype(const Value& a, const Value& b) {
  const std::optional<DType> left = numpy_dtype(a);
  const std::optional<DType> right = numpy_dtype(b);
  if (!left) return common_dtype(b, a);
  if (!right) {
    if (b.is_float()) return is_floating(*left) ? *left : DType::Float64;
    return b.is_int() && left == DType::Bool ? DType::Int64 : *left;
  }
  if (is_floating(*left) == is_floating(*right)) return promote_types(*left, *right);
  const int64_t bytes = size_of(is_floating(*left) ? *right : *left);
  const DType least = bytes == 1 ? DType::Float16 : bytes == 2 ? DType::Float32 : DType::Float64;
  return promote_types(is_floating(*left) ? *left : *right, least);
}

Value operand(const Value& number, DType dtype) {
  const Value plain = converted(number.as_scalar(), dtype);
  if (number.is_int() && !is_floating(dtype) && plain.as_int() != number.as_int()) {
    fail_as(kOverflowError, "Python integer {} out of bounds for {}", number.as_int(), dtype);
  }
  return plain;
}

// The cases in which NumPy differs from Python's operator, such as division by zero or a negative power.
std::optional<Scalar> exceptional_result(std::string_view op, const Value& a, const Value& b, DType dtype) {
  if (dtype == DType::Bool && op == "sub") fail_as(kTypeError, "NumPy does not subtract booleans");
  if (op == "pow" && is_floating(dtype)) return std::pow(a.as_float(), b.as_float());
  if (op == "pow" && b.as_int() < 0) fail_as(kValueError, "Integers to negative integer powers are not allowed.");
  if ((op != "div" && op != "floordiv" && op != "remainder") || b.as_float() != 0) return std::nullopt;
  if (!is_floating(dtype)) return 0;
  return op == "remainder" ? std::nan("") : a.as_float() / b.as_float();
}

Value call_plainly(const Operator& op, std::vector<Value> operands) { return op.call({operands}); }

Value unary(const Operator& op, std::string_view name, const Value& x, DType dtype) {
  if (dtype == DType::Bool && name == "__invert__") return numpy_scalar(!x.as_bool(), dtype);
  if (dtype == DType::Bool && name != "abs") fail_as(kTypeError, "NumPy gives booleans no sign");
  return numpy_scalar(call_plainly(op, {x.as_scalar()}).as_scalar(), dtype);
}

}  // namespace

Value typed_number(const Value& number, std::string_view type) {
  for (const DType dtype : kNumpyDTypes) {
    if (type == format("{}{}", kNumpy, dtype)) return numpy_scalar(number.as_scalar(), dtype);
  }
  for (const auto& constant : kTorchConstants) {
    if (type == constant.type && number.is_int() && number.as_int() == constant.number) {
      return *torch_constant(constant.name);
    }
  }
  fail_as(kValueError, "{} is no {}", repr(number), type);
}

std::string_view number_type(const Value& value) {
  const NumberType* type = find_type(value);
  return type ? std::string_view(type->name) : std::string_view();
}

std::optional<DType> numpy_dtype(const Value& value) {
  const NumberType* type = find_type(value);
  return type ? type->dtype : std::nullopt;
}

std::string_view torch_name(const Value& value) {
  const std::string_view type = number_type(value);
  for (const auto& constant : kTorchConstants) {
    if (type == constant.type && value.as_int() == constant.number) return constant.name;
  }
  return {};
}

std::optional<Value> torch_constant(std::string_view name) {
  // There is one of each, so that `is` holds.
  static const auto& constants = *new std::vector<Value>([] {
    std::vector<Value> all;
    for (const auto& constant : kTorchConstants) {
      all.push_back(Value(constant.number).as_member(make_ref<NumberType>(std::string(constant.type), std::nullopt)));
    }
    return all;
  }());
  const auto* found = std::ranges::find(kTorchConstants, name, [](const auto& constant) { return constant.name; });
  return found == std::end(kTorchConstants) ? std::nullopt : std::optional(constants[found - kTorchConstants]);
}

std::optional<Value> typed_arithmetic(const Operator& op, Arguments arguments) {
  constexpr std::string_view kUnary[] = {"neg", "positive", "abs", "__invert__"};
  constexpr std::string_view kComparisons[] = {"eq", "ne", "lt", "le", "gt", "ge"};
  constexpr std::string_view kBinary[] = {"add", "sub",     "mul",    "div",     "floordiv",   "remainder",
                                          "pow", "__and__", "__or__", "__xor__", "__lshift__", "__rshift__"};
  const std::span<const Value> values = arguments.values;
  if (values.size() == 2 && !torch_name(values[0]).empty() && !torch_name(values[1]).empty() &&
      (op.name() == "aten::eq" || op.name() == "aten::ne")) {
    return values[0].is(values[1]) == (op.name() == "aten::eq");
  }
  const auto is_numpys = [](const Value& value) { return numpy_dtype(value).has_value(); };
  if (!std::ranges::all_of(values, &Value::is_number) || std::ranges::none_of(values, is_numpys) ||
      op.name().text().starts_with("math::")) {
    return std::nullopt;
  }
  const std::string_view name = std::string_view(op.name().text()).substr(op.name().text().rfind(':') + 1);
  if (values.size() == 1 && std::ranges::count(kUnary, name) > 0) {
    return unary(op, name, values[0], *numpy_dtype(values[0]));
  }
  const bool compares = std::ranges::count(kComparisons, name) > 0;
  if (values.size() != 2 || (!compares && std::ranges::count(kBinary, name) == 0)) return std::nullopt;
  DType dtype = common_dtype(values[0], values[1]);
  if (!is_floating(dtype) && (compares || name == "div")) dtype = compares ? DType::Int64 : DType::Float64;
  const Value a = operand(values[0], dtype);
  const Value b = operand(values[1], dtype);
  const std::optional<Scalar> exceptional = exceptional_result(name, a, b, dtype);
  return numpy_scalar(exceptional ? *exceptional : call_plainly(op, {a, b}).as_scalar(),
                      compares ? DType::Bool : dtype);
}

}  // namespace rl
