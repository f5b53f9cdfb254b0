#pragma once

// Finds what a program can reach (reach.h), by a points-to analysis over the IR that starts from the real objects. An
// Origin is an abstract value, and each variable has the set of origins that its value may have. In
//
//   def forward(self, x):
//       return x * scale_of(self.config)   # def scale_of(c): return c.scale
//
// `self` is {the module}, `self.config` is {that object}, and so `scale` is read from that object and from no other.
//
// The analysis is context-sensitive: a function is analysed once for each distinct list of argument sets, which is a
// Visit. The heap is flow-insensitive: all that is ever stored in a field of an object, a container or a cell goes to
// one Slot. Sets only grow, and a visit is run again when a slot that it has read grows. The empty set means that no
// value arrives, so the code after it is unreachable.
//
// Tensors, computed numbers and the caller's arguments are Unknown. An object that is returned, or passed to an unknown
// value, escapes: all its data and methods count as used, so Unknown need not account for it.

#include <deque>
#include <map>
#include <set>

#include "vm/reach.h"

namespace rl {

class Flow {
 public:
  explicit Flow(const ReachOptions& options);

  Reach run(const Value& root);

 private:
  using Id = int32_t;           // of an origin
  using Set = std::vector<Id>;  // sorted
  using Sets = std::vector<Set>;
  using Form = Value::Kind;

  struct Origin {
    enum class Kind : uint8_t {
      Unknown,
      Setting,    // any plain value that a user may later assign to an attribute that now holds plain data
      Slice,      // any slice
      Known,      // `value` itself
      Prefix,     // a string that starts with `value`
      Container,  // one that the program makes; `value` is the class of a named tuple
      Instance,   // an object of the class `value` that the program makes
      Cell,
      Closure,  // `function`; the slots from 0 on hold its cells, then its defaults
      Bound,    // the function `second`, or else the built-in method `name`, with the receiver `first`
      Super,    // super() for the receiver `first`, looking after the class `second`
      Table,    // the __dict__ of `first`
    };

    Kind kind;
    Value value = {};
    Form form = Form::None;  // List, Tuple, Dict or Set for a container, and Object for an iterator or for any of them
    int64_t length = -1;     // of a tuple, if it is known
    Id first = 0;
    Id second = 0;
    Symbol name = {};
    const Function* function = nullptr;
    bool has_escaped = false;
    int64_t placed = 0;  // for *args of unknown length, how many of its first items have known places
    int generation = 0;  // of the visit that has made it
  };
  using Kind = Origin::Kind;

  // Handling this many origins counts as a step.
  static constexpr int64_t kOriginsPerStep = 16;

  static constexpr Id kUnknown = 0;
  static constexpr Id kSetting = 1;
  static constexpr Id kSlice = 2;
  static constexpr Id kNone = 3;
  // A slot is addressed by (owner, key). The owner is an origin. The key is the origin of an attribute's name, of an
  // index or of a dict's key. Either may also be one of these.
  static constexpr Id kUnknownKey = -1;  // what was stored under a key that is not known
  static constexpr Id kAll = -2;         // all that was stored
  static constexpr Id kKeys = -3;        // of a dict, or the names of the attributes that are stored
  static constexpr Id kChanged = -4;     // not empty once a container may have changed
  static constexpr Id kSpecial = -5;     // a defaultdict's factory, or what is sent to a generator
  // as an owner: the assigned globals, in one place since each function has a namespace object of its own
  static constexpr Id kGlobals = -6;
  static constexpr Id kClasses = -7;  // as an owner: what is assigned to the attributes of classes
  static constexpr Id kRaised = -8;   // as an owner: the exceptions

  struct Visit;
  struct Slot {
    Set set;
    std::set<size_t> readers;  // visits
  };
  struct Visit {
    size_t index;
    const Function* function;  // null for a visit that models what a user might do with the escaped `subject`
    Id subject = 0;
    const Visit* caller = nullptr;  // the first visit that called it, for error messages
    Ref<const Site> call_site = nullptr;
    Sets registers = {};
    Slot result = {};
    bool is_queued = false;
    std::unordered_map<Var, Set> given = {};
    bool needs_history = false;  // it may call only what has run
    int generation = 0;          // 1 where it copies an original, 2 where it copies a copy, and so on
    Sets own_key = {};           // its arguments, while only the call that has made it uses it
    std::set<size_t> callees = {};
    std::optional<Reach::HostCall> host_call = std::nullopt;  // the first one found
    // The calls that are made unconditionally, as of the latest run.
    std::vector<const Visit*> sure_callees = {};
    std::optional<Reach::HostCall> sure_host_call = std::nullopt;
  };
  struct Call {
    struct Named {
      Symbol name;
      Set values;
      bool is_sure = true;
    };

