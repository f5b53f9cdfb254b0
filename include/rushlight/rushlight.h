#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#define RUSHLIGHT_VERSION "0.1.0"

// Runs TorchScript archives from C++17 or later.
//
//   const rushlight::Module model = rushlight::load("model.pt");
//   const auto input = rushlight::Tensor::from_memory(pixels, rushlight::DType::Float32, {1, 3, 224, 224});
//   const rushlight::Tensor scores = model.forward({input}).to_tensor().contiguous();
//
// Tensor, Value and Module are handles: a copy is cheap, and stands for the same thing. A failure throws Error.
namespace rushlight {

namespace detail {
struct Access;
struct Held;
}  // namespace detail

// That of the library, where RUSHLIGHT_VERSION is that of this header.
const char* version();

// what() gives the cause, then the lines of the model's source that led to it.
class Error : public std::runtime_error {
 public:
  Error(const std::string& type, const std::string& report);

  // The name of the Python exception that it stands for, or "Unsupported" for a valid model that we cannot run.
  const char* type() const noexcept { return type_.what(); }

 private:
  std::runtime_error type_;  // a string whose copy cannot throw
};

// The numbers are PyTorch's. A Bool is one byte, either 0 or 1. A complex element is laid out as std::complex is.
enum class DType : uint8_t {
  UInt8 = 0,
  Int8 = 1,
  Int16 = 2,
  Int32 = 3,
  Int64 = 4,
  Float16 = 5,
  Float32 = 6,
  Float64 = 7,
  Complex64 = 9,
  Complex128 = 10,
  Bool = 11,
  BFloat16 = 15,
};

// In bytes.
size_t size_of(DType dtype);
// Such as "float32".
std::string to_string(DType dtype);

// Sizes, or strides in elements.
using Shape = std::vector<int64_t>;

class Tensor {
 public:
  // Contiguous, and filled with zeros.
  static Tensor zeros(DType dtype, const Shape& shape);
  // Over the caller's memory, with no copy; contiguous unless there are strides. A model may write to its input, keep
  // it or return a view of it, so the memory must outlive those, or else belong to `owner`, which is kept until then.
  static Tensor from_memory(void* data, DType dtype, const Shape& shape, const Shape& strides = {},
                            std::shared_ptr<void> owner = nullptr);

  DType dtype() const;
  Shape shape() const;
  Shape strides() const;
  int64_t numel() const;
  bool is_contiguous() const;
  // This tensor if it is contiguous, or else a copy that is.
  Tensor contiguous() const;
  // The first element, to read or write. The strides lead to the others.
  void* data() const;

 private:
  friend struct detail::Access;
  explicit Tensor(std::shared_ptr<const detail::Held> held) : held_(std::move(held)) {}

  std::shared_ptr<const detail::Held> held_;
};

// An argument or a result.
class Value {
 public:
  // Other is anything else that a model returns, such as an object, which can be printed and passed back.
  enum class Kind : uint8_t { Other, None, Bool, Int, Float, String, Tensor, List, Tuple, Dict };

  // None.
  Value() = default;
  template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
  Value(T number) : Value(std::is_same_v<T, bool> ? from_bool(number != 0) : from_int(static_cast<int64_t>(number))) {}
  Value(double number);
  Value(std::string text);
  Value(const char* text);
  Value(const Tensor& tensor);

  static Value list(const std::vector<Value>& items);
  static Value tuple(const std::vector<Value>& items);
  static Value dict(const std::vector<std::pair<Value, Value>>& entries);

  Kind kind() const;

  // Each throws for a value of another kind. As in Python, a bool is an int, and an int is a float.
  bool to_bool() const;
  int64_t to_int() const;
  double to_double() const;
  std::string to_string() const;
  Tensor to_tensor() const;
  // Of a list or a tuple.
  std::vector<Value> items() const;
  // Of a dict, in the order of their insertion.
  std::vector<std::pair<Value, Value>> entries() const;

  // As Python would show it.
  std::string repr() const;

 private:
  friend struct detail::Access;
  explicit Value(std::shared_ptr<const detail::Held> held) : held_(std::move(held)) {}
  static Value from_bool(bool truth);
  static Value from_int(int64_t number);

  std::shared_ptr<const detail::Held> held_;
};

// Arguments are converted to the types that the method declares, such as an int to a float, or a tuple to a list.
class Module {
 public:
  // Runs forward together with the module's hooks, as module(...) does in Python.
  Value operator()(const std::vector<Value>& arguments) const;
  Value forward(const std::vector<Value>& arguments) const { return run_method("forward", arguments); }
  Value run_method(const std::string& name, const std::vector<Value>& arguments) const;
  template <class... Arguments>
  Value run_method(const std::string& name, const Arguments&... arguments) const {
    return run_method(name, std::vector<Value>{Value(arguments)...});
  }

 private:
  friend struct detail::Access;
  explicit Module(std::shared_ptr<const detail::Held> held) : held_(std::move(held)) {}

  std::shared_ptr<const detail::Held> held_;
};

// Opens a file that torch.jit.save wrote. Its tensors come to the CPU, wherever they were.
Module load(const std::string& path);

// What a file holds, and what in it cannot run, as text for people to read. None of its code is run, and it throws only
// for a file that is no archive or is damaged.
std::string inspect(const std::string& path);

}  // namespace rushlight
