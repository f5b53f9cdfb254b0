#include "archive/code.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "archive/devices.h"
#include "archive/enum.h"
#include "archive/hooks.h"
#include "archive/loaded_source.h"
#include "archive/native_classes.h"
#include "archive/source_text.h"
#include "runtime/protocol.h"
#include "runtime/refusal.h"
#include "runtime/script_versions.h"
#include "script/lexer.h"
#include "script/lower.h"

namespace rl {
namespace {

constexpr std::string_view kCodeFolder = "code/";
constexpr std::string_view kSuffix = ".py";
// Named tuples that hold each other could spell out to any size.
constexpr int kMaxTypeParts = 4096;

// Takes any arguments, and raises.
Function raising(const FunctionSyntax& syntax, bool is_method, const Error& error) {
  Function function;
  function.name = syntax.name;
  function.site = make_ref<Site>(syntax.source, syntax.span, syntax.name);
  function.is_method = is_method;
  if (is_method) function.parameters.push_back({Symbol("self")});
  function.parameters.push_back({Symbol("args"), Parameter::Kind::Rest});
  function.parameters.push_back({Symbol("kwargs"), Parameter::Kind::Keywords});
  for (size_t i = 0; i < function.parameters.size(); ++i) function.body.parameters.push_back(function.add_var());
  const Ref<const Site> site = error.stack.empty() ? function.site : error.stack.front();
  const Var exception = function.add_var();
  const Value thrown = make_ref<Exception>(Error(kUnsupported, error.message, {}));
  function.body.instructions.push_back({.op = Op::Constant, .outputs = {exception}, .site = site, .constant = thrown});
  function.body.instructions.push_back({.op = Op::Raise, .inputs = {exception}, .site = site});
  return function;
}

// A method that held its own class would keep it alive for ever, so it asks its receiver instead.
void take_class_from_receiver(Function& method, const Class& owner, const Operator* type_operator) {
  if (!type_operator || method.body.parameters.empty()) return;
  for_each_instruction(method.body, [&](Instruction& instruction) {
    if (instruction.op != Op::Constant || instruction.constant.identity() != &owner) return;
    instruction.op = Op::Operator;
    instruction.target = type_operator;
    instruction.inputs = {method.body.parameters[0]};
    instruction.constant = {};
  });
}

std::vector<Symbol> symbols_of(const Value& names) {
  std::vector<Symbol> symbols;
  for (const Value& name : names.items()) symbols.emplace_back(name.as_str());
  return symbols;
}

// Hooks are written among the methods, but are none.
std::vector<Ref<Callable>> take_hooks(Class& type, const std::vector<Symbol>& names) {
  std::vector<Ref<Callable>> hooks;
  for (const Symbol& name : names) {
    hooks.push_back(type.method(name));
    if (!hooks.back()) fail("class {} lacks its hook '{}'", type.name(), name);
    std::erase(type.declared.methods, name);
  }
  return hooks;
}

void make_callable(Class& module, const std::vector<Symbol>& pre_hooks, const std::vector<Symbol>& hooks) {
  Ref<Callable> entry = module.method(Symbol("forward"));
  if (!entry) return;
  if (!pre_hooks.empty() || !hooks.empty()) {
    entry = make_ref<HookedForward>(take_hooks(module, pre_hooks), entry, take_hooks(module, hooks));
  }
  module.methods.emplace(Symbol("__call__"), std::move(entry));
}

// The source subscripts a ModuleList or a ModuleDict of an interface, though the class has no method for that.
void make_subscriptable(Class& module) {
  if (module.method(Symbol("forward")) && !module.declared.find(Symbol("0"))) return;
  module.methods.emplace(Symbol("__getitem__"), find_operator("prim::ModuleContainerIndex").as_callable());
}

std::vector<std::string> code_records(const Zip& archive) {
  std::vector<std::string> records = archive.names_under(std::string(kCodeFolder));
  // No class can be named by a path that climbs, and saving must not pass one on to whoever unzips.
  std::erase_if(records, [](const std::string& name) {
    return !name.ends_with(kSuffix) || name.find("..") != std::string::npos;
  });
  uint64_t bytes = 0;
  for (const std::string& record : records) bytes += archive.size_of(record);
  check_source_size("the archive's code", bytes);
  return records;
}

}  // namespace

class CodeLoader::Names final : public Namespace {
 public:
  explicit Names(std::function<Meaning(Symbol)> look_up) : look_up_(std::move(look_up)) {}

