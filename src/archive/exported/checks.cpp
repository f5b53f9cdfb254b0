// A program is only right for the sizes that it was exported for. The file states those in three ways:
//
//   a size of an input      Add(Mul(Integer(2), Symbol('s0', integer=True)), Integer(1))
//   a range                 "2*s0 + 1": {"min_val": 7, "max_val": 121}
//   a guard                 L['x'].size()[0] % 3 != 1
//
// PyTorch evaluates these as Python. We only parse them, and write checks of our own from the forms that we know.
#include "archive/exported/checks.h"

#include <algorithm>
#include <map>

#include "archive/exported/graph.h"
#include "archive/exported/json.h"
#include "archive/loaded_source.h"
#include "runtime/protocol.h"
#include "script/syntax.h"

namespace rl::exported {
namespace {

using Kind = Expr::Kind;

// PyTorch lets sizes of 0 and 1 through, though it has assumed that each is at least 2.
constexpr int64_t kUncheckedMinimum = 2;

constexpr std::string_view kGuardOperators[] = {"+", "-", "*",  "/",  "//", "%",  "**", "<<", ">>", "&",
                                                "|", "^", "==", "!=", "<",  "<=", ">",  ">=", "not"};
constexpr std::string_view kGuardMethods[] = {"size", "stride", "storage_offset", "dim", "numel"};
constexpr std::pair<std::string_view, std::string_view> kGuardNames[] = {
    {"min", "min"},
    {"max", "max"},
    {"abs", "abs"},
    {"int", "int"},
    {"float", "float"},
    {"round", "round"},
    {"inf", "inf"},
    {"math.inf", "inf"},
    {"math.floor", "math.floor"},
    {"math.ceil", "math.ceil"},
    {"math.trunc", "int"},
    {"math.sqrt", "math.sqrt"},
    {"math.log2", "math.log2"},
    {"math.isnan", "math.isnan"},
    {"torch.sym_min", "min"},
    {"torch.sym_max", "max"},
    {"torch.sym_int", "int"},
    {"torch.sym_float", "float"},
    {"torch._sym_sqrt", "math.sqrt"},
};

Expr parsed(const std::string& text) { return parse_expression(make_ref<LoadedSource>("<sizes>", text)); }

// scale * symbol + offset. A constant has no symbol.
struct Linear {
  std::string symbol = {};
  int64_t scale = 0;
  int64_t offset = 0;

  auto operator<=>(const Linear&) const = default;
};
using MaybeLinear = std::optional<Linear>;

MaybeLinear sum_of(const MaybeLinear& a, const MaybeLinear& b) {
  if (!a || !b || (!a->symbol.empty() && !b->symbol.empty())) return std::nullopt;
  Linear sum{a->symbol + b->symbol, a->scale + b->scale};
  return __builtin_add_overflow(a->offset, b->offset, &sum.offset) ? MaybeLinear() : sum;
}

MaybeLinear product_of(const MaybeLinear& a, const MaybeLinear& b) {
  if (!a || !b || (!a->symbol.empty() && !b->symbol.empty())) return std::nullopt;
  const Linear& term = a->symbol.empty() ? *b : *a;
  const int64_t factor = a->symbol.empty() ? a->offset : b->offset;
  Linear product{term.symbol};
  const bool overflows = __builtin_mul_overflow(term.scale, factor, &product.scale) ||
                         __builtin_mul_overflow(term.offset, factor, &product.offset);
  return overflows || factor == 0 ? MaybeLinear() : product;
}

// It reads both ways of writing one: with calls, and with operators.
MaybeLinear linear_form(const Expr& expr) {
  guard_stack();
  const std::vector<Expr>& parts = expr.parts;
  const auto negated = [](const Expr& part) { return product_of(linear_form(part), Linear{.offset = -1}); };
  if (expr.kind == Kind::Name) return Linear{expr.name.text(), 1};
  if (expr.kind == Kind::Literal && expr.value.is_int()) return Linear{.offset = expr.value.as_int()};
  if (expr.kind == Kind::Unary && expr.name == "-") return negated(parts[0]);
  if (expr.kind == Kind::Binary && expr.name == "+") return sum_of(linear_form(parts[0]), linear_form(parts[1]));
  if (expr.kind == Kind::Binary && expr.name == "-") return sum_of(linear_form(parts[0]), negated(parts[1]));
  if (expr.kind == Kind::Binary && expr.name == "*") return product_of(linear_form(parts[0]), linear_form(parts[1]));
  if (expr.kind != Kind::Call || parts.size() < 2) return std::nullopt;
  const std::string callee = dotted_name(parts[0]);
  if (callee == "Symbol" && parts[1].value.is_str() && !parts[1].value.as_str().empty()) {
    return Linear{parts[1].value.as_str(), 1};
  }
  if (callee != "Integer" && callee != "Add" && callee != "Mul") return std::nullopt;
  MaybeLinear whole = linear_form(parts[1]);
  for (const Expr& part : std::span(parts).subspan(2)) {
    whole = callee == "Mul" ? product_of(whole, linear_form(part)) : sum_of(whole, linear_form(part));
  }
  return whole;
}

// A size of an input, or an input that is an int.
struct Size {
  std::string path;
  std::string variable;
  Linear form;
};

class CheckWriter {
 public:
  CheckWriter(Writer& out, const Value& program) : out_(out), graph_(field(field(program, "graph_module"), "graph")) {
    for (const auto& [text, range] : field(program, "range_constraints").as_dict().entries()) {
      if (const MaybeLinear form = linear_form(parsed(text.as_str()))) ranges_[*form] = range;
    }
  }

