#pragma once

#include <functional>

#include "export/listing.h"
#include "export/symbolic.h"
#include "runtime/operator.h"

namespace rl {

// Translates one method to TorchScript by running it on stand-ins. What can be done now is done now, which resolves
// calls, closures, module containers and tests of types. What cannot is written down, with its type.
class Translator {
 public:
  Translator(Model& model, Part& self) : model_(model), self_(self) {}
  ~Translator();

  Method translate(Symbol name);
  void translate_call(const Value& program, const std::vector<Value>& examples, Listing& body);

  // A real value as the running program sees it.
  Value adopt(const Value& value, const AllocationSite& allocation_site = {});
  std::optional<Value> read_attribute(ObjectStandIn& object, Symbol name);
  void write_attribute(ObjectStandIn& object, Symbol name, const Value& value);
  Value call_function(FunctionStandIn& callee, Arguments arguments);
  Ref<ObjectStandIn> make_object(Value original);
  bool is_module(const Value& object) const;

 private:
  using Values = std::vector<Value>;
  // The end of a path through the code so far.
  struct Place {
    Listing* listing = nullptr;
    int region = 0;                                 // code in one region runs all or not at all
    std::vector<std::pair<Value, Value>> narrowed;  // by the tests on the way
  };
  // A path that has met a terminator.
  struct Exit {
    Op kind;
    Place place;
    Values values;
  };
  using Exits = std::vector<Exit>;
  using Path = std::function<Exits()>;
  // Thrown where a path raises.
  struct DeadEnd {};
  struct Frame {
    Values registers;
    CallFrame place;
  };
  struct Region {
    int parent;
    bool is_merged = false;  // with its parent, since the other paths raise
  };
  // A store to an attribute that the call has read, which is harmless only if it changes nothing.
  struct Replacement {
    Ref<ObjectStandIn> object;
    Symbol name;
    Value before;
    Ref<const Site> site;
  };
  class Repetition;

  // translator.cpp: functions, instructions and calls
  Value declare_parameter(const Parameter& parameter, const Value* fallback, std::vector<std::string>& declarations);
  Value run_function(const Function& function, Values parameters);
  Exits run_block(Frame& frame, const Block& block);
  void execute(Frame& frame, const Instruction& instruction, Values inputs);
  Value compute(const Instruction& instruction, Values inputs);
  Value call_value(const Value& callee, Arguments arguments);
  Value call_on(const Instruction& instruction, Values inputs);
  std::optional<Value> call_saved_method(const Value& callee, Arguments arguments);
  Value call_class(FunctionStandIn& callee, Arguments arguments);
  Value call_prelude(std::string_view name, Values arguments);
  bool may_leave_out();
  [[noreturn]] void leave_to_host(const std::string& reason);
  bool in_prelude() const;

  // flat_call.cpp
  Value declare_input(const Value& example, int& count);
  std::string spell_result(const Value& result);
  void store_for_this_call(ObjectStandIn& object, Symbol name, const Value& value);
  void write_refusal(const std::string& reason);

  // control_flow.cpp
  Exits enter(Frame& frame, const Instruction& instruction, Values inputs);
  Exits branch(const Value& condition, const Path& if_true, const Path& if_false);
  Exits protect(Frame& frame, const Instruction& instruction);
  std::optional<Values> resume(const Place& anchor, Exits& exits, Op kind);
  void regroup(const Place& anchor, Exits& exits);
  Values merge(std::span<Exit> exits, std::span<Listing* const> absent);
  Value merge(const Values& options, std::span<Exit> exits, std::span<Listing* const> absent);
  // Goes on once for each type or object that the value may be.
  Value split(const Value& value, const std::function<Value(const Value&)>& go_on);
  Value test_type(const Value& value, const std::function<bool(const Type&)>& holds);
  Value narrow(const Value& value, const Type& type);
  Value truth_of(const Value& value);
  [[noreturn]] void raise(std::string_view kind, const Value& message);
  // For an error that came while translating, and so will come whenever the program gets here.
  [[noreturn]] void raise_foreseen(const Error& error);
  int open_region(int parent);
  int resolve_region(int region) const;
  bool encloses(int region) const;

  // loops.cpp
  Exits run_loop(Frame& frame, const Instruction& loop, Values inputs);
  Exits unroll(Frame& frame, const Instruction& loop, Value control, Values carried);
  void use_iterator(const Value& value);
  void retire_iterator(const Value& value);

