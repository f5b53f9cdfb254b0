#pragma once

#include <chrono>
#include <functional>

#include "graph/executor.h"
#include "ir/host.h"
#include "ir/object.h"
#include "tensor_border.h"
#include "torch_modes.h"
#include "vm/replayer.h"

namespace rl {

// One of our values, as Python holds it.
struct Handle {
  Value value;
  bool optimize = true;
  bool from_archive = false;
  mutable bool warned_of_tensors = false;                  // that PyTorch runs the operators on them
  std::vector<std::pair<nb::object, Value>> mirrors = {};  // Python's containers, where a closure has captured them
  mutable Replayer replayer = {};
};

struct Report {
  std::vector<LaunchRecord> launches;
  std::vector<std::pair<std::string, Ref<const Site>>> host_calls;
};

CycleCollector& python_collector();

// Python as the host of one call. Lists, dicts and sets cross as mirrors, and stores to attributes are held back,
// because a lazy tensor cannot be shown to Python. Both reach Python at the call's end, and before each host call.
class Border final : public Host {
 public:
  static Border& current();
  // Runs `body` as a call from Python, and converts its result.
  static nb::object call(bool optimize, const std::function<Value(Border&)>& body);
  // Where this thread's calls are reported, if anywhere.
  static Report*& report();

  Value to_value(nb::handle object);
  nb::object to_python(const Value& value);

  const Value* stored_attribute(nb::handle object, Symbol name) const;
  void store_attribute(nb::handle object, Symbol name, Value value);
  // Lets Python see what has been stored in the object.
  void settle_stores(nb::handle object);
  void keep_alive(nb::handle object) { kept_.try_emplace(object.ptr(), nb::borrow(object)); }
  // Hands a call to Python. Unless the user `asked` for that, it warns, or raises in strict mode.
  Value call_host(nb::handle function, Arguments arguments, const std::string& what, bool asked = false);
  // Mirrors again what an earlier call did, for the closures that have captured it.
  void resume_mirror(nb::handle object, const Value& value);
  Handle handle_of(const Value& value) const;
  TensorBorder& tensors() { return tensors_; }
  TorchModes& modes() { return modes_; }
  // What Python has called, if it is known.
  const Handle* entry = nullptr;

  void print(std::string_view text) override;
  void warn(std::string_view message) override;
  void poll() override;
  CycleCollector& collector() override { return python_collector(); }
  int64_t draw_seed() override;
  std::optional<Value> call_operator(const Operator& op, Arguments arguments, const std::string& reason) override;
  bool is_operand(const Value& object) override;
  std::optional<std::string> describe(const Tensor& tensor) override;
  HostAutograd& autograd() override { return autograd_; }

 private:
  struct Mirror {
    nb::object object;
    Value value;
    // Its items or its keys and values, on both sides. Some, such as an IntEnum, would not convert back.
    std::vector<std::pair<nb::object, Value>> parts = {};
  };
  struct Store {
    nb::object object;
    Symbol name;
    Value value;
  };

  Value hand_over(nb::handle function, Arguments arguments, const std::string& what, bool warns);
  void add_mirror(nb::handle object, const Value& value);
  void read_mirror(size_t index);
  void write_mirror(size_t index);
  Value tuple_to_value(nb::handle tuple);
  nb::object tuple_to_python(const Value& value);
  void publish();
  void finish();
  void refresh();

  TensorBorder tensors_;
  TorchModes modes_;
  TorchAutograd autograd_{*this};
  std::vector<Mirror> mirrors_;
  std::unordered_map<const void*, size_t> mirror_places_;  // by Python object, and by value
  std::vector<Store> stores_;
  std::unordered_map<PyObject*, nb::object> kept_;
  std::optional<std::chrono::nanoseconds> last_poll_;  // a short call never gives up the GIL for one
};

}  // namespace rl