  void check_input(const Input& input, const Value& argument) {
    const auto& [path, variable] = input;
    variables_[path] = variable;
    if (const std::optional<Value> constant = constant_in(argument)) {
      const std::string wanted = literal(*constant);
      const std::string differs = constant->is_none() ? variable + " is not None"
                                  : wanted == "nan"   ? format("{0} == {0}", variable)
                                                      : format("{} != {}", variable, wanted);
      return require_not(differs, format("{} == {}", path, repr(*constant)), variable);
    }
    const std::string type = annotation_of(argument);
    if (type != "Tensor" && type != "int") {
      fail_as(kUnsupported, "the input {} is of the kind '{}', which is not supported", path, Variant(argument).kind);
    }
    out_.raise_if(format("not isinstance({}, {})", variable, type), "TypeError",
                  literal(format("{} must be {}", path, type == "int" ? "an int" : "a tensor")));
    const std::string name = name_in(argument);
    if (type == "int") return note_size(path, variable, field(field(graph_, "sym_int_values"), name.c_str()));
    const std::vector<Value>& sizes = list_field(field(field(graph_, "tensor_values"), name.c_str()), "sizes");
    const std::string rank = format("torch.dim({})", variable);
    require_not(format("{} != {}", rank, sizes.size()), format("{}.dim() == {}", path, sizes.size()), rank);
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      note_size(format("{}.size()[{}]", path, axis), format("torch.size({}, {})", variable, axis), sizes[axis]);
    }
  }

  // The first size that has a symbol tells its value, and the others must agree. A bare symbol tells it best.
  void check_dynamic_sizes() {
    std::ranges::stable_partition(sizes_,
                                  [](const Size& size) { return size.form.scale == 1 && size.form.offset == 0; });
    std::map<std::string, std::pair<std::string, std::string>> roots;  // each one's variable, and its text for errors
    for (const auto& [path, code, form] : sizes_) {
      const std::string scale = literal(form.scale);
      const std::string offset = literal(form.offset);
      const auto [root, is_new] = roots.try_emplace(form.symbol);
      auto& [variable, text] = root->second;
      if (is_new) {
        text = form.offset == 0 ? path : format("({} - {})", path, offset);
        if (form.scale != 1) {
          require_not(format("({} - {}) % {} != 0", code, offset, scale), format("{} % {} == 0", text, scale), code);
          text = format("({} // {})", text, scale);
        }
        const bool is_bare = form.scale == 1 && form.offset == 0;
        variable = out_.assign(form.symbol, is_bare ? code : format("({} - {}) // {}", code, offset, scale));
      } else {
        const auto applied = [&](const std::string& to) {
          return format("{}{}{}", form.scale == 1 ? "" : scale + " * ", to, form.offset == 0 ? "" : " + " + offset);
        };
        require_not(format("{} != {}", code, applied(variable)), format("{} == {}", path, applied(text)), code);
      }
      check_range(path, code, form);
    }
  }

  void check_guard(const std::string& guard) {
    try {
      const std::string holds = guard_code(parsed(guard));
      out_.raise_if("not " + holds, "AssertionError", literal("Guard failed: " + guard));
    } catch (const Error& error) {
      if (error.type != kUnsupported) throw;
      out_.refuse(format("the guard {} is not supported", guard));
    }
  }

 private:
  void require_not(const std::string& fault, const std::string& rule, const std::string& found) {
    out_.raise_if(fault, "AssertionError",
                  format("{} + str({})", literal("Guard failed: " + rule + ", but it is "), found));
  }

  void note_size(const std::string& path, const std::string& code, const Value& size) {
    const auto [kind, value] = Variant(size);
    const MaybeLinear form =
        kind == "as_int" ? Linear{.offset = value.as_int()} : linear_form(parsed(text_field(value, "expr_str")));
    // Any other form comes of a guard, which is checked as such.
    if (!form) return;
    if (!form->symbol.empty()) return sizes_.push_back({path, code, *form});
    require_not(format("{} != {}", code, literal(form->offset)), format("{} == {}", path, form->offset), code);
  }

