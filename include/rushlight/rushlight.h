#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#define RUSHLIGHT_VERSION "0.1.0"

// What a library of kernels defines, under a name of its own.
struct rushlight_kernels;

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

  // The name of the Python exception that it stands for, "Unsupported" for a valid model that we cannot run, or
  // "Cancelled".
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

// The CPU, or one NVIDIA GPU. Using a GPU throws, and says why, if the driver or a library is missing.
class Device {
 public:
  // The CPU.
  Device() = default;
  // "cpu", "cuda" or "cuda:1". "cuda" is the first GPU.
  Device(const std::string& name);
  Device(const char* name) : Device(std::string(name)) {}
  static Device cpu() { return {}; }
  static Device cuda(int index = 0);

  bool is_cuda() const { return gpu_ >= 0; }
  // -1 for the CPU.
  int index() const { return gpu_; }
  bool operator==(Device other) const { return gpu_ == other.gpu_; }
  bool operator!=(Device other) const { return gpu_ != other.gpu_; }

 private:
  int gpu_ = -1;
};

// Such as "cuda:0".
std::string to_string(Device device);

// How one thread's calls use GPUs. A call puts its work in the stream, and does not wait for it.
struct CudaSettings {
  void* stream = nullptr;  // a cudaStream_t or CUstream, of the GPU's primary context
  bool tf32_products = false;
  bool tf32_convolutions = true;
  bool deterministic = false;  // the same bits in each run, at some cost in speed
  // A product or a convolution joins a CUDA graph by a brief capture, during which CUDA fails another thread's
  // cudaDeviceSynchronize. Without it, models that have those are launched kernel by kernel.
  bool captures = true;
};

CudaSettings get_cuda_settings();
void set_cuda_settings(const CudaSettings& settings);
// Waits for the work in this thread's stream.
void synchronize(Device device);

// Sizes, or strides in elements.
using Shape = std::vector<int64_t>;

class Tensor {
 public:
  // Contiguous, and filled with zeros.
  static Tensor zeros(DType dtype, const Shape& shape, Device device = {});
  // Over the caller's memory, with no copy; contiguous unless there are strides. A model may write to its input, keep
  // it or return a view of it, so the memory must outlive those, or else belong to `owner`, which is kept until then.
  static Tensor from_memory(void* data, DType dtype, const Shape& shape, const Shape& strides = {},
                            std::shared_ptr<void> owner = nullptr);
  // The same for memory on a device. On a GPU, it must also outlive the work that calls have left in the stream.
  static Tensor from_memory(Device device, void* data, DType dtype, const Shape& shape, const Shape& strides = {},
                            std::shared_ptr<void> owner = nullptr);

  Device device() const;
  DType dtype() const;
  Shape shape() const;
  Shape strides() const;
  int64_t numel() const;
  bool is_contiguous() const;
  // This tensor if it is contiguous, or else a copy that is.
  Tensor contiguous() const;
  // This tensor if it is there, or else a copy. One to the CPU waits for the GPU.
  Tensor to(Device device) const;
  // The first element, on the tensor's device, to read or write. The strides lead to the others.
  void* data() const;

  // Makes this tensor, with the copies of its handle, one that gradients can be taken for. A call that is given it
  // records how its results depend on it.
  const Tensor& requires_grad_(bool on = true) const;
  // Also true of a result that depends on such a tensor.
  bool requires_grad() const;
  // The same memory, with no history.
  Tensor detach() const;
  // What a model's own calls of backward() have added up for it, if anything.
  std::optional<Tensor> grad() const;

 private:
  friend struct detail::Access;
  explicit Tensor(std::shared_ptr<const detail::Held> held) : held_(std::move(held)) {}

  std::shared_ptr<const detail::Held> held_;
};

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

struct GradOptions {
  std::optional<Tensor> weights = std::nullopt;  // of the output's elements in the sum; else all are 1
  bool retain_graph = false;                     // keeps the history for another call of grad
};

// The gradient of the sum of `output` for each input. The memory of both must be as it was during the call.
std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs, const GradOptions& options = {});

class Module;