    Call with_first(Set value) const;
    Call without_first() const;
    // The argument at that place, or with that name.
    Set at(size_t place, std::string_view name = {}) const;
    Set all() const;

    Sets positional;
    std::vector<Named> named = {};
    Set more = {};        // from *args of unknown length
    Set more_named = {};  // from **kwargs with unknown names
  };
  // The state of the analysis within the running visit.
  struct Place {
    Visit* visit = nullptr;
    const Instruction* instruction = nullptr;
    bool is_conditional = false;
    const Instruction* loop = nullptr;
    bool is_in_fallback = false;  // of an inspection, which runs only where Python is absent
    int generation = 0;           // for the visit that is about to be called
    bool has_yielded = false;     // the block that was just run reached its Yield
    bool has_left = false;        // some path has met a return, a break or a continue
    // The `append` and `extend` instructions that fill each list, in order. They give the positions in f(a, *b).
    std::unordered_map<Var, std::vector<const Instruction*>> fillers = {};
    // The test, `len` or slice that has given each variable.
    std::unordered_map<Var, const Instruction*> makers = {};
    // The sets from before tests narrowed their subjects.
    std::vector<std::pair<Var, Set>> widest = {};
  };
  enum class Access : uint8_t { Read, Call, Test };

  static bool add(Set& to, const Set& more);
  static Set joined(Set a, const Set& b) { return add(a, b), a; }
  static bool has(const Set& set, Id id);

  // flow.cpp: origins, slots, instructions and calls
  Id known(const Value& value);
  Id intern(Origin origin, size_t tag = 0);
  // The origin for an allocation site: there is one for each instruction of each visit, and each `tag`.
  Id make(Origin origin, size_t tag = 0);
  Set load(Slot& slot);
  Set load(Id owner, Id key) { return load(slots_[{owner, key}]); }
  void store(Slot& slot, const Set& values);
  void store(Id owner, Id key, const Set& values) { store(slots_[{owner, key}], values); }
  void enqueue(Visit& visit);
  void settle();
  void take_by_name();
  void run_visit(Visit& visit);
  void run_block(const Block& block, const Instruction* owner);
  void run_instructions(const Block& block, const Instruction* owner);
  // Until the end of the running block, a test's subject has only the origins that can give this outcome.
  void narrow(Var condition, bool outcome);
  void widen(size_t kept);
  // Gives a parameter of a function or a loop more origins. False if it has had them all, narrowed or not.
  static bool grow(Var parameter, Visit& visit, const Set& values);
  bool run_nested(const Instruction& instruction);
  void leave(const Instruction& terminator, const Instruction* owner);
  void assign(Var var, const Set& values);
  Set compute(const Instruction& instruction);
  Call arguments_of(const Instruction& instruction) const;
  Set call(const Set& callees, const Call& arguments);
  Set call_one(Id callee, const Call& arguments);
  Set call_unpacked(const Call& parts);
  std::optional<Sets> bind(std::span<const Parameter> parameters, const Sets& defaults, const Call& arguments);
  Visit& visit_for(const Function& function, const Sets& parameters, int generation);
  Set call_function(const Function& function, Sets parameters);
  Set call_host(const std::string& reason, const Set& arguments = {});
  void note_host_call(const std::string& reason);
  CallStack stack() const;
  std::optional<Reach::HostCall> host_call_in(const Visit& start) const;
  std::optional<Reach::HostCall> unavoidable_in(const Visit& entry) const;

  // flow_objects.cpp: attributes, classes, and what users can get at
  Value class_of(Id id);
  bool has_members(Id id) const;
  // For an instance of a subclass of a built-in type, the origin of its built-in value. Otherwise `id` itself.
  Id builtin_in(Id id);
  const Outline* outline_of(Id id);
  bool is_module(Id id);
  Value sample_of(const Value& type);
  Reach::Use& use_of(const Value& value, bool of_instances = false);
  Reach::Member& member_of(Id owner, Symbol name);
  std::vector<Symbol> names_of(Id owner);
  std::vector<Symbol> names_in(Id owner, const Set& names);
  Set read(const Set& owners, Symbol name, Access access = Access::Read);
  Set read_member(Id owner, Symbol name, Access access);
  // The same as object.__getattribute__ does it.
  Set read_plainly(Id owner, Symbol name, Access access);
  Set read_data(Id owner, Symbol name, const Value& data);
  Set read_inherited(const Origin& super, Symbol name);
  Set read_named(const Set& owners, const Set& names, Access access = Access::Read);
  void write(const Set& owners, const Set& names, const Set& values, bool is_plain);
  void write_member(Id owner, Symbol name, const Set& values);
  std::optional<Set> call_special(Id receiver, std::string_view name, const Call& arguments);
  Set construct(Id type, const Call& arguments);
  Set allocate(const Set& types);
  Set construct_tuple(Id type, const Call& arguments);
  void escape(const Set& values);
  void use_from_outside(Id subject);
  void show_module(Id module, const std::string& path);
  void show_data(const Value& value);
  Visit& enter_later(Id subject);

