#include <charconv>
#include <cmath>

#include "base/utf8.h"
#include "graph/devices.h"
#include "graph/views.h"
#include "runtime/complex.h"
#include "runtime/host.h"
#include "runtime/protocol.h"
#include "runtime/quantized.h"
#include "runtime/typed_number.h"

namespace rl {
namespace {

std::string device_repr(std::string_view name) {
  const size_t colon = name.find(':');
  if (colon == std::string_view::npos) return format("device(type='{}')", name);
  return format("device(type='{}', index={})", name.substr(0, colon), name.substr(colon + 1));
}

using Kind = Value::Kind;

// A tensor with more elements shows only the ends of each axis.
constexpr int64_t kLargeTensor = 1000;
constexpr int64_t kEdgeItems = 3;
constexpr std::string_view kTensorOpening = "tensor(";

std::string quote(const std::string& text) {
  const char mark = text.find('\'') != std::string::npos && text.find('"') == std::string::npos ? '"' : '\'';
  std::string quoted(1, mark);
  for (const char32_t point : code_points(text)) {
    const bool is_invisible = point < ' ' || (point >= U'\x7F' && point <= U'\xA0') || point == U'\xAD';
    if (point == '\n' || point == '\r' || point == '\t') {
      quoted += point == '\n' ? "\\n" : point == '\r' ? "\\r" : "\\t";
    } else if (is_invisible) {
      quoted += format("\\x{:02x}", uint32_t{point});
    } else {
      if (point == static_cast<char32_t>(mark) || point == '\\') quoted += '\\';
      append_utf8(quoted, point);
    }
  }
  return quoted + mark;
}

std::string element_text(Scalar element) {
  if (!element.is_floating()) return repr(element);
  const double real = element.to_double();
  if (!std::isfinite(real)) return float_repr(real);
  if (std::abs(real) > 1e8 || (real != 0 && std::abs(real) < 1e-4)) return format("{:.4e}", real);
  return real == std::trunc(real) ? format("{:.0f}.", real) : format("{:.4f}", real);
}

std::string elements_text(const Tensor& x, size_t indent, bool abbreviate) {
  if (x.rank() == 0) return element_text(x.item());
  if (x.rank() == 1 && is_complex(x)) {
    const Complex z = parts_of(x);
    const std::string second = element_text(z.im.item());
    return element_text(z.re.item()) + (second.starts_with('-') ? "" : "+") + second + "j";
  }
  const int64_t rank = outline_of(x).rank();
  std::vector<std::string> rows;
  for (int64_t i = 0; i < x.size(0); ++i) {
    if (abbreviate && i == kEdgeItems && x.size(0) > 2 * kEdgeItems) {
      rows.emplace_back("...");
      i = x.size(0) - kEdgeItems;
    }
    rows.push_back(elements_text(from_pairs(select(x, 0, i), domain_of(x)), indent + 1, abbreviate));
  }
  const std::string gap = rank == 1 ? " " : std::string(rank - 1, '\n') + std::string(indent + 1, ' ');
  return "[" + join(rows, "," + gap) + "]";
}

std::string tensor_text(const Tensor& tensor) {
  if (std::optional<std::string> text = Context::current().host->describe(tensor)) return *text;
  const Tensor x = outline_of(tensor);
  std::string text(kTensorOpening);
  const Tensor values = is_quantized(tensor) ? dequantized(tensor) : tensor;
  text += x.numel() == 0 ? "[]"
                         : elements_text(from_pairs(to_device(values, Device::Cpu), domain_of(tensor)),
                                         kTensorOpening.size(), x.numel() > kLargeTensor);
  if (is_gpu(tensor.device())) text += format(", device='{}'", tensor.device());
  if (x.numel() == 0 && x.rank() > 1) text += ", size=" + repr(Value::tuple({x.sizes().begin(), x.sizes().end()}));
  const bool evident = x.numel() > 0 && (x.dtype() == DType::Int64 || x.dtype() == DType::Bool);
  if (x.dtype() != DType::Float32 && !evident) text += ", dtype=" + repr(dtype_of(tensor));
  return text + ")";
}

// The fewest digits that read back as the same number of that dtype.
std::string numpy_text(Scalar number, DType dtype) {
  constexpr int kFloat32Digits = 9;
  const bool is_narrow = number.is_floating() && dtype != DType::Float64 && std::isfinite(number.to_double());
  for (int digits = 1; is_narrow && digits <= kFloat32Digits; ++digits) {
    const double shorter = parse_real(format("{:.{}e}", number.to_double(), digits - 1));
    if (Scalar(shorter).to_bits(dtype) == number.to_bits(dtype)) return float_repr(shorter);
  }
  return repr(number);
}

class Printer {
 public:
  std::string print(const Value& value) {
    if (!torch_name(value).empty()) return format("torch.{}", torch_name(value));
    if (const std::optional<DType> dtype = numpy_dtype(value)) {
      return value.is_bool() ? format("np.{}_", str(value)) : format("np.{}({})", *dtype, str(value));
    }
    if (has_class(value)) {
      const RecursionGuard guard;
      if (const std::optional<Value> text = call_special("__repr__", {value})) return text->as_str();
    }
    if (const DictView* view = DictView::of(value)) {
      return flavor_of(view->dict) == Flavor::Ordered ? format("o{}([{}])", type_name(value), contents(value))
                                                      : format("{}([{}])", type_name(value), contents(value));
    }
    switch (value.kind()) {
      case Kind::None: return "None";
      case Kind::Bool: return value.as_bool() ? "True" : "False";
      case Kind::Int: return std::to_string(value.as_int());
      case Kind::Float: return float_repr(value.as_float());
      case Kind::DType: return format("torch.{}", value.as_any_dtype());
      case Kind::Device: return device_repr(to_text(value.as_device()));
      case Kind::Ellipsis: return "Ellipsis";
      case Kind::Unbound: return "<unbound>";
      case Kind::Str: return quote(value.as_str());
      case Kind::Tensor: return tensor_text(value.as_stored_tensor());
      case Kind::List: return "[" + contents(value) + "]";
      case Kind::Tuple:
        if (value.as_tuple().type) return type_name(value) + "(" + contents(value) + ")";
        if (flavor_of(value) == Flavor::Size) return "torch.Size([" + contents(value) + "])";
        return "(" + contents(value) + (value.items().size() == 1 ? ",)" : ")");
      case Kind::Dict:
      case Kind::Set: return print_table(value);
      case Kind::Slice: {
        const Slice& slice = value.as_slice();
        return "slice" + print(Value::tuple({slice.start, slice.stop, slice.step}));
      }
      case Kind::Range: {
        const Range& range = value.as_range();
        return range.step == 1 ? format("range({}, {})", range.start, range.stop)
                               : format("range({}, {}, {})", range.start, range.stop, range.step);
      }
      default: {
        const auto* callable = value.object_as<Callable>();
        if (!callable || !callable->as_operator() || !value.as_object().has_instance({})) {
          return value.as_object().repr();
        }
        const std::string name = get_attribute(value, Symbol("__name__")).as_str();
        const bool is_torchs = name == "Tensor" || name == "Size" || name == "dtype" || name == "device";
        const bool is_collection = name == "OrderedDict" || name == "defaultdict";
        return format("<class '{}{}'>",
                      std::string_view(is_torchs       ? "torch."
                                       : is_collection ? "collections."
                                                       : ""),
                      name);
      }
    }
  }

