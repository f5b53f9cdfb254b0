#include "trace_builder.h"

#include "border.h"
#include "functions.h"
#include "ir/passes.h"
#include "runtime/exceptions.h"
#include "script/syntax.h"
#include "traced_state.h"
#include "vm/script_function.h"

namespace rl {
namespace {

Symbol symbol_of(nb::handle text) { return Symbol(python_text(text)); }

class TraceBuilder {
 public:
  TraceBuilder(const nb::str& name, bool is_method) {
    function_.name = symbol_of(name);
    function_.is_method = is_method;
  }

  void move_to(const nb::str& file, int line, const nb::str& text, const nb::str& function, const nb::str& scope) {
    const auto source = make_ref<Source>(python_text(file), python_text(text), line);
    site_ = make_ref<Site>(source, Span{0, static_cast<uint32_t>(source->text.size())}, symbol_of(function));
    scope_ = nb::len(scope) > 0 ? symbol_of(scope) : Symbol();
    if (!function_.site) function_.site = site_;
  }

  Var parameter(const nb::str& name, const nb::str& type, const nb::tuple& fallback) {
    function_.parameters.push_back(
        {.name = symbol_of(name), .type = parse_type(python_text(type)), .has_default = !fallback.empty()});
    for (const nb::handle value : fallback) defaults_.push_back(nb::borrow(value));
    return function_.body.parameters.emplace_back(function_.add_var());
  }

  Var constant(nb::handle value) { return add(holding(value, {.op = Op::Constant})); }

  Var global(nb::handle owner, const nb::str& name) {
    return add(holding(owner, {.op = Op::GetGlobal, .name = symbol_of(name)}));
  }

  Var apply(const nb::str& name, const nb::list& inputs, const nb::tuple& keywords) {
    return add_call({.op = Op::Operator, .target = &operator_for(python_text(name), false)}, inputs, keywords);
  }

  Var call_method(const nb::str& name, const nb::list& inputs, const nb::tuple& keywords) {
    const Operator& target = operator_for("aten::" + python_text(name), true);
    return add_call({.op = Op::CallMethod, .name = symbol_of(name), .target = &target}, inputs, keywords);
  }

  Var call(const nb::list& inputs, const nb::tuple& keywords) {
    return add_call({.op = Op::CallFunction}, inputs, keywords);
  }

  Var call_unless_none(Var callee, const nb::list& arguments, Var otherwise) {
    const Var none = add({.op = Op::Constant});
    const Var is_none = add({.op = Op::Operator, .inputs = {callee, none}, .target = &find_operator("aten::__is__")});
    Block absent;
    Block present;
    append(absent, {.op = Op::Yield, .inputs = {otherwise}});
    Instruction call{.op = Op::CallFunction, .inputs = {callee}};
    for (const nb::handle argument : arguments) call.inputs.push_back(nb::cast<Var>(argument));
    const Var result = add(present, std::move(call));
    append(present, {.op = Op::Yield, .inputs = {result}});
    return add({.op = Op::If, .inputs = {is_none}, .blocks = {std::move(absent), std::move(present)}});
  }

  Var get_attribute(Var object, const nb::str& name) {
    const Operator& target = find_operator("attribute::" + python_text(name));
    return add({.op = Op::GetAttr, .inputs = {object}, .name = symbol_of(name), .target = &target});
  }

  void set_attribute(Var object, const nb::str& name, Var value) {
    append(function_.body, {.op = Op::SetAttr, .inputs = {object, value}, .name = symbol_of(name)});
  }

  void guard(Var condition, bool expected, const nb::str& message) {
    Block passing;
    Block failing;
    append(passing, {.op = Op::Yield});
    const Var type = add(failing, {.op = Op::Constant, .constant = make_ref<ExceptionType>("RuntimeError")});
    const Var text = add(failing, {.op = Op::Constant, .constant = python_text(message)});
    const Var error = add(failing, {.op = Op::CallFunction, .inputs = {type, text}});
    append(failing, {.op = Op::Raise, .inputs = {error}});
    if (!expected) std::swap(passing, failing);
    append(function_.body, {.op = Op::If, .inputs = {condition}, .blocks = {std::move(passing), std::move(failing)}});
  }

  Handle finish(Var result, bool optimize) {
    append(function_.body, {.op = Op::Return, .inputs = {result}});
    Handle handle{{}, optimize};
    Border::call(optimize, [&](Border& border) {
      for (const auto& [place, object] : objects_) {
        function_.body.instructions[place].constant = border.to_value(object);
      }
      std::vector<Value> defaults;
      defaults.reserve(defaults_.size());
      for (const nb::object& object : defaults_) defaults.push_back(border.to_value(object));
      verify(function_, "tracing");
      infer_types(function_);
      handle.value = make_ref<ScriptFunction>(function_, std::move(defaults), optimize);
      return Value();
    });
    return handle;
  }

 private:
  // Python objects can be converted to values only inside a call, so finish() fills in the constant.
  Instruction holding(nb::handle object, Instruction instruction) {
    objects_.emplace_back(function_.body.instructions.size(), nb::borrow(object));
    return instruction;
  }

  void append(Block& block, Instruction instruction) const {
    instruction.site = site_;
    if (!is_terminator(instruction.op) && instruction.op != Op::Constant) instruction.scope = scope_;
    block.instructions.push_back(std::move(instruction));
  }

  Var add(Block& block, Instruction instruction) {
    const Var result = function_.add_var();
    instruction.outputs = {result};
    append(block, std::move(instruction));
    return result;
  }

  Var add(Instruction instruction) { return add(function_.body, std::move(instruction)); }

  Var add_call(Instruction instruction, const nb::list& inputs, const nb::tuple& keywords) {
    for (const nb::handle input : inputs) instruction.inputs.push_back(nb::cast<Var>(input));
    for (const nb::handle keyword : keywords) instruction.keywords.push_back(symbol_of(keyword));
    return add(std::move(instruction));
  }

  Function function_;
  Ref<const Site> site_;
  Symbol scope_;
  std::vector<std::pair<size_t, nb::object>> objects_;
  std::vector<nb::object> defaults_;
};

}  // namespace

void bind_trace_builder(nb::module_& module) {
  bind_traced_state(module);
  nb::class_<TraceBuilder>(module, "TraceBuilder")
      .def(nb::init<const nb::str&, bool>())
      .def("move_to", &TraceBuilder::move_to)
      .def("parameter", &TraceBuilder::parameter)
      .def("constant", &TraceBuilder::constant, nb::arg().none())
      .def("global_", &TraceBuilder::global)
      .def("apply", &TraceBuilder::apply)
      .def("call_method", &TraceBuilder::call_method)
      .def("call", &TraceBuilder::call)
      .def("call_unless_none", &TraceBuilder::call_unless_none)
      .def("get_attribute", &TraceBuilder::get_attribute)
      .def("set_attribute", &TraceBuilder::set_attribute)
      .def("guard", &TraceBuilder::guard)
      .def("finish", &TraceBuilder::finish);
}

}  // namespace rl
