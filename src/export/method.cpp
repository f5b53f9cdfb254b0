#include "export/method.h"

#include <algorithm>

#include "base/hash.h"
#include "export/script_printer.h"
#include "export/translator/translator.h"
#include "vm/copier.h"

namespace rl {
namespace {

using Kind = Type::Kind;
using translation::Translator;

// The saved code needs these names for itself.
constexpr std::string_view kReservedNames[] = {
    "torch", "ops",   "self", "CONSTANTS", "annotate",   "unchecked_cast", "uninitialized", "getattr",
    "int",   "float", "bool", "range",     "isinstance", "print",          "inf",           "nan",
};

typed::Expr lift_default(Translator& translator, Symbol name, const Value& value, const Type& type) {
  const std::vector<Value>& constants = translator.context.model.constants;
  const size_t count = constants.size();
  if (value.is_tuple() && value.items().empty()) obstruct(format("the default of {} is an empty tuple", name));
  typed::Expr code = translator.lifter.lift(value, option_like(type, script_type_of(value)).value_or(type));
  if (count != constants.size() || any_part(value, [](const Value& part) { return part.is_tensor(); })) {
    obstruct(format("TorchScript cannot spell the default of {}", name));
  }
  return code;
}

// Adds the parameter to the method, and gives the value that stands for it.
Value declare_parameter(Translator& translator, typed::Method& method, const Parameter& parameter,
                        const Value* default_value) {
  translation::Context& context = translator.context;
  const std::string& name = parameter.name.text();
  if (parameter.kind == Parameter::Kind::Rest || parameter.kind == Parameter::Kind::Keywords) {
    obstruct("an entry point takes any number of arguments");
  }
  const bool is_temporary = name.size() > 1 && name[0] == '_' && name[1] >= '0' && name[1] <= '9';
  if (!is_identifier(name) || is_temporary || std::ranges::count(kReservedNames, name) > 0) {
    obstruct(format("TorchScript cannot have an argument called {}", name));
  }
  Type type = parameter.type;
  if (default_value && !(type.kind == Kind::Float && default_value->is_int())) {
    type = widen(default_value->is_none() ? settled(type) : type, script_type_of(*default_value));
  }
  type = settled(type);
  context.model.types.declare(type);
  const bool follows_default = !method.parameters.empty() && method.parameters.back().default_value;
  method.parameters.push_back({parameter.name, type});
  if (default_value) {
    method.parameters.back().default_value = lift_default(translator, parameter.name, *default_value, type);
  } else if (follows_default) {
    obstruct(format("the argument {} has no default, but follows one that has", name));
  }
  Value value = context.builder.residual(typed::variable(name), type);
  const bool is_tensor = parameter.type.kind == Kind::Tensor || parameter.type == Type::optional(Kind::Tensor);
  context.exactness.add_parameter(value, is_tensor);
  return value;
}

void translate_body(Translator& translator, typed::Method& method, const Ref<Callable>& function, Arguments arguments) {
  try {
    FunctionStandIn callee(translator, function);
    const Value result = callee.call(arguments);
    method.result = settled(script_type_of(result));
    if (any_part(result, [](const Value& part) { return is_future(script_type_of(part)); })) {
      obstruct("it returns a future");
    }
    translator.write_return(translator.lifter.lift(result, method.result));
  } catch (const translation::DeadEnd&) {
    obstruct(format("{} always raises, if the arguments that have no annotation are tensors", method.name));
  } catch (const NeedsValue&) {
    obstruct("it needs a value before the program runs");
  } catch (const Error& error) {
    if (error.is_external()) throw;
    obstruct(error.message);
  }
}

Method try_to_translate(Model& model, Part& self, Symbol name) {
  Object& object = self.object.as_object();
  const Ref<Callable> declared = object.find_method(name);
  if (declared && !declared->host_reason().empty()) obstruct(declared->host_reason(), true);
  const Function* function = declared ? declared->definition() : nullptr;
  if (!function || function->parameters.empty() || !is_identifier(name.text())) {
    obstruct(format("{} is not an ordinary method", name));
  }
  CallFrame frame;
  frame.site = function->site.get();
  typed::Method code{name};
  const size_t call_path = mix_hash(mix_hash(0, std::hash<const void*>()(&self)), std::hash<Symbol>()(name));
  Translator translator(model, self, {frame.site, call_path}, code.body);
  translation::Exactness& exactness = translator.context.exactness;

  std::vector<Value> values{translator.adopt(self.object)};
  std::vector<Symbol> keywords;
  const std::vector<Value> defaults = current_defaults(*declared);
  const Value* next_default = defaults.data();
  for (const Parameter& parameter : std::span(function->parameters).subspan(1)) {
    values.push_back(declare_parameter(translator, code, parameter, parameter.has_default ? next_default++ : nullptr));
    if (parameter.kind == Parameter::Kind::KeywordOnly) keywords.push_back(parameter.name);
  }
  // __call__ runs the module's hooks, which so become a part of the saved forward.
  const Ref<Callable> with_hooks = name == "forward" ? object.find_method(Symbol("__call__")) : nullptr;
  if (with_hooks && with_hooks.get() != declared.get()) exactness.mark_inexact();
  translate_body(translator, code, with_hooks ? with_hooks : declared, {values, keywords});
  if (mentions(code.result, Kind::Sequence) || mentions(code.result, Kind::DType)) exactness.mark_inexact();

  Method method;
  method.text = print_method(code, model.types);
  for (size_t i = 0; i < code.parameters.size(); ++i) {
    method.parameters.push_back({code.parameters[i].type, exactness.is_exact_parameter(i)});
  }
  method.result = code.result;
  method.is_exact = exactness.is_exact();
  return method;
}

}  // namespace

const Method& translate_method(Model& model, Part& part, Symbol name) {
  const auto [entry, is_new] = part.methods.try_emplace(name);
  Method& method = entry->second;
  if (!is_new) return method;
  // This is what a recursive call finds while the translation is under way.
  method.obstacle = Obstacle{format("{} calls itself", name), CallFrame::user_site()};
  while (true) {
    try {
      return method = try_to_translate(model, part, name);
    } catch (const Retry& retry) {
      if (retry.everything) throw;
    } catch (const Obstacle& obstacle) {
      method.obstacle = obstacle;
      return method;
    }
  }
}

}  // namespace rl
