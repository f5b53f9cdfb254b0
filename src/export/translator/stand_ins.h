#pragma once

#include "export/translator/escape_analysis.h"

namespace rl::translation {

// Turns real values into the translator's, so that translating a program never runs or changes the real thing.
//
//   a number or a string          itself
//   a tensor                      a residual that reads its attribute, or else a constant
//   a container                   a virtual copy, or a residual if it is an attribute that may change
//   an object, function or class  a stand-in
class StandIns {
 public:
  StandIns(Context& context, EscapeAnalysis& escapes, StandInHandler& handler)
      : context_(context), escapes_(escapes), handler_(handler) {}

  // The same real value always gives the same result. `site` is the attribute that it was found in, if any.
  Value adopt(const Value& value, const AllocationSite& site = {});
  // The stand-in for a real function, or null for null.
  Ref<Callable> adopt_function(const Ref<Callable>& function);
  Value make_closure(const Function& function, Values captures);

  // These translate a call.
  Value call(const Value& function, Values arguments);
  Value call_prelude(std::string_view name, Values arguments);
  Value call_operator(std::string_view name, Values arguments);

 private:
  struct Adopted {
    Value original;  // held, so that its address is not reused
    Value result;
  };

  Value remember(const Value& original, const Value& result);
  Values adopt_all(std::span<const Value> values, const AllocationSite& site);
  Value adopt_tensor(const Value& tensor);
  Value adopt_tuple(const Value& tuple, const AllocationSite& site);
  Value adopt_container(const Value& container, const AllocationSite& site);
  Value adopt_object(const Value& object, const AllocationSite& site);
  Value alias_of_attribute(const Value& value, Part& part, Symbol name);

  Context& context_;
  EscapeAnalysis& escapes_;
  StandInHandler& handler_;
  std::unordered_map<const RefCounted*, Adopted> adopted_;
};

}  // namespace rl::translation