// An argument, a result or an attribute.
class Value {
 public:
  // Other is anything else that a model returns, such as an object, which can be printed and passed back.
  enum class Kind : uint8_t { Other, None, Bool, Int, Float, String, Tensor, List, Tuple, Dict, Module };

  // None.
  Value() = default;
  template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
  Value(T number) : Value(std::is_same_v<T, bool> ? from_bool(number != 0) : from_int(static_cast<int64_t>(number))) {}
  Value(double number);
  Value(std::string text);
  Value(const char* text);
  Value(const Tensor& tensor);
  Value(const Module& module);

  static Value list(const std::vector<Value>& items);
  static Value tuple(const std::vector<Value>& items);
  static Value named_tuple(const std::string& name, const std::vector<std::pair<std::string, Value>>& fields);
  static Value dict(const std::vector<std::pair<Value, Value>>& entries);

  Kind kind() const;
  // That of its class in Python, such as "list".
  std::string type_name() const;

  // Each throws for a value of another kind. As in Python, a bool is an int, and an int is a float.
  bool to_bool() const;
  int64_t to_int() const;
  double to_double() const;
  std::string to_string() const;
  Tensor to_tensor() const;
  Module to_module() const;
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

// What an annotation says of a value.
struct Type {
  enum class Kind : uint8_t {
    Any,  // also where there is no annotation
    None,
    Bool,
    Int,
    Float,
    Number,  // a bool, an int or a float
    String,
    DType,
    Device,
    Slice,
    Range,
    Tensor,
    List,      // of items[0]
    Sequence,  // of items[0]: Tuple[T, ...]
    Tuple,     // of the items
    Dict,      // from items[0] to items[1]
    Set,
    Union,  // of the items; Optional[T] is that of T and None
    Class,
  };

  // Whether the value is of this type, or is one that a call converts to it, as it does an int to a float.
  bool accepts(const Value& value) const;

  Kind kind = Kind::Any;
  std::vector<Type> items = {};
  std::string name = {};                 // of a class or a named tuple
  std::vector<std::string> fields = {};  // of a named tuple
};

// Such as "Optional[List[int]]".
std::string to_string(const Type& type);

// One place in a method's signature, as Python's inspect.Parameter describes it.
struct MethodParameter {
  // VarPositional is *args, and VarKeyword is **kwargs.
  enum class Kind : uint8_t { PositionalOnly, PositionalOrKeyword, VarPositional, KeywordOnly, VarKeyword };

  std::string name;
  Kind kind = Kind::PositionalOrKeyword;
  Type type = {};
  std::optional<Value> default_value = std::nullopt;
};

// The bytes of the files that an archive holds beside its model, by name.
using ExtraFiles = std::map<std::string, std::string>;

// Arguments that go by name.
using Keywords = std::vector<std::pair<std::string, Value>>;

// Arguments are converted to the types that the method declares, such as an int to a float, or a tuple to a list.
// The name of a method or an attribute may lead through submodules, as "encoder.0.weight" does.
//
// Any number of threads may use a module at once, so long as none changes it. Where its methods keep state, give each
// thread a clone.
class Module {
 public:
  // Runs forward together with the module's hooks, as module(...) does in Python.
  Value operator()(const std::vector<Value>& arguments) const;
  Value operator()(const std::vector<Value>& arguments, const Keywords& keywords) const;
  Value forward(const std::vector<Value>& arguments, const Keywords& keywords = {}) const {
    return run_method("forward", arguments, keywords);
  }
  Value run_method(const std::string& name, const std::vector<Value>& arguments) const;
  Value run_method(const std::string& name, const std::vector<Value>& arguments, const Keywords& keywords) const;
  template <class... Arguments>
  Value run_method(const std::string& name, const Arguments&... arguments) const {
    return run_method(name, std::vector<Value>{Value(arguments)...});
  }
  // Its entry points: forward, and the methods that were exported or traced.
  std::vector<std::string> method_names() const;
  // What a method takes after `self`.
  std::vector<MethodParameter> signature(const std::string& method = "forward") const;

  bool hasattr(const std::string& name) const;
  // A tensor is the module's own, so writing to it changes the module.
  Value attr(const std::string& name) const;
  // Replaces an attribute that exists. A tensor is kept, and not copied.
  void setattr(const std::string& name, const Value& value) const;
  // With those of the submodules. One that is shared is listed once.
  NamedTensors named_parameters() const;
  NamedTensors named_buffers() const;

