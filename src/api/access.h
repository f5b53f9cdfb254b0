#pragma once

#include <functional>

#include "api/call_log.h"
#include "base/safepoint.h"
#include "rushlight/rushlight.h"
#include "vm/instance.h"
#include "vm/replayer.h"

// The border between the public handles and our own values and errors.
namespace rushlight::detail {

struct Held {
  rl::Value value;
  mutable rl::Replayer replayer = {};  // for a module
};

struct Access {
  template <class Handle>
  static const rl::Value& unwrap(const Handle& handle) {
    static const rl::Value none{};
    return handle.held_ ? handle.held_->value : none;
  }

  template <class Handle>
  static Handle wrap(rl::Value value) {
    return Handle(std::make_shared<const Held>(Held{std::move(value)}));
  }
};

// Runs `body`, and turns our errors into public ones.
template <class Body>
auto guarded(const Body& body) {
  const rl::MutatorScope mutator;
  try {
    return rl::with_memory_errors(body);
  } catch (const rl::Error& error) {
    throw Error(error.type == rl::kMemoryError ? "MemoryError" : error.type, error.what());
  }
}

// The same for a body that computes with tensors.
rl::Value run_on_engine(const std::function<rl::Value()>& body);

// Null unless this thread is within `profile`.
rl::CallLog* current_log();

// Raises if it cannot be used.
rl::Device own_device(Device device);

// Null for a value that is no module.
rl::Instance* module_in(const rl::Value& value);
// Raises for one.
rl::Instance& own_module(const rl::Value& value);

// By a name that may lead through submodules. Raises if there is none.
rl::Ref<rl::Callable> method_of(const Module& root, const std::string& name);

// Within run_on_engine, prepares a call of that method, and has `make` make it.
rl::Value with_call(const Module& root, const std::string& name, const std::vector<Value>& arguments,
                    const Keywords& keywords,
                    const std::function<rl::Value(const rl::Value& method, rl::Arguments)>& make);

// Whether a gradient could still be taken through a tensor among them, or in their containers. Weights do not count.
bool can_be_differentiated(std::span<const rl::Value> arguments);

std::vector<rl::Value> unwrap_all(const std::vector<Value>& values);

}  // namespace rushlight::detail
