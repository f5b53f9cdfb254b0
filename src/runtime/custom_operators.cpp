#include "runtime/custom_operators.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <mutex>

#include "runtime/host.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

using Kind = Type::Kind;

// Ours, and then those in which PyTorch keeps its own workings. Each name has a space on both sides.
constexpr std::string_view kReservedPackages =
    " aten prim math cmath attribute assign builtins function method raw static prepacked quantized"
    " _c10d_functional _c10d_functional_autograd _dtensor _inductor_debug _inductor_test _native _quantized _test ao"
    " bucketing c10d c10d_functional coor cplib cuda debug_mode_ops debugprims device_mesh export flex_lib fsdp"
    " higher_order inductor inductor_prims mempool mkl mkldnn mkldnn_prepacked onednn onnx onnx_symbolic pippy prims "
    "profiler"
    " quantization quantized_decomposed rngprims semi_structured sparse static_runtime streams symm_mem torch_attn"
    " torch_nn triton ";

bool is_reserved(std::string_view package) {
  const bool is_dialect = package.substr(0, package.find_last_not_of("0123456789") + 1) == "script";
  return is_dialect || kReservedPackages.find(format(" {} ", package)) != std::string_view::npos;
}

bool is_identifier(std::string_view word) {
  const auto is_letter = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  return !word.empty() && word.find_first_of("0123456789") != 0 && std::ranges::all_of(word, is_letter);
}

// With the overload's, as in lab::shift.Tensor.
std::string_view full_name(std::string_view schema) { return schema.substr(0, schema.find('(')); }

struct Registry {
  static Registry& instance() {
    static auto& registry = *new Registry;
    return registry;
  }

  std::mutex mutex;
  std::map<std::string, std::vector<std::unique_ptr<CustomOverload>>> overloads;
};

// For a value that the type accepts. A list is a copy, so the operator cannot change the program's.
Value converted(const Value& value, const Type& type) {
  const auto number = [&] { return value.is_tensor() ? Value(value.as_tensor().item()) : value.unmarked(); };
  switch (type.kind) {
    case Kind::Bool: return value.as_bool();
    case Kind::Int: return number().as_int();
    case Kind::Float: return number().as_float();
    case Kind::Scalar: return number();
    case Kind::DType: return value.is_int() ? value.as_int() : static_cast<int64_t>(value.as_any_dtype());
    case Kind::Device: return std::string(to_text(value.as_device()));
    case Kind::Union: return value.is_none() ? value : converted(value, type.items[0]);
    case Kind::List: {
      std::vector<Value> items;
      for (const Value& item : value.items()) items.push_back(converted(item, type.items[0]));
      return Value::list(std::move(items));
    }
    default: return value;
  }
}

std::optional<std::vector<Value>> bound(const Schema& schema, Arguments arguments, bool lenient) {
  const size_t given = arguments.positional_count();
  if (given > schema.positional_count) return std::nullopt;
  std::vector<Value> values;
  size_t named = 0;
  for (const Schema::Argument& argument : schema.arguments) {
    const size_t keyword = std::ranges::find(arguments.keywords, argument.name) - arguments.keywords.begin();
    std::optional<Value> value = argument.fallback;
    if (values.size() < given) {
      value = arguments.values[values.size()];
    } else if (keyword < arguments.keywords.size()) {
      value = arguments.values[given + keyword];
      ++named;
    }
    if (value && value->is_number() && argument.repeats > 0) value = Value::list(std::vector(argument.repeats, *value));
    if (!value || !accepts(argument.type, *value, lenient)) return std::nullopt;
    values.push_back(std::move(*value));
  }
  if (named < arguments.keywords.size()) return std::nullopt;
  for (size_t i = 0; i < values.size(); ++i) values[i] = converted(values[i], schema.arguments[i].type);
  return values;
}

}  // namespace

bool is_custom(const Operator& op) {
  const std::string_view name = op.name().text();
  return !op.exists() && !is_reserved(name.substr(0, name.find("::")));
}

CustomOverload::CustomOverload(std::string text) : text(std::move(text)), schema(this->text) {}

void register_custom_overload(std::unique_ptr<CustomOverload> overload) {
  const std::string_view whole = full_name(overload->text);
  const std::string name(whole.substr(0, whole.find('.')));
  const size_t colons = name.find("::");
  if (colons == std::string::npos || !is_identifier(name.substr(0, colons)) ||
      !is_identifier(name.substr(colons + 2))) {
    fail_as(kValueError, "an operator's name is written like lab::shift, not '{}'", whole);
  }
  if (!is_custom(find_operator(name))) {
    fail_as(kValueError, "the name {} belongs to Rushlight or PyTorch: choose a namespace of your own", name);
  }
  Registry& registry = Registry::instance();
  const std::lock_guard lock(registry.mutex);
  auto& known = registry.overloads[name];
  if (std::ranges::any_of(known, [&](const auto& other) { return full_name(other->text) == whole; })) {
    fail_as(kValueError, "the operator {} has been registered already", whole);
  }
  known.push_back(std::move(overload));
}

std::vector<const CustomOverload*> custom_overloads(const std::string& name) {
  Registry& registry = Registry::instance();
  const std::lock_guard lock(registry.mutex);
  std::vector<const CustomOverload*> found;
  if (const auto entry = registry.overloads.find(name); entry != registry.overloads.end()) {
    for (const auto& overload : entry->second) found.push_back(overload.get());
  }
  return found;
}

std::optional<Value> call_custom(const Operator& op, Arguments arguments) {
  const std::vector<const CustomOverload*> overloads = custom_overloads(op.name().text());
  if (overloads.empty() || find_foreign(arguments.values)) return std::nullopt;
  if (Watcher* watcher = Watcher::current()) watcher->on_impure(op.name(), kImpure, arguments);
  for (const bool lenient : {false, true}) {
    for (const CustomOverload* overload : overloads) {
      if (const auto values = bound(overload->schema, arguments, lenient)) return overload->run(*values);
    }
  }
  std::vector<std::string> given;
  for (const Value& value : arguments.values) {
    const size_t positional = arguments.positional_count();
    const size_t i = given.size();
    given.push_back((i < positional ? "" : arguments.keywords[i - positional].text() + "=") + type_name(value));
  }
  std::string options;
  for (const CustomOverload* overload : overloads) options += format("\n    {}", overload->text);
  fail_as(kTypeError, "{} does not take arguments of types ({}). It takes:{}", op.name(), join(given), options);
}

std::string why_absent(const Operator& op) {
  if (!is_custom(op)) return format("the operator {} is not supported", op.name());
  if (custom_overloads(op.name().text()).empty()) {
    return format("the custom operator {} has not been registered: import or load the library that has it", op.name());
  }
  return format("the custom operator {} meets a tensor that Rushlight cannot read", op.name());
}

}  // namespace rl
