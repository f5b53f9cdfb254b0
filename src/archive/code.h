#pragma once

#include <map>
#include <unordered_map>

#include "archive/type_marks.h"
#include "archive/zip.h"
#include "runtime/cycles.h"
#include "script/namespace.h"
#include "script/syntax.h"
#include "vm/instance.h"
#include "vm/script_function.h"

namespace rl {

// An archive's code as it was written, which is how it is saved again.
struct ArchiveSource {
  explicit ArchiveSource(int version) : version(version) {}

  int version;
  std::vector<Ref<const Source>> files;  // named as their records are
  std::vector<Value> constants;          // CONSTANTS.cN
};

// Builds an archive's classes and functions from its source, as they are named. What it builds does not need it.
class CodeLoader {
 public:
  CodeLoader(const Zip& archive, int version);

  // A Class, TupleType, EnumType or ScriptFunction by its qualified name, or None.
  Value find(const std::string& name);
  // Gives a body to every function found so far, and to those that they name. One that cannot be lowered raises when
  // it is called.
  void define_functions();
  // The file and line where the source first has a name, or nothing.
  std::string first_mention(const std::string& name) const;
  void set_constants(std::vector<Value> constants) { source_->constants = std::move(constants); }

 private:
  class Names;
  struct File {
    Ref<const Source> source;
    Suite statements;
    std::unordered_map<std::string, const Stmt*> definitions;  // empty until it is parsed
  };
  struct Undefined {
    Ref<ScriptFunction> function;
    const FunctionSyntax* syntax;
    Ref<Class> owner;  // if it is a method
  };

  Meaning resolve_global(Symbol name);
  Meaning resolve_constant(Symbol name);
  Meaning resolve_member(const std::string& name);
  Value value_of(const Ref<const Source>& source, const Expr& expr);
  std::pair<const Stmt*, Ref<const Source>> definition_of(const std::string& name);
  std::string base_of(const std::string& name);
  // The type, with each named tuple in it turned into a Tuple that keeps the name.
  Type spelled_out(Type type);
  void spell_out(Type& type, int& budget);

  Ref<ScriptFunction> declare(const FunctionSyntax& syntax, Ref<Class> owner);
  void define(const Undefined& undefined);
  Value build_class(const std::string& name, const Stmt& definition, const Ref<const Source>& source);
  Value build_named_tuple(const std::string& name, const Stmt& definition, const Ref<const Source>& source);
  Value build_enum(const std::string& name, const Stmt& definition, const Ref<const Source>& source);

  Made made_;
  std::shared_ptr<ArchiveSource> source_;
  Dialect dialect_;
  TypeUse type_use_ = TypeUse::Sums;
  Ref<Namespace> builtins_;
  Ref<Namespace> globals_;
  std::map<std::string, File> files_;  // by the qualifier of what they define
  std::unordered_map<std::string, Value> built_;
  std::unordered_map<std::string, std::vector<Type>> tuple_fields_;
  std::vector<Undefined> undefined_;
};

}  // namespace rl