  // values.cpp
  std::string fresh_name() { return format("_{}", names_++); }
  // Gives an expression a variable.
  Value emit(const std::string& code, const Type& type);
  Value residual(std::string code, const Type& type);
  // Source for the value as that type. If it `escapes`, later changes to a container in it must show there.
  std::string convert(const Value& value, const Type& type, bool escapes);
  std::string convert_residual(const Residual& value, const Type& type);
  std::string convert_container(const Value& value, const Type& given, bool escapes);
  std::string code_of(const Value& value) { return convert(value, script_type_of(value), false); }
  std::optional<std::string> path_to(const Part& part);
  Value adopt_container(const Value& value, const AllocationSite& allocation_site);
  Ref<Residual> alias_of_attribute(Part& part, Symbol name);
  void check_use(const Residual& value);
  void note_conversion(const Type& from, const Type& to);
  void check_copies();
  Value born(const Value& value);
  void note_change(const Value& container);
  void make_real(const Value& container);
  void learn(const std::vector<AllocationSite>& allocation_sites, const Type& type);
  bool is_surely_set(const ObjectStandIn::Field& field) const;
  Value load_field(ObjectStandIn& object, Symbol name);
  void store_field(ObjectStandIn& object, Symbol name, const Value& value);
  size_t next_allocation_key();

  // operators.cpp
  Value apply(const Operator& op, Arguments arguments);
  Value apply(std::string_view op, Values arguments);
  void convert_arrays(const Operator& op, std::span<Value> values);
  std::optional<Value> apply_to_each_option(const Operator& op, Arguments arguments);
  Value spelling_in_prelude(const Operator& op, std::span<const Value> values);
  Value write_operator(const Operator& op, Arguments arguments);
  Value take_result(const Value& result, std::span<const Value> values);
  std::optional<Value> evaluate_now(const Operator& op, Arguments arguments);
  void note_tensor_use(const Value& value);

  // intrinsics.cpp
  std::optional<Value> apply_own(const Operator& op, Arguments arguments);
  std::optional<Value> apply_to_variable(Symbol name, std::span<Value> values);
  std::optional<Value> apply_test(const Operator& op, std::span<Value> values);
  std::optional<Value> test_identity(bool wanted, std::span<Value> values);
  std::optional<Value> apply_to_context(const Operator& op, std::span<Value> values);
  std::optional<Value> apply_to_task(Symbol name, Arguments arguments);
  Value list_of_tensor(const Value& tensor, const Type& stated);
  Value attribute_of_unknown(bool only_asks, std::span<Value> values);
  Value test_instance(const Value& value, const Value& type);
  Value apply_intrinsic(std::string_view name, std::span<Value> values);

  // written_calls.cpp
  Value write_call(const std::string& op, Arguments arguments, bool gives_tuples);
  std::string write_argument(const Value& value, const Match::Passed& passed, const Type& result, bool is_stored);

  std::string converted_copy(const Residual& list, const Type& type);
  Value write_unmatched_call(const std::string& op, Arguments arguments, bool gives_tuples);

  Model& model_;
  Part& self_;
  Method method_;
  Place here_;
  std::vector<Region> regions_{{-1}};
  const Site* site_ = nullptr;
  size_t context_ = 0;  // a hash of the calls and unrolled iterations that we are in
  size_t allocations_here_ = 0;
  int depth_ = 0;
  int names_ = 0;
  int64_t unrolled_ = 1;         // how often the code at hand is being repeated
  bool is_message_ = false;      // rough text will do
  std::vector<bool> doubted_;    // the parameters whose types the program asks about
  std::vector<Value> switches_;  // the context managers that were entered last
  std::unordered_map<const RefCounted*, std::pair<Value, Value>> adopted_;  // the original is held, to keep its address
  std::unordered_map<const RefCounted*, std::pair<Value, AllocationSite>> allocation_sites_;
  std::vector<std::pair<Value, Value>> holders_;  // containers, each with the plain object that it was read from
  std::vector<Ref<ObjectStandIn>> made_;
  std::vector<Replacement> replacements_;
  Values copied_;   // the containers from before the call that the saved code has copies of
  Values written_;  // the saved code's containers, once for each change
  std::unordered_multimap<const RefCounted*, Value> feeders_;  // the iterators that an iterator draws on
  std::unordered_map<std::string, Ref<TupleType>> tuple_types_;
  std::unordered_map<const Part*, std::string> paths_;
};

// A function of the prelude, which spells Python's operators in TorchScript's. None if it has no such function.
Value prelude_function(std::string_view name);
bool is_prelude(const Site& site);

}  // namespace rl
