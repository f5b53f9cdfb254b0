#include "api/compilation_unit.h"

#include <unordered_map>

#include "script/lower.h"

namespace rl {
namespace {

// Our operators, and what torch.nn has written in Python over them.
class TorchPackage final : public Namespace {
 public:
  explicit TorchPackage(Ref<Namespace> host) : host_(std::move(host)) {}

  Meaning resolve(Symbol name) override { return (name == "nn" ? host_ : operators_)->resolve(name); }

 private:
  Ref<Namespace> host_;
  Ref<Namespace> operators_ = builtin_namespace()->resolve(Symbol("torch")).members;
};

class UnitNamespace final : public Namespace {
 public:
  UnitNamespace(Ref<Namespace> host_torch, Ref<Namespace> caller)
      : host_torch_(std::move(host_torch)), caller_(std::move(caller)) {}

  Meaning resolve(Symbol name) override {
    if (const auto function = functions.find(name); function != functions.end()) {
      return Meaning::constant(function->second);
    }
    if (host_torch_ && name == "torch") return Meaning::package(make_ref<TorchPackage>(host_torch_));
    if (host_torch_ && name == "F") return host_torch_->resolve(Symbol("nn")).members->resolve(Symbol("functional"));
    Meaning builtin = builtins_->resolve(name);
    return caller_ && builtin.kind == Meaning::Kind::Undefined ? caller_->resolve(name) : builtin;
  }

  std::unordered_map<Symbol, Ref<ScriptFunction>> functions;

 private:
  Ref<Namespace> host_torch_;
  Ref<Namespace> caller_;
  Ref<Namespace> builtins_ = builtin_namespace();
};

bool is_ignorable(const Stmt& statement) {
  return statement.kind == Stmt::Kind::Pass || statement.kind == Stmt::Kind::Import ||
         (statement.kind == Stmt::Kind::Expression && statement.parts[0].kind == Expr::Kind::Literal);
}

}  // namespace

CompilationUnit::~CompilationUnit() {
  for (const Ref<ScriptFunction>& function : functions_) function->undefine();
}

void CompilationUnit::define(std::string_view source, const Meaning& host_torch, Ref<Namespace> caller) {
  const Ref<const Source> text = make_ref<Source>("<string>", source);
  Suite statements = parse_module(text);
  std::erase_if(statements, is_ignorable);
  UnitNamespace globals(host_torch.members, std::move(caller));
  for (const Ref<ScriptFunction>& function : functions_) globals.functions[Symbol(function->name())] = function;
  for (const Stmt& statement : statements) {
    if (statement.kind != Stmt::Kind::Def) {
      fail_at(text, statement.span, "a compilation unit holds only function definitions");
    }
    if (!statement.function->decorators.empty()) {
      fail_at(text, statement.span, "a function in a compilation unit cannot have decorators");
    }
    if (!globals.functions.try_emplace(statement.name, make_ref<ScriptFunction>(statement.name.text())).second) {
      fail_at(text, statement.span, format("the function {} is already defined", statement.name));
    }
  }

  std::vector<std::pair<Function, std::vector<Value>>> lowered;
  for (const Stmt& statement : statements) {
    std::vector<Value> defaults;
    for (const ParameterSyntax& parameter : statement.function->parameters) {
      if (parameter.default_value) {
        defaults.push_back(evaluate(lower_expression(text, parameter.default_value, globals)));
      }
    }
    lowered.emplace_back(lower_function(*statement.function, globals), std::move(defaults));
  }
  const size_t first = functions_.size();
  for (auto& [function, defaults] : lowered) {
    functions_.push_back(globals.functions[function.name]);
    functions_.back()->define(std::move(function), std::move(defaults), optimize_);
  }
  for (const Ref<ScriptFunction>& function : std::span(functions_).subspan(first)) function->optimized();
}

}  // namespace rl
