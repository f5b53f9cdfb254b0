#include "api/access.h"
#include "autograd/tape.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "vm/pinned_replay.h"

namespace rushlight {
namespace {

void list_tensors(const rl::Value& result, std::vector<rl::Value>& found) {
  const rl::RecursionGuard guard;
  if (result.is_tensor()) {
    found.push_back(result);
  } else if (result.is_sequence()) {
    for (const rl::Value& item : result.items()) list_tensors(item, found);
  } else if (result.is_dict()) {
    for (const rl::Dict::Entry& entry : result.as_dict().entries()) list_tensors(entry.second, found);
  } else if (!result.is_none()) {
    rl::fail_as(rl::kTypeError, "a bound call must give only tensors, but this one gives a {}", rl::type_name(result));
  }
}

std::string describe(const rl::Value& value) {
  const Tensor tensor = detail::Access::wrap<Value>(value).to_tensor();
  std::vector<std::string> sizes;
  for (const int64_t size : tensor.shape()) sizes.push_back(std::to_string(size));
  return rl::format("{}[{}]", to_string(tensor.dtype()), rl::join(sizes));
}

void deliver(const rl::Value& result, std::span<const rl::Value> outputs) {
  std::vector<rl::Value> tensors;
  list_tensors(result, tensors);
  if (tensors.size() != outputs.size()) {
    rl::fail_as(rl::kValueError, "the call gives {} tensors, but has {} outputs", tensors.size(), outputs.size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (describe(tensors[i]) == describe(outputs[i])) continue;
    rl::fail_as(rl::kValueError, "result {} is {}, but its output is {}", i, describe(tensors[i]),
                describe(outputs[i]));
  }
  const rl::GradModeScope mode(false);
  // By the plain evaluator, since no kernel has been built for these copies.
  rl::Recorder& recorder = rl::Recorder::current();
  recorder.flush();
  rl::Executor* const engine = std::exchange(recorder.mode.executor, nullptr);
  // A result may be a view of an argument that is an output too.
  for (rl::Value& tensor : tensors) tensor = rl::find_operator("aten::clone").call({{&tensor, 1}});
  for (size_t i = 0; i < outputs.size(); ++i) {
    rl::Value pair[] = {outputs[i], tensors[i]};
    rl::find_operator("aten::copy_").call({pair});
  }
  recorder.flush();
  recorder.mode.executor = engine;
}

}  // namespace

struct BoundCall::State {
  // Makes the call in the usual way, and prepares the next if it can.
  rl::Value run_and_pin(const rl::Value& callee, rl::Arguments given) {
    // Its references to the state would count as somebody else's.
    pinned = nullptr;
    obstacle = "has not been replayed yet";
    deliver(replayer.call(callee, given), outputs);
    for (const std::shared_ptr<const rl::Replay>& record : replayer.records_for(callee, given)) {
      if (!pinned) pinned = rl::PinnedReplay::make(record, given, outputs, obstacle);
    }
    return {};
  }

  Module module;
  std::string method;
  std::vector<Value> arguments;
  std::vector<rl::Value> outputs;
  rl::Replayer replayer = {};
  std::unique_ptr<rl::PinnedReplay> pinned = nullptr;
  std::string obstacle = "has not run yet";
  bool was_pinned = false;
};

BoundCall::BoundCall(const Module& module, const std::string& method, const std::vector<Value>& arguments,
                     const std::vector<Tensor>& outputs)
    : state_(new State{module, method, arguments, detail::unwrap_all({outputs.begin(), outputs.end()})}) {
  detail::guarded([&] { detail::method_of(module, method); });
}

void BoundCall::run() {
  State& state = *state_;
  try {
    state.was_pinned = state.pinned && !detail::current_log() && state.pinned->run();
  } catch (...) {
    detail::guarded([] { throw; });
  }
  if (state.was_pinned) return;
  detail::run_on_engine([&] {
    return detail::with_call(
        state.module, state.method, state.arguments, {},
        [&](const rl::Value& callee, rl::Arguments given) { return state.run_and_pin(callee, given); });
  });
}

const char* BoundCall::obstacle() const {
  return state_->was_pinned ? nullptr : state_->pinned ? "is still warming up" : state_->obstacle.c_str();
}

}  // namespace rushlight
