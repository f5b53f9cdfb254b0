#include "script/namespace.h"

#include <limits>
#include <numbers>

#include "runtime/complex_number.h"
#include "runtime/exceptions.h"
#include "runtime/typed_number.h"

namespace rl {
namespace {

// The builtins whose operators are not prim::<name>.
constexpr std::pair<std::string_view, std::string_view> kRenamedBuiltins[] = {
    {"len", "aten::len"},   {"int", "aten::Int"},       {"float", "aten::Float"},
    {"bool", "aten::Bool"}, {"str", "aten::str"},       {"list", "aten::list"},
    {"dict", "aten::dict"}, {"Tensor", "aten::Tensor"}, {"complex", "aten::Complex"},
};

constexpr std::string_view kBuiltins[] = {
    "abs",           "all",       "annotate",   "any",   "callable", "chr",
    "divmod",        "enumerate", "filter",     "fork",  "format",   "getattr",
    "hasattr",       "hash",      "isinstance", "iter",  "map",      "max",
    "min",           "next",      "ord",        "pow",   "print",    "range",
    "repr",          "reversed",  "round",      "set",   "setattr",  "slice",
    "sorted",        "sum",       "super",      "tuple", "type",     "unchecked_cast",
    "uninitialized", "wait",      "zip",        "ascii", "bin",      "oct",
    "hex",           "id",        "delattr",
};

constexpr std::pair<std::string_view, double> kReals[] = {
    {"inf", std::numeric_limits<double>::infinity()},
    {"nan", std::numeric_limits<double>::quiet_NaN()},
    {"pi", std::numbers::pi},
    {"tau", 2 * std::numbers::pi},
    {"e", std::numbers::e},
};

// Where the members of each package are found among the operators.
constexpr std::pair<std::string_view, std::string_view> kPackages[] = {
    {"torch", "aten::"},
    {"torch.jit", "prim::"},
    {"math", "math::"},
    {"torch.linalg", "aten::linalg_"},
    {"ops", ""},
    {"torch.special", "aten::special_"},
    {"torch.fft", "aten::fft_"},
    {"torch.autograd", "aten::"},
    {"torch.ops", ""},
};

template <class Table>
auto look_up(const Table& table, std::string_view name) -> std::optional<decltype(table[0].second)> {
  for (const auto& [key, value] : table) {
    if (key == name) return value;
  }
  return std::nullopt;
}

class Package final : public Namespace {
 public:
  Package(std::string path, std::string prefix, Dialect dialect)
      : path_(std::move(path)), prefix_(std::move(prefix)), dialect_(dialect) {}

  Meaning resolve(Symbol symbol) override {
    const std::string& name = symbol.text();
    const std::string path = path_ + "." + name;
    if (prefix_.empty()) return Meaning::package(make_ref<Package>(path, name + "::", dialect_));
    if (const auto prefix = look_up(kPackages, path)) {
      return Meaning::package(make_ref<Package>(path, std::string(*prefix), dialect_));
    }
    // In an archive, every torch.x is an operator.
    if (path_ == "torch" && dialect_.archive_version == 0) {
      if (const std::optional<DType> dtype = dtype_named(name)) return Meaning::constant(*dtype);
      if (const std::optional<Value> constant = torch_constant(name)) return Meaning::constant(*constant);
    }
    if (const auto real = look_up(kReals, name); real && (path_ == "torch" || path_ == "math")) {
      return Meaning::constant(*real);
    }
    return Meaning::of(find_operator(prefix_ + name, dialect_));
  }

 private:
  std::string path_;
  std::string prefix_;
  Dialect dialect_;
};

class Builtins final : public Namespace {
 public:
  explicit Builtins(Dialect dialect) : dialect_(dialect) {}

  Meaning resolve(Symbol symbol) override {
    const std::string& name = symbol.text();
    if (const auto prefix = look_up(kPackages, name)) {
      return Meaning::package(make_ref<Package>(name, std::string(*prefix), dialect_));
    }
    if (const Operator* op = builtin_operator(name, dialect_)) return Meaning::of(*op);
    if (name == "awaitable" && dialect_.archive_version > 0) {
      return Meaning::of(find_operator("prim::awaitable", dialect_));
    }
    if (dialect_.archive_version > 0 && (name == "infj" || name == "nanj")) {
      return Meaning::constant(complex_number(0, *look_up(kReals, name.substr(0, 3))));
    }
    if (is_builtin_error(name)) return Meaning::constant(exception_type(name));
    if (name == "inf" || name == "nan") return Meaning::constant(*look_up(kReals, name));
    return {};
  }

 private:
  Dialect dialect_;
};

}  // namespace

Meaning Meaning::constant(Value value, Ref<Namespace> members) {
  return {Kind::Constant, std::move(value), nullptr, std::move(members)};
}

Meaning Meaning::of(const Operator& op) { return {.kind = Kind::Operator, .op = &op}; }

Meaning Meaning::package(Ref<Namespace> members) { return {.kind = Kind::Package, .members = std::move(members)}; }

const Operator* builtin_operator(std::string_view name, Dialect dialect) {
  if (const auto renamed = look_up(kRenamedBuiltins, name)) return &find_operator(*renamed, dialect);
  if (std::ranges::find(kBuiltins, name) == std::end(kBuiltins)) return nullptr;
  return &find_operator("prim::" + std::string(name), dialect);
}

Ref<Namespace> builtin_namespace(Dialect dialect) { return make_ref<Builtins>(dialect); }

}  // namespace rl