  // flow_containers.cpp
  bool is_container(Id id) const { return origins_[id].form != Form::None; }
  bool is_plain(Id id) const;
  bool is_exact_key(Id id) const;
  Id make_container(Form form, const Set& items, size_t tag = 0);
  Id make_sequence(Form form, const Sets& items, size_t tag = 0, const Value& type = {});
  Id make_rest(const Sets& first, const Set& more, size_t tag);
  void put(Id container, const Set& keys, const Set& values);
  void put_all(Id dict, const Set& sources);
  Set read_table(Id owner, const Set& keys);
  Set item_at(Id container, const Set& keys);
  Set subscript(const Set& containers, const Set& keys);
  Set keys_of(Id dict);
  Set values_of(Id container);
  Set items_of(const Set& iterables);
  Set item_of_each(const Set& iterables, int64_t index);
  // The values, and all that is inside those of them that are containers.
  Set contents_of(const Set& values);
  std::optional<Set> apply_to_container(std::string_view name, Id container, const Call& arguments);

  // flow_copies.cpp
  Set call_apart(const Set& functions, const Call& arguments);

  // flow_inspections.cpp
  std::optional<Value> exact_value(Id id) const;
  void keep_function(const Value& value);
  Set call_inspection(const Value& callee, const Call& arguments);
  Set recall(const Call& arguments);

  // flow_operators.cpp
  Set apply(const Operator& op, const Call& arguments);
  std::optional<Call> with_arrays_as_tensors(const Operator& op, const Call& arguments);
  Set call_builtin_method(Id receiver, Symbol name, const Call& arguments);
  std::optional<Set> apply_to_variables(std::string_view name, const Call& arguments);
  std::optional<Set> apply_to_attributes(std::string_view name, const Call& arguments);
  std::optional<Set> apply_maker(std::string_view name, const Call& arguments);
  std::optional<Set> apply_to_iterables(std::string_view name, const Call& arguments);
  std::optional<bool> is_of_builtin(Id container, const Set& types);
  std::optional<Set> apply_test(std::string_view name, const Call& arguments);
  std::optional<Set> fold(const Operator& op, std::string_view name, const Call& arguments);
  const Instruction* maker_of(size_t input, std::string_view name) const;
  std::optional<Set> cut_text(const Set& texts);
  Set has_attribute(const Set& owners, const Set& names);
  Set start_of_text(std::string_view name, const Set& first);
  Set apply_any(const Operator& op, std::string_view name, const Call& arguments);
  Set call_specials(const Set& receivers, std::initializer_list<std::string_view> names, const Set& others = {});
  void compare(const Set& values);
  void show_as_text(const Set& values);
  // Whether the values may be false, and whether they may be true.
  std::pair<bool, bool> truth_of(const Set& values);

  const ReachOptions& options_;
  Reach reach_;
  std::deque<Origin> origins_;
  std::map<std::pair<Id, Id>, Slot> slots_;
  std::deque<Visit> visits_;
  std::deque<Visit*> queue_;
  Place here_;
  int depth_ = 0;
  int share_;  // divides the limits on steps and functions
  int64_t steps_left_;
  size_t linked_functions_ = 0;  // how many analysed functions read globals
  bool is_for_root_ = true;      // only the root's entry points have been started so far
  Set results_;                  // the objects that the root's entry points make and return
  std::vector<Id> waiting_;      // escaped origins, whose visits wait until the root's entry points are done
  std::set<std::pair<const Site*, std::string>> noted_;

  std::unordered_map<std::string, Id> strings_;
  std::map<std::vector<uintptr_t>, Id> interned_;
  std::map<std::pair<const Function*, Sets>, Visit*> visits_by_arguments_;
  std::map<std::pair<size_t, const Instruction*>, std::vector<Visit*>> visits_by_place_;  // that each call has made
  std::map<std::pair<const Function*, Id>, size_t> visit_counts_;
  std::unordered_set<const Function*> functions_;
  std::unordered_set<const Function*> closures_;
  std::unordered_map<Id, Sets> defaults_;
  std::unordered_map<Id, std::optional<Outline>> outlines_;
  std::unordered_map<Id, Set> known_values_;  // of the containers that exist already
  std::unordered_map<const RefCounted*, Value> samples_;
  std::map<std::pair<const Operator*, Set>, Id> folded_;
  std::unordered_set<const RefCounted*> shown_;
};

}  // namespace rl
