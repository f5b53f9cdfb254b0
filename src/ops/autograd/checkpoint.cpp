// torch.utils.checkpoint. While the function runs, each tensor that would be saved for the backward pass only gets a
// number. When the first of them is needed, the function runs again on the same arguments and the same random numbers,
// and what it saves then is handed out by those numbers.
//
// The reentrant form is a custom backward, written in Python (_standins/autograd.py). It takes only `repeatable` from
// here.
#include "autograd/backward.h"
#include "autograd/derivatives.h"
#include "autograd/grad_mode.h"
#include "autograd/saving_scope.h"
#include "graph/recorder.h"
#include "ops/complex/complex.h"
#include "ops/python/python.h"
#include "runtime/autocast.h"
#include "runtime/host_autograd.h"

namespace rl {
namespace {

// Runs `restore` however the scope ends.
template <class Restore>
class Finally {
 public:
  explicit Finally(Restore restore) : restore_(std::move(restore)) {}
  Finally(const Finally&) = delete;
  Finally& operator=(const Finally&) = delete;
  ~Finally() { restore_(); }

 private:
  Restore restore_;
};

bool is_any_tensor(const Value& value) { return value.is_tensor() || is_foreign_tensor(value); }

// A function whose later calls draw the random numbers of its first, and leave the generator as they find it.
class Repeatable final : public Callable {
 public:
  explicit Repeatable(Value function) : function_(std::move(function)) {}

  std::string name() const override { return "checkpoint"; }

  Value call(Arguments arguments) override {
    HostAutograd& host = HostAutograd::current();
    const Ref<RefCounted> present = host.random_state();
    if (!first_ || !present) {
      first_ = present;
      return rl::call(function_, arguments);
    }
    host.set_random_state(*first_);
    Value result;
    try {
      result = rl::call(function_, arguments);
    } catch (const Error&) {
      host.set_random_state(*present);
      throw;
    }
    host.set_random_state(*present);
    return result;
  }

 private:
  Value function_;
  Ref<RefCounted> first_;
};

// A function with all of its arguments but the tensors.
class Segment final : public Callable {
 public:
  // Leaves only the tensors in `arguments`.
  Segment(Value function, std::vector<Value>& arguments) : function_(std::move(function)) {
    for (const Value& argument : arguments) {
      others_.push_back(is_any_tensor(argument) ? std::nullopt : std::optional(argument));
    }
    std::erase_if(arguments, [](const Value& argument) { return !is_any_tensor(argument); });
  }

  std::string name() const override { return "checkpoint"; }

  Value call(Arguments tensors) override {
    std::vector<Value> arguments;
    size_t next = 0;
    for (const std::optional<Value>& other : others_) {
      if (!other && next == tensors.values.size()) fail_as(kTypeError, "a checkpoint is given too few tensors");
      arguments.push_back(other ? *other : tensors.values[next++]);
    }
    return rl::call(function_, std::move(arguments));
  }

 private:
  Value function_;
  std::vector<std::optional<Value>> others_;
};

struct Dropped;

struct Checkpoint final : RefCounted {
  struct Input {
    Saved value;
    Domain domain;
    bool is_tracked;
  };

  void recompute();

  Value segment;
  std::vector<Input> inputs;
  bool stops_early = true;
  Autocasts autocast = Recorder::current().mode.autocast;
  std::vector<Dropped*> dropped;  // null for those that nobody needs any more
};

struct Dropped final : Stash {
  Dropped(Ref<Checkpoint> checkpoint, const Tensor& tensor)
      : owner(std::move(checkpoint)), place(owner->dropped.size()), sizes(tensor.sizes()), dtype(tensor.dtype()) {
    owner->dropped.push_back(this);
  }
  ~Dropped() override { owner->dropped[place] = nullptr; }

  Tensor value() override {
    if (!found) owner->recompute();
    if (!found) fail("a checkpointed function saved fewer tensors when it was run again");
    return found->get();
  }

  Ref<Checkpoint> owner;
  size_t place;
  Dims sizes;
  DType dtype;
  std::optional<Saved> found;
};

class FirstRun final : SavingScope {
 public:
  explicit FirstRun(Ref<Checkpoint> checkpoint) : checkpoint_(std::move(checkpoint)) {}

 private:
  Ref<Stash> stash(const Tensor& tensor) override { return make_ref<Dropped>(checkpoint_, tensor); }

