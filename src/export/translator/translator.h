#pragma once

#include "export/translator/attributes.h"
#include "export/translator/calls.h"

// The translator is a partial evaluator. It runs a program on values of which some are known and some are not. What
// can be done now is done now, which resolves calls, closures, module containers and type tests. The rest, the residual
// program, is written as typed IR:
//
//   def forward(self, x):                   def forward(self, x: Tensor) -> Tensor:
//       for f in (torch.relu, torch.neg):     _0 = torch.relu(x)
//           x = f(x)                          _1 = torch.neg(_0)
//       return x                              return _1
//
// It is optimistic. When an assumption fails, such as that a list never changes in a branch, it records the fact in the
// Model and throws a Retry, and the caller starts again with a new Translator. Where TorchScript cannot say what the
// program does, it throws an Obstacle.
namespace rl::translation {

// One try at translating one call. It only connects the parts, and each part uses only those before it. The way back up
// is through the stand-ins: using one, as by calling it, reaches this object as their handler.
class Translator final : public StandInHandler {
 public:
  Translator(Model& model, const Part& self, ProgramPoint start, typed::Block& body)
      : context(model, self, start, body) {}
  Translator(const Translator&) = delete;
  Translator& operator=(const Translator&) = delete;

  Value adopt(const Value& value) override { return stand_ins.adopt(value); }
  Ref<ObjectStandIn> make_object(Value original) override { return locals.make(std::move(original)); }
  std::optional<Value> read_attribute(ObjectStandIn& object, Symbol name) override {
    return attributes.read(object, name);
  }
  void write_attribute(ObjectStandIn& object, Symbol name, const Value& value) override {
    attributes.write(object, name, value);
  }
  Value call_function(FunctionStandIn& callee, Arguments arguments) override {
    return calls.translate(callee, arguments);
  }
  bool is_module(const Value& object) const override { return context.model.is_module(object); }

  // Ends the code, and makes the checks that need all of it.
  void write_return(typed::Expr result) {
    context.builder.block().add({typed::Stmt::Kind::Return, {}, {std::move(result)}});
    escapes.check_copies();
  }

  Context context;

  // Values into code, and control flow in that code
  EscapeAnalysis escapes{context};
  Iterators iterators{context.builder};
  Lifter lifter{context, escapes};
  Joins joins{context, lifter};
  Branches branches{context, lifter, joins};

  // Objects
  StandIns stand_ins{context, escapes, *this};
  LocalObjects locals{context, lifter, branches, *this};
  Attributes attributes{context, escapes, lifter, stand_ins, locals};

  // Operators
  CallWriter writer{context, escapes, lifter, branches, stand_ins};
  ConstantFolder folder{context.builder, escapes, iterators, lifter, stand_ins};
  TypeTests type_tests{context, stand_ins};
  SpecialForms special_forms{context.builder, branches, stand_ins, locals};
  ContextManagers context_managers{context, lifter, joins, writer};
  Intrinsics intrinsics{context, escapes, lifter, branches};
  Dispatcher dispatcher{
      context, branches, stand_ins, {intrinsics, special_forms, type_tests, context_managers, folder, writer}};

  // Instructions and functions
  Loops loops{{context, lifter, joins, branches, stand_ins, dispatcher}, iterators};
  Interpreter interpreter{context, lifter, joins, branches, stand_ins, context_managers, dispatcher, loops};
  Calls calls{context, lifter, branches, stand_ins, locals, dispatcher, interpreter};
};

}  // namespace rl::translation
