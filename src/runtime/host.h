#pragma once

#include <string>
#include <vector>

#include "autograd/tape.h"
#include "runtime/object.h"

namespace rl {

class CycleCollector;
class HostAutograd;
class Operator;

// A tensor that only the host can read, such as a sparse one. An operator that meets one goes to the host.
class ForeignTensor : public Object {
 public:
  // Such as "it is on mps:0".
  virtual std::string why_foreign() const = 0;

  std::string type_name() const override { return "Tensor"; }
};

inline bool is_foreign_tensor(const Value& value) { return value.object_as<ForeignTensor>() != nullptr; }
// The first among the values and the sequences in them, as deep as a subscript such as x[[i, j], 0] goes.
const ForeignTensor* find_foreign(std::span<const Value> values, int depth = 2);

// The language that embeds us, for the length of one call. Its objects and functions come as Objects.
// This base serves a process that has no such language.
class Host {
 public:
  virtual ~Host() = default;

  virtual void print(std::string_view text);
  virtual void warn(std::string_view message);
  // Called at each checkpoint, so it must be cheap. May raise to stop the call.
  virtual void poll() {}
  // Whether it has threads that would take their turn while kernels run.
  virtual bool has_other_threads() { return false; }
  // Each language has its own, since only its threads may release its objects.
  virtual CycleCollector& collector();
  // These three use the host's own generators where it has them. A `generator` of None is the device's default one.
  virtual Value make_generator(Device device);
  virtual void seed_generator(const Value& generator, int64_t seed);
  virtual int64_t draw_seed(const Value& generator, Device device);
  // Runs an operator that we cannot, for the `reason`. Nothing if the host cannot either, or if the operator is from a
  // file and the host's does more than compute on tensors.
  virtual std::optional<Value> call_operator(const Operator& op, Arguments arguments, const std::string& reason);
  // Whether an object is one that only the host's tensor operators take, such as a dtype that we lack.
  virtual bool is_operand(const Value& /*object*/) { return false; }
  // An attribute of a tensor or a typed number that is none of our operators: one it has been given, or the host's own.
  virtual std::optional<Value> find_tensor_attribute(const Value& /*tensor*/, Symbol /*name*/) { return std::nullopt; }
  // False if the host has no place for it. Unbound deletes.
  virtual bool set_tensor_attribute(const Value& /*tensor*/, Symbol /*name*/, const Value& /*value*/) { return false; }
  // The x of Python 3.x, for the few things that its releases do differently.
  virtual int python_minor_version() { return 12; }
  // How the host itself would print a tensor, if it has a way.
  virtual std::optional<std::string> describe(const Tensor& /*tensor*/) { return std::nullopt; }
  virtual HostAutograd& autograd();
};

// The state of the call that runs on a thread.
struct Context {
  static Context& current();

  Host* host;
  bool& grad_enabled = rl::grad_enabled();
  // A mode of the host's that changes what tensor operators mean, such as "anomaly detection". While one is on, it runs
  // them.
  const char* host_mode = nullptr;
};

// The seed for one random operator, from the host. It lies in the CPU's memory, where a replay can put another.
Tensor draw_seed(Device device, const Value& generator = {});

// A place where the call may be stopped. Whatever can go on without end passes one again and again.
void checkpoint();

}  // namespace rl