  Ref<Checkpoint> checkpoint_;
};

class SecondRun final : SavingScope {
 public:
  explicit SecondRun(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  bool has_stopped = false;

 private:
  Ref<Stash> stash(const Tensor& tensor) override {
    Dropped* dropped = next_ < checkpoint_.dropped.size() ? checkpoint_.dropped[next_] : nullptr;
    ++next_;
    if (!dropped) return nullptr;
    if (dropped->sizes != tensor.sizes() || dropped->dtype != tensor.dtype()) {
      fail("a checkpointed function saved a tensor of {}{}, and when it was run again, one of {}{}", dropped->dtype,
           dropped->sizes, tensor.dtype(), tensor.sizes());
    }
    if (!dropped->found) dropped->found = keep(tensor);
    return nullptr;
  }

  // As in PyTorch, the effects of what follows the last saved tensor are not repeated.
  void after_operator() override {
    if (!checkpoint_.stops_early || has_stopped || next_ < checkpoint_.dropped.size()) return;
    has_stopped = true;
    throw_error("BaseException", "the checkpoint has all that it needs");
  }

  const Checkpoint& checkpoint_;
  size_t next_ = 0;
};

void Checkpoint::recompute() {
  // In one graph with the first run, the second would be merged with it. This also lets go of the previous segment.
  Recorder::current().flush();
  std::vector<Value> tensors;
  for (const Input& input : inputs) {
    const Tensor tensor = detached(input.value.get());
    tensor.impl()->requires_grad = input.is_tracked;
    if (input.is_tracked) edge_of(tensor).source->is_computed = true;
    tensor.impl()->domain = input.domain;
    tensors.emplace_back(tensor);
  }
  Context& context = Context::current();
  const Finally restore([&, mode = GradMode::current(), host_mode = std::exchange(context.host_mode, nullptr)] {
    mode.make_current();
    context.host_mode = host_mode;
  });
  GradMode{.is_enabled = true}.make_current();
  const AutocastScope as_at_first(autocast);
  SecondRun run(*this);
  try {
    call(segment, std::move(tensors));
  } catch (const Error& error) {
    if (!run.has_stopped || error.is_external()) throw;
  }
}

Value run_checkpoint(const Value& function, const Value& arguments, bool stops_early) {
  std::vector<Value> tensors = arguments.items();
  const auto checkpoint = make_ref<Checkpoint>();
  checkpoint->segment = make_ref<Segment>(function, tensors);
  checkpoint->stops_early = stops_early;
  for (const Value& value : tensors) {
    const Tensor tensor = value.as_any_tensor();
    checkpoint->inputs.push_back({Saved(detached(tensor)), domain_of(tensor), is_tracked(tensor)});
  }
  const FirstRun run(checkpoint);
  return call(checkpoint->segment, std::move(tensors));
}

// The result in a tuple, or None if we can do it ourselves. Only tensors go to the host, as code from a file may ask.
Value checkpoint_on_host(const Value& function, const Value& arguments, bool is_reentrant, bool repeats_random,
                         bool stops_early) {
  std::vector<Value> tensors = arguments.items();
  const std::string reason = why_host_records(tensors);
  if (reason.empty()) return {};
  const Value segment = make_ref<Segment>(function, tensors);
  return Value::tuple({HostAutograd::current().hand_over(
      "checkpoint", {segment, Value::tuple(std::move(tensors)), is_reentrant, repeats_random, stops_early}, reason)});
}

const PythonOperators operators{
    // With no host, random numbers cannot be drawn again.
    {"prim::can_recompute() -> bool", +[] { return Value(grad_enabled() && HostAutograd::current().is_in_use()); },
     kImpure | kRepeatable | kNeedsRunTime},
    {"prim::repeatable(Any function) -> Any",
     +[](const Value& function) { return Value(make_ref<Repeatable>(function)); }, kImpure},
    {"prim::checkpoint(Any function, Any[] arguments, bool early_stop) -> Any", run_checkpoint, kImpure},
    {"prim::checkpoint_on_host(Any function, Any[] arguments, bool use_reentrant, bool preserve_rng_state, "
     "bool early_stop) -> Any",
     checkpoint_on_host, kImpure},
    {"prim::backward_accumulates() -> bool", +[] { return Value(backward_accumulates()); }, kImpure},
};

}  // namespace
}  // namespace rl
