#pragma once

#include <memory>
#include <vector>

#include "base/source.h"
#include "ir/function.h"

// The syntax tree of Python's grammar.
namespace rl {

struct FunctionSyntax;

struct Expr {
  enum class Kind : uint8_t {
    Absent,         // an optional part that is not there
    Name,           // name
    Literal,        // value
    Attribute,      // parts[0].name
    Subscript,      // parts[0][parts[1]]
    Slice,          // parts[0]:parts[1]:parts[2]
    Call,           // parts[0](parts[1]...)
    Keyword,        // name=parts[0], in a call
    Starred,        // *parts[0]
    DoubleStarred,  // **parts[0]
    Unary,          // name parts[0], where name is the operator's token
    Binary,         // parts[0] name parts[1]
    Compare,        // parts[0], then a Unary for each further operator and operand
    And,            // parts[0] and parts[1]
    Or,             // parts[0] or parts[1]
    Conditional,    // parts[1] if parts[0] else parts[2]
    Tuple,          // parts
    List,           // parts
    Set,            // parts
    Dict,           // parts, each a Pair or a DoubleStarred
    Pair,           // parts[0]: parts[1]
    Comprehension,  // parts[0], then Clauses; name is "list", "set", "dict" or "generator"
    Clause,         // for parts[0] in parts[1] if parts[2]...
    Lambda,         // function
    Walrus,         // name := parts[0]
    Joined,         // an f-string: Literals and Fields
    Field,          // {parts[0]!name:parts[1]}
    Yield,          // parts[0], which may be absent; name is "from" or nothing
    Builtin,        // the operator called name, in syntax that the compiler has made
    Unsupported,    // name says what it is
  };

  explicit operator bool() const { return kind != Kind::Absent; }

  Kind kind = Kind::Absent;
  Span span = {};
  std::vector<Expr> parts = {};
  Symbol name = {};
  Value value = {};
  std::shared_ptr<const FunctionSyntax> function = nullptr;
};

struct Stmt;
using Suite = std::vector<Stmt>;

struct Stmt {
  enum class Kind : uint8_t {
    Expression,  // parts[0]
    Assign,      // parts[1] = parts[2] = ... = parts[0]
    Annotated,   // parts[1]: parts[2] = parts[0]; the value may be absent
    Augmented,   // parts[0] name= parts[1]
    Return,      // parts[0], which may be absent
    Raise,       // parts[0], which may be absent
    Assert,      // parts[0], parts[1]
    Delete,      // parts
    Pass,
    Break,
    Continue,
    Global,       // parts
    Nonlocal,     // parts
    If,           // parts[0]: suites[0] else suites[1]
    While,        // parts[0]: suites[0] else suites[1]
    For,          // parts[0] in parts[1]: suites[0] else suites[1]
    With,         // parts[0] as parts[1]: suites[0]
    Try,          // suites: body, Handlers, else, finally
    Handler,      // except parts[0] as name: suites[0]
    Def,          // function
    Class,        // class name(parts): suites[0]
    Import,       // parts are the Names that it binds, each with its dotted path as its value
    TypeAlias,    // type name = ...
    Unsupported,  // name says what it is, and parts are the Names that it binds
  };

  Kind kind;
  Span span = {};
  std::vector<Expr> parts = {};
  std::vector<Suite> suites = {};
  Symbol name = {};
  std::shared_ptr<const FunctionSyntax> function = nullptr;
};

struct ParameterSyntax {
  Symbol name;
  Parameter::Kind kind;
  Expr annotation;
  Expr default_value;
};

struct FunctionSyntax {
  Ref<const Source> source;
  Span span;
  Symbol name;
  std::vector<ParameterSyntax> parameters;
  Expr returns;
  std::vector<Expr> decorators;
  Suite body;
  std::vector<Symbol> type_parameters = {};
};

// The source may be indented as a whole, as a method's is.
Suite parse_module(const Ref<const Source>& source);
Expr parse_expression(const Ref<const Source>& source);

// "a.b.c" for a chain of attributes on a name, and "" for anything else.
std::string dotted_name(const Expr& expr);
// What an annotation says. What it cannot tell is Any, and an unknown name is a Class.
Type type_from_annotation(const Expr& annotation);
// The same from text, in which NamedTuple["Pair", {"a": int, "b": int}] spells out a named tuple.
Type parse_type(std::string_view text);

}  // namespace rl
