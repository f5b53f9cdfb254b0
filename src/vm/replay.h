#pragma once

#include <memory>
#include <vector>

#include "autograd/grad_mode.h"
#include "graph/executor.h"
#include "runtime/containers.h"
#include "runtime/watcher.h"
#include "vm/instance.h"

namespace rl {

// Like `is`, but strings and tuples are compared by content, since each read from the host makes a new copy.
bool is_same(const Value& a, const Value& b);

// The record of one call: guards on all that it read, the plans that it launched, and what it stored and returned. For
//
//   def forward(self, x): return x * self.scale
//
// it holds x's sizes, strides and dtype, the value that `self.scale` had, one launch, and the form of the result. run()
// checks the guards and repeats the launch, with no interpreter. A record is immutable, so threads may share it.
struct Replay {
  // The thread's settings, which must be the same for a replay.
  struct Mode {
    static Mode current();
    bool operator==(const Mode&) const = default;

    Executor* executor;
    DType default_dtype;
    Autocasts autocast;
    GradMode grad_mode;
    bool tracks_weights;
  };
  // A storage: one that each call supplies, one that a launch allocates, or a fixed one that the record has `held`.
  struct Memory {
    DType dtype;
    Device device;
    int64_t count;
    int64_t constant_id;
    Ref<Storage> held = nullptr;
    bool is_inference = false;
    bool is_written = false;
    int last_launch = -1;  // the launch after which it can be freed; -1 to keep it to the end
  };
  // The structure of a value, with its tensors left open. It is matched against an input, or used to build a result.
  struct Form {
    enum class Kind : uint8_t {
      Same,
      Tensor,
      Operand,  // a tensor that only a Calculation or a LiveCall reads, or that the latter must give
      Object,   // of the host's, which the record must not keep alive
      Again,    // what an earlier form has matched, or a Calculation has given
      Live,     // any number of the kind of its value, or with none, any tensor
      Made,     // an object that the call makes, by its place in `made`
      Unread,   // a large container of the host's, whatever its items
      Method,
      Slice,
      Tuple,
      List,
      Dict,
      Set,
    };

    Kind kind = Kind::Same;
    Value value =
        {};  // for Kind::Same, the value; for an Object or a named tuple, its type; for a defaultdict, its factory
    int view = -1;
    int slot = -1;                  // where a run keeps what it has matched, for later forms
    const void* address = nullptr;  // of an Object
    Flavor flavor = Flavor::Plain;
    std::vector<Form> items = {};  // for a dict, keys and values in turn; for a method, its receiver and its function
  };
  // The history of a result that a backward pass has used up, such as a loss. All that still shows is where it leads.
  struct SpentHistory {
    std::vector<int> leaves;  // views
    bool has_other_leaves = false;
  };
  struct View {
    int memory;
    Dims sizes;
    IndexMap map;
    bool is_number;
    bool is_cut_off;
    bool requires_grad;
    Domain domain;
    std::shared_ptr<const Quantizer> quantizer;
    std::optional<SpentHistory> history = {};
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
    std::shared_ptr<const Quantizer> quantizer;
  };
  // A list or a dict that outlives the call, with the items that it must still have.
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
  // An Instance whose attributes the call read or stored.
  struct Holder {
    Ref<Instance> instance;
    uint64_t version;  // while the instance has this version, `reads` need no checking

    std::vector<Attribute> reads = {};
    std::vector<Attribute> stores = {};
  };
  // A read of the host's state, which each replay repeats and compares (Watcher::ask).
  struct Answer {
    Form owner;
    Symbol name;
    Watcher::Question question;
    Form form;
    std::optional<Error> error = {};  // what the question raises, in place of an answer
  };
  // An object that the call makes and gives out (Watcher::Asker::mould).
  struct Made {
    Ref<Object> mould;
    std::vector<Form> state = {};
  };
  // A change to the host's state, which each replay repeats (Watcher::store).
  struct Store {
    Form owner;
    Symbol name;
    Watcher::Store store;
    Form form = {};
  };
  // A check on data, as in DataCheck.
  struct Check {
    int memory;
    std::string_view type;
    std::function<std::string(int64_t)> describe;
    CallStack stack;
  };
  // A bool that the call read, and that must come out the same.
  struct Decision {
    int memory;
    bool outcome;
  };
  // Work on numbers that come from tensors, between two launches (calculator.cpp).
  struct Calculation {
    const Operator* op = nullptr;  // with none, the arguments become the elements of `memory`
    std::vector<Form> arguments = {};
    int memory = -1;
    int slot = -1;  // for the result
    size_t launches_before = 0;
    Value outcome = {};  // if it must come out the same, as for a Decision
    CallStack stack = {};
  };
  // An operator that meets a number or a size that is new in each call (live_calls.cpp).
  struct LiveCall {
    const Operator* op;
    std::vector<Symbol> keywords;
    std::vector<Form> arguments = {};
    Form result = {};
    std::vector<int> released = {};  // slots, so that their tensors can be fused away
    size_t launches_before = 0;
  };
  struct Operand {
    int memory;
    Dims sizes;
    IndexMap map;
  };
  struct Launch {
    Device device;
    Graph graph;
    std::shared_ptr<const void> plan;
    std::vector<int> slots;  // indices into `memories`, as is the next
    std::vector<int> outputs;
    std::vector<Check> checks = {};
    size_t stores_before = 0;
    std::vector<Decision> decisions = {};
  };

  // Returns nothing if a guard fails, or a check before the first write, in which case nothing has been changed.
  // `has_strayed` is set if that was for a Decision, and so after some work. A later check raises its error.
  std::optional<Value> run(Arguments arguments, bool& has_strayed) const;

  // What a run would start from, if the guards hold. A memory that it would allocate, and a view of one, are null.
  struct Match {
    std::vector<Ref<Storage>> storages;  // of the memories
    std::vector<Tensor> tensors;         // of the views
  };
  std::optional<Match> match(Arguments arguments) const;

  Mode mode;
  Value callee;
  std::vector<Symbol> keywords;
  std::vector<Form> arguments;
  std::vector<Holder> holders;
  std::vector<Answer> answers;
  std::vector<Store> stores;
  std::vector<Made> made;
  int slot_count = 0;
  std::vector<Weight> weights;
  std::vector<Contents> containers;
  std::vector<Memory> memories;
  std::vector<View> views;
  std::vector<Launch> launches;
  std::vector<Calculation> calculations;
  std::vector<LiveCall> live_calls;
  std::vector<Operand> operands;
  // The memories that hold the seed of a random operator, in the order of their drawing, with the operator's device.
  std::vector<std::pair<int, Device>> seeds;
  int64_t node_count = 0;
  bool has_decisions = false;
  bool may_count = false;  // it reads a live number and stores something, with launches in between
  Form result;
  mutable std::atomic<bool> is_proven{false};  // it has been replayed at least once
  mutable std::atomic<int> misses{0};          // since it was last replayed
};

// Whether a Form of Kind::Live may stand for it.
bool can_be_live(const Value& value);
// The slice, tuple, list or dict of that form with these items.
Value build_like(const Replay::Form& form, std::vector<Value> items);

}  // namespace rl