  bool is_training() const;
  void train(bool on = true) const;
  void eval() const { train(false); }

  // An independent module, with copies of the weights and the state.
  Module clone() const;
  // Makes this handle stand for a clone on the device. Other handles keep the original.
  Module& to(Device device);
  // A failure leaves the old file whole. If only Rushlight can load it, a warning on stderr says why.
  void save(const std::string& path, const ExtraFiles& extra_files = {}) const;

 private:
  friend struct detail::Access;
  explicit Module(std::shared_ptr<const detail::Held> held) : held_(std::move(held)) {}

  std::shared_ptr<const detail::Held> held_;
};

// Opens a file that Rushlight or torch.jit saved. Its tensors come to the device, wherever they were.
Module load(const std::string& path, Device device = {});
// Also replaces `extra_files` with all that the archive has.
Module load(const std::string& path, ExtraFiles& extra_files, Device device = {});
// The bytes are not needed afterwards.
Module load_from_memory(const void* data, size_t size, Device device = {});
Module load_from_memory(const void* data, size_t size, ExtraFiles& extra_files, Device device = {});

// A module whose methods are the functions in Python source, which may call each other and use `torch` and `math`.
Module compile(const std::string& source);

// A copy of a module in evaluation mode whose weights are constants. It shows only its entry points, its constants,
// the state that its methods change, and the attributes and methods in `preserved`.
Module freeze(const Module& module, const std::vector<std::string>& preserved = {});

struct QuantizeOptions {
  std::optional<int64_t> group_size = std::nullopt;  // how many weights share a scale: else 32 for int4, a row for int8
  std::vector<std::string> skip = {};                // submodules to leave as they are, such as "layers.0"
};

// A copy of a loaded module whose layers' weights are "bfloat16", "float16", "int8" or "int4".
Module quantize(const Module& module, const std::string& weights, const QuantizeOptions& options = {});

struct BuildOptions {
  // "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64", one of those with extensions, or "native", which is the default.
  std::vector<std::string> targets = {};
  std::vector<int> threads = {};  // the counts to tune for: else 1, and this process's
  std::string symbol = {};        // of its rushlight_kernels: else the file's name, so libpolicy.a defines `policy`
  // How many of a target's kernels have been compiled. Both numbers are 0 while the examples run.
  std::function<void(const std::string& target, size_t done, size_t total)> progress = nullptr;
};

// Writes a .so or a .a file with the kernels for the calls that `examples` makes on this thread. It is run several
// times for each target, so it should start from a fresh module.
void build_kernels(const std::string& path, const std::function<void()>& examples, const BuildOptions& options = {});
// Has all later calls use the kernels in a .so file, or in a library that the program is linked with. It throws if they
// are from another version, or for another processor.
void load_kernels(const std::string& path);
void use_kernels(const rushlight_kernels& kernels);

// A call that is made again and again on the caller's memory, for a loop with a deadline. Once it is warm, a run on one
// thread allocates nothing, takes no lock and makes no system call. One thread at a time may use it and its copies.
//
//   rushlight::BoundCall step(policy, "forward", {observation}, {action});
//   while (sense(observation.data())) step.run(), act(action.data());
class BoundCall {
 public:
  // The result's tensors are written to `outputs`, in order. They must agree in shape and dtype.
  BoundCall(const Module& module, const std::string& method, const std::vector<Value>& arguments,
            const std::vector<Tensor>& outputs);
  // A move is a copy, so that none is ever empty.
  BoundCall(const BoundCall&) = default;
  BoundCall& operator=(const BoundCall&) = default;