  void check_range(const std::string& path, const std::string& code, const Linear& form) {
    const auto range = ranges_.find(form);
    if (range == ranges_.end()) return;
    if (const Value least = optional_field(range->second, "min_val");
        !least.is_none() && least.as_int() > kUncheckedMinimum) {
      require_not(format("{} < {}", code, least.as_int()), format("{} >= {}", path, least.as_int()), code);
    }
    if (const Value most = optional_field(range->second, "max_val"); !most.is_none()) {
      require_not(format("{} > {}", code, most.as_int()), format("{} <= {}", path, most.as_int()), code);
    }
  }

  // As Input::path spells it. Empty unless the expression leads from L to an input or to a container of them.
  // If it `is_variadic`, it starts with an item of *args or **kwargs, which is an argument of its own to us.
  static std::string path_in(const Expr& expr, bool is_variadic) {
    guard_stack();
    if (expr.kind != Kind::Attribute && expr.kind != Kind::Subscript) return "";
    const Expr& whole = expr.parts[0];
    const std::string owner = path_in(whole, is_variadic);
    if (expr.kind == Kind::Attribute) return owner.empty() ? "" : owner + "." + expr.name.text();
    if (expr.parts[1].kind != Kind::Literal) return "";
    const Value& key = expr.parts[1].value;
    if (whole.kind == Kind::Name) return whole.name == "L" && key.is_str() ? key.as_str() : "";
    if (owner.empty()) return "";
    if (!is_variadic || whole.parts[0].kind != Kind::Name) return format("{}[{}]", owner, literal(key));
    return key.is_str() ? key.as_str() : format("{}_{}", owner, literal(key));
  }

  std::string guard_code(const Expr& expr) {
    guard_stack();
    const std::vector<Expr>& parts = expr.parts;
    for (const bool is_variadic : {false, true}) {
      if (const auto input = variables_.find(path_in(expr, is_variadic)); input != variables_.end()) {
        return input->second;
      }
    }
    const bool has_known_operator = std::ranges::count(kGuardOperators, expr.name.text()) > 0;
    const auto part = [&](size_t index) { return guard_code(parts[index]); };
    switch (expr.kind) {
      case Kind::Literal: return literal(expr.value);
      case Kind::Subscript: return format("{}[{}]", part(0), part(1));
      case Kind::And: return format("({} and {})", part(0), part(1));
      case Kind::Or: return format("({} or {})", part(0), part(1));
      case Kind::Conditional: return format("({} if {} else {})", part(1), part(0), part(2));
      case Kind::Unary:
        if (has_known_operator) return format("({} {})", expr.name, part(0));
        break;
      case Kind::Binary:
        if (expr.name == "**") return format("pow({}, {})", part(0), part(1));
        if (has_known_operator) return format("({} {} {})", part(0), expr.name, part(1));
        break;
      case Kind::Compare:
        if (parts.size() == 2 && std::ranges::count(kGuardOperators, parts[1].name.text()) > 0) {
          return format("({} {} {})", part(0), parts[1].name, guard_code(parts[1].parts[0]));
        }
        break;
      case Kind::Call: {
        std::vector<std::string> arguments;
        for (size_t i = 1; i < parts.size(); ++i) arguments.push_back(part(i));
        return format("{}({})", part(0), join(arguments));
      }
      default:
        for (const auto& [known, code] : kGuardNames) {
          if (dotted_name(expr) == known) return std::string(code);
        }
        if (expr.kind == Kind::Attribute && std::ranges::count(kGuardMethods, expr.name.text()) > 0) {
          return format("{}.{}", part(0), expr.name);
        }
    }
    throw_error(kUnsupported, "a guard has an unknown form");
  }

  Writer& out_;
  const Value& graph_;
  std::map<Linear, Value> ranges_;
  std::vector<Size> sizes_;
  std::unordered_map<std::string, std::string> variables_;  // by the paths of the inputs
};

}  // namespace

void write_checks(Writer& out, const Value& program, std::span<const Input> inputs, std::span<const Value> arguments) {
  CheckWriter checks(out, program);
  for (size_t i = 0; i < inputs.size(); ++i) checks.check_input(inputs[i], arguments[i]);
  checks.check_dynamic_sizes();
  const Value guards = optional_field(program, "guards_code");
  if (guards.is_none()) return;
  for (const Value& guard : guards.items()) checks.check_guard(guard.as_str());
}

std::string annotation_of(const Value& argument) {
  if (const std::optional<Value> constant = constant_in(argument)) return type_name(*constant);
  const std::string kind = Variant(argument).kind;
  if (kind == "as_sym_int") return "int";
  if (kind == "as_sym_float") return "float";
  if (kind == "as_sym_bool") return "bool";
  return kind == "as_tensor" ? "Tensor" : "Any";
}

}  // namespace rl::exported
