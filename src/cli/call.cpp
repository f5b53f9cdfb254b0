#include "call.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <random>
#include <span>

#include "literal.h"
#include "text.h"

namespace rushlight::cli {
namespace {

constexpr std::string_view kGradPrefix = "grad:";
constexpr std::string_view kFillings[] = {"randn", "zeros", "ones"};
constexpr DType kDTypes[] = {DType::Float32, DType::Float64, DType::Float16,   DType::BFloat16,
                             DType::Int64,   DType::Int32,   DType::Int16,     DType::Int8,
                             DType::UInt8,   DType::Bool,    DType::Complex64, DType::Complex128};

// Takes the text up to the next mark out of `rest`, with that mark.
std::string_view take_until(char mark, std::string_view& rest) {
  const std::string_view part = rest.substr(0, rest.find(mark));
  rest.remove_prefix(std::min(part.size() + 1, rest.size()));
  return part;
}

Shape parse_shape(const std::string_view text) {
  Shape shape;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view size = take_until('x', rest);
    const auto [end, problem] = std::from_chars(size.begin(), size.end(), shape.emplace_back());
    if (problem != std::errc() || end != size.end() || shape.back() < 0 || text.ends_with('x')) {
      throw std::invalid_argument("a shape is written like 1x3x224x224, not " + std::string(text));
    }
  }
  return shape;
}

// The NAME of NAME=VALUE, or nothing. A file may have such a name too, as seed=1.npy does.
std::string keyword_of(const std::string& text) {
  const auto is_letter = [](unsigned char letter) { return std::isalnum(letter) || letter == '_' || letter > 0x7F; };
  const auto end = std::ranges::find_if_not(text, is_letter);
  if (end == text.end() || *end != '=' || text.find_first_of("0123456789") == 0) return "";
  std::error_code ignored;
  const bool is_file =
      (has_extension(text, ".npy") || has_extension(text, ".npz")) && std::filesystem::exists(text, ignored);
  return is_file ? "" : std::string(text.begin(), end);
}

class TensorWords {
 public:
  TensorWords(Device device, std::vector<Tensor>& leaves) : device_(device), leaves_(&leaves) {}

  Literal operator()(const std::string& word) {
    if (word.starts_with(kGradPrefix)) return with_gradients(word);
    Literal literal = read(word);
    if (literal.value.kind() == Value::Kind::Tensor) literal.value = literal.value.to_tensor().to(device_);
    for (auto& [name, array] : literal.arrays) array = array.to(device_);
    return literal;
  }

 private:
  // Of a whole .npz file, that means the arrays which can have a gradient.
  Literal with_gradients(const std::string& word) {
    const std::string rest = word.substr(kGradPrefix.size());
    Literal literal = rest.starts_with(kGradPrefix) ? Literal{.kind = Literal::Kind::Word} : (*this)(rest);
    if (literal.kind == Literal::Kind::Word) return {.kind = Literal::Kind::Word, .text = word};
    const size_t before = leaves_->size();
    const auto mark = [&](const Tensor& tensor) {
      const std::string dtype = to_string(tensor.dtype());
      if (dtype.find("float") != std::string::npos || dtype.starts_with("complex")) {
        leaves_->push_back(tensor.requires_grad_());
      }
    };
    if (literal.value.kind() == Value::Kind::Tensor) mark(literal.value.to_tensor());
    for (const auto& [name, array] : literal.arrays) mark(array);
    if (leaves_->size() == before) throw std::invalid_argument("only floating-point tensors can require grad");
    return literal;
  }

  Literal read(const std::string& word) {
    if (has_extension(word, ".npy")) return {.value = load_npy(word)};
    if (has_extension(word, ".npz")) return {.kind = Literal::Kind::ArrayFile, .text = word, .arrays = load_npz(word)};
    if (const size_t at = lower_case(word).find(".npz:"); at != std::string::npos) {
      return {.value = load_npz(word.substr(0, at + 4), word.substr(at + 5))};
    }
    std::string_view rest = word;
    const std::string_view filling = take_until(':', rest);
    if (filling == word || std::ranges::count(kFillings, filling) == 0) {
      return {.kind = Literal::Kind::Word, .text = word};
    }
    const Shape shape = parse_shape(take_until(':', rest));
    return {.value = made(filling, shape, std::string(rest.empty() ? "float32" : rest))};
  }

  Value made(std::string_view filling, const Shape& shape, const std::string& dtype) {
    if (std::ranges::count(kDTypes, dtype, [](DType known) { return to_string(known); }) == 0) {
      throw std::invalid_argument(dtype + " is not a dtype, as float32 and int64 are");
    }
    try {
      Value floats = filled(filling, shape);
      if (dtype == "float32") return floats;
      return compile("def forward(x): return x.to(torch." + dtype + ")").forward({floats});
    } catch (const Error& error) {
      // A shape that is too large is a misuse, where a file that cannot be read is a failure.
      throw std::invalid_argument(error.what());
    }
  }

  Tensor filled(std::string_view filling, const Shape& shape) {
    Tensor tensor = Tensor::zeros(DType::Float32, shape);
    const std::span elements(static_cast<float*>(tensor.data()), tensor.numel());
    if (filling == "ones") std::ranges::fill(elements, 1.0F);
    if (filling == "randn") std::ranges::generate(elements, [&] { return normal_(bits_); });
    return tensor;
  }

  Device device_;
  std::vector<Tensor>* leaves_;
  std::mt19937 bits_;  // with its default seed, so that a command can be repeated
  std::normal_distribution<float> normal_;
};

}  // namespace

Literals read_arguments(const Request& request) {
  Literals arguments;
  const Vocabulary words = TensorWords(request.device, arguments.leaves);
  for (const std::string& text : request.arguments) {
    try {
      if (const std::string name = keyword_of(text); !name.empty()) {
        arguments.keywords.emplace_back(name, parse_literal(text.substr(name.size() + 1), words));
      } else {
        arguments.positional.push_back(parse_literal(text, words));
      }
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument("cannot read the argument " + text + ": " + error.what());
    }
  }
  return arguments;
}

std::function<Value()> prepare_call(const Module& model, const Request& request, const Literals& given) {
  // With hooks, __call__ takes any arguments, and passes them on to forward.
  const char* usual = std::ranges::count(model.method_names(), "forward") > 0 ? "forward" : "__call__";
  const Arguments bound = resolve_arguments(model.signature(request.method.value_or(usual)), given);
  return [model, method = request.method, bound] {
    return method ? model.run_method(*method, bound.positional, bound.keywords)
                  : model(bound.positional, bound.keywords);
  };
}

}  // namespace rushlight::cli