  Meaning resolve(Symbol name) override { return look_up_(name); }

 private:
  std::function<Meaning(Symbol)> look_up_;
};

CodeLoader::CodeLoader(const Zip& archive, int version)
    : source_(std::make_shared<ArchiveSource>(version)),
      dialect_{.archive_version = version},
      globals_(make_ref<Names>([this](Symbol name) { return resolve_global(name); })) {
  // All are read now, so that a damaged one stops the loading and not some later call.
  for (const std::string& record : code_records(archive)) {
    std::string qualifier = record.substr(kCodeFolder.size(), record.size() - kCodeFolder.size() - kSuffix.size());
    std::ranges::replace(qualifier, '/', '.');
    const Ref<const Source> source = make_ref<LoadedSource>(record, text_of(*archive.read(record)));
    source_->files.push_back(source);
    if (!leads_to_native_class(qualifier)) files_[qualifier].source = source;
    if (version == kNewestArchiveVersion && is_own_source(source->text)) dialect_.archive_version = kOwnScriptVersion;
    type_use_ = std::max(type_use_, type_use_of(source->text));
  }
  builtins_ = builtin_namespace(dialect_);
  files_[std::string(kPackedWeightsPackage)].source = packed_weights_source();
}

Meaning CodeLoader::resolve_global(Symbol name) {
  if (name == "__torch__") return resolve_member(name.text());
  if (name != "CONSTANTS") return builtins_->resolve(name);
  return Meaning::package(make_ref<Names>([this](Symbol member) { return resolve_constant(member); }));
}

Meaning CodeLoader::resolve_constant(Symbol name) {
  const std::string& text = name.text();
  const std::vector<Value>& constants = source_->constants;
  size_t index = constants.size();
  if (text.starts_with('c')) std::from_chars(text.data() + 1, text.data() + text.size(), index);
  return index < constants.size() ? Meaning::constant(constants[index]) : Meaning{};
}

// One name may be both a definition and a package: a class's hooks are in a file that is named after it.
Meaning CodeLoader::resolve_member(const std::string& name) {
  // Source may name a native class in a branch that never runs.
  if (is_missing_class(name)) return Meaning::constant(make_ref<Refusal>(why_missing(name)));
  const Value definition = find(name);
  const auto inner = files_.lower_bound(name + ".");
  const bool is_package = files_.contains(name) || (inner != files_.end() && inner->first.starts_with(name + ".")) ||
                          leads_to_native_class(name);
  Ref<Namespace> members;
  if (is_package) {
    members = make_ref<Names>([=, this](Symbol part) { return resolve_member(name + "." + part.text()); });
  }
  if (!definition.is_none()) return Meaning::constant(definition, members);
  return members ? Meaning::package(members) : Meaning{};
}

Value CodeLoader::value_of(const Ref<const Source>& source, const Expr& expr) {
  if (expr.kind == Expr::Kind::Literal) return expr.value;
  const bool is_list = expr.kind == Expr::Kind::List;
  if (!is_list && expr.kind != Expr::Kind::Tuple) return evaluate(lower_expression(source, expr, *globals_, dialect_));
  // Classes are full of lists of names and tuples of sizes, which need no interpreter.
  std::vector<Value> items;
  items.reserve(expr.parts.size());
  for (const Expr& part : expr.parts) items.push_back(value_of(source, part));
  return is_list ? Value::list(std::move(items)) : Value::tuple(std::move(items));
}

std::pair<const Stmt*, Ref<const Source>> CodeLoader::definition_of(const std::string& name) {
  const size_t dot = name.rfind('.');
  const auto entry = dot == std::string::npos ? files_.end() : files_.find(name.substr(0, dot));
  if (entry == files_.end()) return {};
  File& file = entry->second;
  if (file.statements.empty()) {
    file.source = as_python(file.source);
    file.statements = parse_module(file.source);
    for (const Stmt& statement : file.statements) {
      if (statement.kind == Stmt::Kind::Class) file.definitions[statement.name.text()] = &statement;
      if (statement.kind == Stmt::Kind::Def) file.definitions[statement.function->name.text()] = &statement;
    }
  }
  const auto found = file.definitions.find(name.substr(dot + 1));
  return {found == file.definitions.end() ? nullptr : found->second, file.source};
}

std::string CodeLoader::base_of(const std::string& name) {
  const Stmt* definition = definition_of(name).first;
  return !definition || definition->parts.empty() ? "" : dotted_name(definition->parts[0]);
}

Value CodeLoader::find(const std::string& name) {
  if (const auto known = built_.find(name); known != built_.end()) return known->second;
  const auto [found, source] = definition_of(name);
  if (!found) return {};

  const RecursionGuard guard;
  const Stmt& definition = *found;
  const std::string base = base_of(name);
  Value value = definition.kind == Stmt::Kind::Def ? Value(declare(*definition.function, nullptr))
                : base == "NamedTuple"             ? build_named_tuple(name, definition, source)
                : base == "Enum"                   ? build_enum(name, definition, source)
                                                   : build_class(name, definition, source);
  built_[name] = value;
  made_.add(value);
  return value;
}

std::string CodeLoader::first_mention(const std::string& name) const {
  for (const Ref<const Source>& file : source_->files) {
    if (const size_t at = file->text.find(name); at != std::string::npos) {
      return format("{}:{}", file->name, std::ranges::count(file->text.substr(0, at), '\n') + 1);
    }
  }
  return "";
}

Value CodeLoader::build_class(const std::string& name, const Stmt& definition, const Ref<const Source>& source) {
  auto type = make_ref<Class>(name);
  type->source = source_;
  Outline& outline = type->declared;
  outline.class_name = name;
  outline.is_module = !definition.parts.empty() && dotted_name(definition.parts[0]) == "Module";
  std::vector<Symbol> parameters;
  std::vector<Symbol> buffers;
  std::vector<Symbol> pre_hooks;
  std::vector<Symbol> hooks;
  for (const Stmt& statement : definition.suites[0]) {
    const std::vector<Expr>& parts = statement.parts;
    if (statement.kind == Stmt::Kind::Def) {
      type->methods[statement.function->name] = declare(*statement.function, type);
      outline.methods.push_back(statement.function->name);
    } else if (statement.kind == Stmt::Kind::Annotated && parts[0]) {
      type->constants[parts[1].name] = value_of(source, parts[0]);
      outline.members.push_back({parts[1].name, Outline::Role::Constant});
    } else if (statement.kind == Stmt::Kind::Annotated) {
      outline.members.push_back({.name = parts[1].name, .declared = type_from_annotation(parts[2])});
    } else if (statement.kind == Stmt::Kind::Assign && parts[1].kind == Expr::Kind::Subscript) {
      // __annotations__["0"] = type
      outline.members.push_back(
          {.name = Symbol(parts[1].parts[1].value.as_str()), .declared = type_from_annotation(parts[0])});
    } else if (statement.kind == Stmt::Kind::Assign) {
      const std::string target = dotted_name(parts[1]);
      if (target == "__parameters__") parameters = symbols_of(value_of(source, parts[0]));
      if (target == "__buffers__") buffers = symbols_of(value_of(source, parts[0]));
      if (target == "__forward_pre_hooks__") pre_hooks = symbols_of(value_of(source, parts[0]));
      if (target == "__forward_hooks__") hooks = symbols_of(value_of(source, parts[0]));
    } else if (statement.kind != Stmt::Kind::Pass) {
      fail_at(source, statement.span, "this statement does not belong in a class of an archive");
    }
  }
  for (Outline::Member& member : outline.members) {
    if (std::ranges::count(parameters, member.name) > 0) member.role = Outline::Role::Parameter;
    if (std::ranges::count(buffers, member.name) > 0) member.role = Outline::Role::Buffer;
    member.declared = spelled_out(std::move(member.declared));
  }
  if (outline.is_module) {
    make_callable(*type, pre_hooks, hooks);
    make_subscriptable(*type);
  }
  define_autocast(*type);
  return type;
}

Value CodeLoader::build_named_tuple(const std::string& name, const Stmt& definition, const Ref<const Source>& source) {
  std::vector<Symbol> fields;
  std::vector<Type> types;
  std::vector<Value> defaults;
  for (const Stmt& statement : definition.suites[0]) {
    if (statement.kind != Stmt::Kind::Annotated) continue;
    fields.push_back(statement.parts[1].name);
    types.push_back(type_from_annotation(statement.parts[2]));
    if (statement.parts[0]) {
      defaults.push_back(value_of(source, statement.parts[0]));
    } else if (!defaults.empty()) {
      fail_at(source, statement.span, "a field with no default follows one that has a default");
    }
  }
  tuple_fields_[name] = std::move(types);
  return make_ref<TupleType>(name, std::move(fields), std::move(defaults));
}

Value CodeLoader::build_enum(const std::string& name, const Stmt& definition, const Ref<const Source>& source) {
  auto type = make_ref<EnumType>(name);
  for (const Stmt& statement : definition.suites[0]) {
    if (statement.kind == Stmt::Kind::Assign) type->add(statement.parts[1].name, value_of(source, statement.parts[0]));
  }
  return type;
}

void CodeLoader::spell_out(Type& type, int& budget) {
  const RecursionGuard guard;
  if (--budget < 0) fail("a type has more than {} parts", kMaxTypeParts);
  if (type.kind == Type::Kind::Class && base_of(type.name) == "NamedTuple") {
    find(type.name);
    type = {Type::Kind::Tuple, tuple_fields_.at(type.name), type.name};
    type.fields = find(type.name).object_as<TupleType>()->fields;
  }
  for (Type& item : type.items) spell_out(item, budget);
}

Type CodeLoader::spelled_out(Type type) {
  int budget = kMaxTypeParts;
  spell_out(type, budget);
  return type;
}

Ref<ScriptFunction> CodeLoader::declare(const FunctionSyntax& syntax, Ref<Class> owner) {
  auto function = make_ref<ScriptFunction>(syntax.name.text());
  undefined_.push_back({function, &syntax, std::move(owner)});
  return function;
}

void CodeLoader::define(const Undefined& undefined) {
  const auto& [target, syntax, owner] = undefined;
  const auto is_method = static_cast<bool>(owner);
  try {
    Function function = lower_function(*syntax, *globals_, dialect_, is_method);
    if (is_method) take_class_from_receiver(function, *owner, builtins_->resolve(Symbol("type")).op);
    follow_arguments_device(function);
    for (Parameter& parameter : function.parameters) parameter.type = spelled_out(std::move(parameter.type));
    mark_container_types(function, type_use_);
    std::vector<Value> defaults;
    for (const ParameterSyntax& parameter : syntax->parameters) {
      if (parameter.default_value) defaults.push_back(value_of(syntax->source, parameter.default_value));
    }
    target->define(std::move(function), std::move(defaults), true);
  } catch (const Error& error) {
    if (error.is_external() || error.host_exception) throw;
    target->define(raising(*syntax, is_method, error), {}, false);
  }
}

void CodeLoader::define_functions() {
  while (!undefined_.empty()) {
    const Undefined next = std::move(undefined_.back());
    undefined_.pop_back();
    define(next);
  }
}

}  // namespace rl