 private:
  std::string print_table(const Value& table) {
    const Dict& dict = table.as_dict();
    if (dict.flavor == Flavor::Default) return format("defaultdict({}, {{{}}})", print(dict.factory), contents(table));
    if (dict.size() == 0 && (table.is_set() || dict.flavor != Flavor::Plain)) return type_name(table) + "()";
    if (dict.flavor == Flavor::Ordered && Context::current().host->python_minor_version() < 12) {
      return "OrderedDict([" + contents(Value::of_list(make_ref<DictView>(table, DictView::Part::Items))) + "])";
    }
    const std::string braced = "{" + contents(table) + "}";
    return dict.flavor == Flavor::Plain ? braced : format("{}({})", type_name(table), braced);
  }

  // Works on a copy of the items, since an item's __repr__ may change the container.
  std::string contents(const Value& container) {
    if (std::ranges::find(open_, container.identity()) != open_.end()) return "...";
    const RecursionGuard guard;
    open_.push_back(container.identity());
    std::vector<std::string> parts;
    if (container.is_dict()) {
      for (const auto& [key, item] : std::vector(container.as_dict().entries())) {
        parts.push_back(print(key) + ": " + print(item));
      }
    } else {
      for (const Value& item : collect(container)) parts.push_back(print(item));
    }
    if (container.is_tuple() && container.as_tuple().type) {
      const std::vector<Symbol>& fields = container.as_tuple().type->fields;
      for (size_t i = 0; i < std::min(parts.size(), fields.size()); ++i) parts[i].insert(0, fields[i].text() + "=");
    }
    open_.pop_back();
    return join(parts);
  }

  std::vector<const RefCounted*> open_;
};

}  // namespace

std::string float_repr(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  const bool fixed = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  char digits[32];
  const auto style = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(digits, std::to_chars(digits, std::end(digits), value, style).ptr);
  return fixed && value == std::trunc(value) ? text + ".0" : text;
}

std::string repr(const Value& value) { return Printer().print(value); }

std::string str(const Value& value) {
  if (value.is_str() && !value.member()) return value.as_str();
  if (const std::optional<DType> dtype = numpy_dtype(value)) return numpy_text(value.as_scalar(), *dtype);
  if (value.kind() == Kind::Device) return std::string(to_text(value.as_device()));
  if (const auto* exception = value.object_as<Exception>()) return exception->error.message;
  const std::optional<Value> text = call_special("__str__", {value});
  return text ? text->as_str() : value.is_str() ? value.as_str() : repr(value);
}

}  // namespace rl
