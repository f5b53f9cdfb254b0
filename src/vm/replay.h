#pragma once

#include <memory>
#include <vector>

#include "autograd/grad_mode.h"
#include "graph/executor.h"
#include "runtime/containers.h"
#include "runtime/watcher.h"
#include "vm/instance.h"

namespace rl {

// Like `is`, but a string or a tuple may be a copy, as the host makes one each time.
bool is_same(const Value& a, const Value& b);

// What one call depended on, launched and changed. It does not change once it is made, so threads may share it.
struct Replay {
  // The switches that a call runs under.
  struct Mode {
    static Mode current();
    bool operator==(const Mode&) const = default;

    Executor* executor;
    DType default_dtype;
    GradMode grad_mode;
    bool tracks_weights;
  };
  // Memory that comes with each call, that a launch makes, or that is `held`.
  struct Memory {
    DType dtype;
    int64_t count;
    int64_t constant_id;
    Ref<Storage> held = nullptr;
    bool is_inference = false;
    bool is_written = false;
    int last_launch = -1;  // that needs it, if nothing does afterwards
  };
  struct View {
    int memory;
    Dims sizes;
    IndexMap map;
    bool is_number;
    bool is_cut_off;
    bool requires_grad;
    Domain domain;
  };
  // A value whose tensors differ from call to call.
  struct Form {
    enum class Kind : uint8_t { Same, Tensor, Tuple, List, Dict };

    Kind kind = Kind::Same;
    Value value = {};  // itself, or the type of a named tuple
    int view = -1;
    Flavor flavor = Flavor::Plain;
    std::vector<Form> items = {};  // for a dict, keys and values in turn
  };
  // A tensor that is the same one in every call.
  struct Weight {
    explicit Weight(const Value& tensor);
    bool is_unchanged() const;

    Ref<TensorImpl> impl;
    Ref<Storage> storage;
    Dims sizes;
    IndexMap map;
    int64_t constant_id;
    bool requires_grad;
    Domain domain;
  };
  struct Contents {
    explicit Contents(const Value& container);
    bool is_unchanged() const;

    Value container;
    std::vector<Value> items;
  };
  struct Attribute {
    Symbol name;
    Form form;
  };
  struct Holder {
    Ref<Instance> instance;
    uint64_t version;  // at which its reads need no second look

    std::vector<Attribute> reads = {};
    std::vector<Attribute> stores = {};
  };
  struct Answer {
    Ref<Object> owner;
    Symbol name;
    Watcher::Question question;
    Form form;
  };
  struct Launch {
    Graph graph;
    std::shared_ptr<const void> plan;
    std::vector<int> slots;  // memories
    std::vector<int> outputs;
    std::vector<int> witnesses;  // of checks
  };

  // Nothing if a guard or a check fails, and then nothing has been changed.
  std::optional<Value> run(Arguments arguments) const;

  Mode mode;
  Value callee;
  std::vector<Symbol> keywords;
  std::vector<Form> arguments;
  std::vector<Holder> holders;
  std::vector<Answer> answers;
  std::vector<Weight> weights;
  std::vector<Contents> containers;
  std::vector<Memory> memories;
  std::vector<View> views;
  std::vector<Launch> launches;
  Form result;
  mutable std::atomic<bool> is_proven{false};  // it has been run
};

}  // namespace rl