  void run();
  // Null if the last run was a warm one. Else why not, in words that follow "since it".
  const char* obstacle() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// The function behind a custom operator. It gets every argument of the schema, in order, and each tensor is contiguous.
// It gives None, one result, or a tuple of several. Any number of threads may be in it at once.
using OperatorFunction = std::function<Value(const std::vector<Value>& arguments)>;
// Gives a gradient, or None, for each argument. `arguments` are as they were before the call. `outputs` are the
// results, followed by the written arguments that are not among those, and `gradients` has one for each output.
using OperatorBackward = std::function<std::vector<Value>(
    const std::vector<Value>& arguments, const std::vector<Value>& outputs, const std::vector<Value>& gradients)>;

// Lets every model call an operator, for the rest of the process. The schema is written as for torch.library:
//
//   register_operator("lab::shift(Tensor x, float by=1.0) -> Tensor", shift);
void register_operator(const std::string& schema, OperatorFunction function, OperatorBackward backward = nullptr);
// Opens a shared library, and calls its rushlight_plugin_init (see rushlight_c.h) unless that has been done.
void load_plugin(const std::string& path);

// Has the process draw the random numbers that it would after torch.manual_seed. Until then the system seeds them.
void manual_seed(int64_t seed);

// What a file holds, and what in it cannot run, as the dict that `rushlight inspect --json` prints. None of its code
// is run, and it throws only for a file that is no archive or is damaged.
Value inspect(const std::string& path);

// NumPy's files. Any version, byte order and layout is read. The dtype must be one that both NumPy and DType have.
Tensor load_npy(const std::string& path);
// In the file's order.
NamedTensors load_npz(const std::string& path);
// Reads that array alone.
Tensor load_npz(const std::string& path, const std::string& name);
// A failure leaves the old file whole.
void save_npy(const std::string& path, const Tensor& tensor);
void save_npz(const std::string& path, const NamedTensors& arrays, bool compress = false);

// Stops calls, on request or at a deadline. They then throw an Error of the type "Cancelled". Copies share one state.
//
//   const rushlight::Cancellation::Scope scope(rushlight::Cancellation::after(std::chrono::milliseconds(50)));
//   model.forward({input});
class Cancellation {
 public:
  // With no deadline.
  Cancellation();
  static Cancellation at(std::chrono::steady_clock::time_point deadline);
  static Cancellation after(std::chrono::duration<double> timeout);
  // A move is a copy, so that none is ever empty.
  Cancellation(const Cancellation&) = default;
  Cancellation& operator=(const Cancellation&) = default;

  // For good. Safe on any thread, and in the handler of a signal.
  void cancel() const noexcept;

  // While it lives, the calls of its thread obey the cancellation, as well as those of the scopes around it. Make it a
  // local variable.
  class Scope {
   public:
    explicit Scope(const Cancellation& cancellation);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    struct Entry;
    std::unique_ptr<Entry> entry_;
  };

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// One run of one kernel.
struct Launch {
  std::string kind;
  std::string operations;
  std::vector<Shape> inputs;
  std::vector<Shape> outputs;
  double seconds = 0;  // without compilation
  std::string file;    // empty if no line of the model's is behind it
  int line = 0;
  std::string source;  // the text of that line
};

// A reason, and the line of the model's source that gave it.
struct Remark {
  std::string reason;
  std::string file = {};  // empty if no one line did
  int line = 0;
  std::string source = {};  // the text of that line
};

// What some calls did.
struct Report {
  // Of all the launches.
  double seconds() const;
  // As `rushlight explain` prints it: whether the calls are replayed, the time by kind and by line, then each launch.
  std::string text() const;
  // The launches, laid end to end, as JSON that Perfetto and chrome://tracing open.
  std::string timeline() const;
  // A failure leaves the old file whole.
  void write_timeline(const std::string& path) const;

  std::vector<Launch> launches;
  // The work that was handed to PyTorch, which only a call from Python can do.
  std::vector<Remark> host_calls;
  // Why later calls like these cannot skip the interpreter. Its reason follows the words "since it".
  std::optional<Remark> replay_obstacle;
};

// Runs `work`, and reports on the calls that it made on this thread.
Report profile(const std::function<void()>& work);
// The launches alone.
std::vector<Launch> explain(const std::function<void()>& work);

// Takes what models print, in place of stdout, until it is replaced by an empty one. It runs on the thread of the call,
// so several threads may be in it at once.
using PrintHandler = std::function<void(const std::string& text)>;
void set_print_handler(PrintHandler handler);

// How many threads share the work of each call, on every thread of the process. Until it is set, OpenMP decides.
int get_num_threads();
void set_num_threads(int count);

}  // namespace rushlight
