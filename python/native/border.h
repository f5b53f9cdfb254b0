#pragma once

#include <chrono>
#include <functional>
#include <map>

#include "api/call_log.h"
#include "container_border.h"
#include "gradient_border.h"
#include "graph/executor.h"
#include "runtime/host.h"
#include "runtime/object.h"
#include "tensor_attributes.h"
#include "tensor_border.h"
#include "torch_modes.h"
#include "vm/replayer.h"

namespace rl {

// One of our values, as Python holds it.
struct Handle {
  Value value;
  bool optimize = true;
  bool from_archive = false;
  mutable bool warned_of_tensors = false;  // the warning that PyTorch is running the operators has been given
  mutable Replayer replayer = {};
};

CycleCollector& python_collector();

// A counter that increases whenever this thread calls Python or releases the GIL, so that objects may have changed.
uint64_t python_epoch();

// The Host for one call from Python. It converts values in both directions, and reads and writes Python's objects and
// containers in place. A lazy tensor has no data to give to Python yet, so in
//
//   self.state = x * 2
//   return self.state + 1
//
// the store is deferred until the call ends or Python is about to run. The read finds it without a flush.
class Border final : public Host {
 public:
  static Border& current();
  // Runs `body` as a call from Python, and converts its result.
  static nb::object call(bool optimize, const std::function<Value(Border&)>& body);
  // Where this thread's calls are reported, if anywhere.
  static CallLog*& report();

  // With `is_argument`, a NumPy array becomes a tensor.
  Value to_value(nb::handle object, bool is_argument = false);
  Value to_argument(nb::handle object) { return to_value(object, /*is_argument=*/true); }
  nb::object to_python(const Value& value);
  // As to_python, for a value that the program stores in a Python object and may read back.
  nb::object to_stored(const Value& value);
  // Caches conversions that are costly or must keep their identity, until Python next runs. Null on a miss.
  const Value* find_converted(nb::handle object) const;
  Value note_converted(nb::handle object, const Value& value);

  // Deferred `setattr` calls, for attributes that are not plain entries of a dict.
  const Value* stored_attribute(nb::handle object, Symbol name) const;
  void store_attribute(nb::handle object, Symbol name, Value value);
  bool has_stored_attributes(nb::handle object) const {
    const auto place = store_places_.lower_bound({object.ptr(), 0});
    return place != store_places_.end() && place->first.first == object.ptr();
  }
  bool has_deferred() const { return !stores_.empty() || containers_.has_deferred(); }
  // Flushes the pending graph, and applies the deferred writes.
  void settle();
  // Runs an immediate write so that other threads see it after the earlier, deferred ones. If the write overwrites an
  // old value, `replacement` is the new one.
  void write_in_order(const std::function<void()>& write, const Value* replacement = nullptr);
  void keep_alive(nb::handle object) { kept_.try_emplace(object.ptr(), nb::borrow(object)); }
  // Hands a call to Python. Unless the user `asked` for that, it warns, or raises in strict mode.
  Value call_host(nb::handle function, Arguments arguments, const std::string& what, bool asked = false);
  ContainerBorder& containers() { return containers_; }
  TensorBorder& tensors() { return tensors_; }
  TorchModes& modes() { return modes_; }
  // The function or module that Python called, if known.
  const Handle* entry = nullptr;

  void print(std::string_view text) override;
  void warn(std::string_view message) override;
  void poll() override;
  bool has_other_threads() override;
  CycleCollector& collector() override { return python_collector(); }
  Value make_generator(Device device) override;
  void seed_generator(const Value& generator, int64_t seed) override;
  int64_t draw_seed(const Value& generator, Device device) override;
  std::optional<Value> call_operator(const Operator& op, Arguments arguments, const std::string& reason) override;
  bool is_operand(const Value& object) override;
  std::optional<Value> find_tensor_attribute(const Value& tensor, Symbol name) override {
    return tensor_attributes_.find(tensor, name);
  }
  bool set_tensor_attribute(const Value& tensor, Symbol name, const Value& value) override {
    return tensor_attributes_.set(tensor, name, value);
  }
  int python_minor_version() override { return PY_MINOR_VERSION; }
  std::optional<std::string> describe(const Tensor& tensor) override;
  HostAutograd& autograd() override { return autograd_; }

 private:
  // None is PyTorch's default one.
  static bool is_torch_generator(const Value& value);
  struct Store {
    nb::object object;
    Symbol name;
    Value value;
  };

  void warn_at(Arguments arguments);
  Value hand_over(nb::handle function, Arguments arguments, const std::string& what, bool warns, bool is_pure);
  Value tensor_to_value(nb::handle object);
  nb::object tensor_to_python(const Value& value);
  void check_not_overridden(Arguments arguments);
  bool shares_containers() const;
  void publish();
  void finish();
  void refresh();

  TensorBorder tensors_;
  TorchModes modes_;
  TorchAutograd autograd_{*this};
  ContainerBorder containers_{*this};
  TensorAttributes tensor_attributes_{*this};
  std::vector<Store> stores_;
  std::map<std::pair<PyObject*, size_t>, size_t> store_places_;
  std::unordered_map<PyObject*, std::pair<nb::object, Value>> converted_;
  bool is_storing_ = false;  // the value being converted is stored in Python (to_stored)
  bool is_lending_ = false;  // containers are converted to copies, and do not become shared views
  bool has_sent_array_ = false;
  std::unordered_map<PyObject*, nb::object> kept_;
  std::optional<std::chrono::nanoseconds> last_poll_;  // unset until the first poll, so a short call keeps the GIL
};

}  // namespace rl
