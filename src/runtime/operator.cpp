#include "runtime/operator.h"

#include <memory>
#include <mutex>
#include <unordered_map>

#include "autograd/derivatives.h"
#include "autograd/saving_scope.h"
#include "graph/devices.h"
#include "runtime/arrays.h"
#include "runtime/autocast.h"
#include "runtime/complex.h"
#include "runtime/complex_number.h"
#include "runtime/custom_operators.h"
#include "runtime/destinations.h"
#include "runtime/host.h"
#include "runtime/packed_weights.h"
#include "runtime/placement.h"
#include "runtime/protocol.h"
#include "runtime/quantized.h"
#include "runtime/script_versions.h"
#include "runtime/typed_number.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

struct Registered {
  Implementation implementation;
  const char* file;
};

using Registry = std::unordered_map<std::string, std::vector<Registered>>;

// The paths differ in how they start, which depends on how each file was compiled.
std::pair<bool, std::string_view> rank_of(const Registered& entry) {
  const std::string_view file = entry.file;
  const size_t root = file.rfind("src/");
  return {entry.implementation.schema.find("(Any ") != std::string_view::npos,
          root == std::string_view::npos ? file : file.substr(root)};
}

Registry& registry() {
  constexpr size_t kBuckets = 2048;
  static auto& implementations = *new Registry(kBuckets);
  return implementations;
}

// The special methods by which objects take part in an operator.
constexpr std::string_view kSpecialMethods[][3] = {
    {"aten::add", "__add__", "__radd__"},
    {"aten::sub", "__sub__", "__rsub__"},
    {"aten::mul", "__mul__", "__rmul__"},
    {"aten::div", "__truediv__", "__rtruediv__"},
    {"aten::floordiv", "__floordiv__", "__rfloordiv__"},
    {"aten::remainder", "__mod__", "__rmod__"},
    {"aten::pow", "__pow__", "__rpow__"},
    {"aten::matmul", "__matmul__", "__rmatmul__"},
    {"aten::__and__", "__and__", "__rand__"},
    {"aten::__or__", "__or__", "__ror__"},
    {"aten::__xor__", "__xor__", "__rxor__"},
    {"aten::add_", "__iadd__"},
    {"aten::sub_", "__isub__"},
    {"aten::mul_", "__imul__"},
    {"aten::div_", "__itruediv__"},
    {"aten::floordiv_", "__ifloordiv__"},
    {"aten::remainder_", "__imod__"},
    {"aten::pow_", "__ipow__"},
    {"aten::__iand__", "__iand__"},
    {"aten::__ior__", "__ior__"},
    {"aten::__ixor__", "__ixor__"},
    {"aten::__ilshift__", "__ilshift__"},
    {"aten::__irshift__", "__irshift__"},
    {"aten::eq", "__eq__", "__eq__"},
    {"aten::ne", "__ne__", "__ne__"},
    {"aten::lt", "__lt__", "__gt__"},
    {"aten::le", "__le__", "__ge__"},
    {"aten::gt", "__gt__", "__lt__"},
    {"aten::ge", "__ge__", "__le__"},
    {"aten::__lshift__", "__lshift__", "__rlshift__"},
    {"aten::__rshift__", "__rshift__", "__rrshift__"},
    {"aten::positive", "__pos__"},
    {"aten::__invert__", "__invert__"},
    {"aten::neg", "__neg__"},
    {"aten::len", "__len__"},
    {"aten::Int", "__int__"},
    {"aten::Float", "__float__"},
    {"aten::__getitem__", "__getitem__"},
    {"aten::_set_item", "__setitem__"},
    {"aten::Delete", "__delitem__"},
};

class OperatorCallable final : public Callable {
 public:
  explicit OperatorCallable(const Operator& op) : op_(op) {}

  std::string name() const override { return op_.name().text(); }
  Value call(Arguments arguments) override {
    guard_stack();  // it may be the special method that it calls
    return op_.call(arguments);
  }
  const Operator* as_operator() const override { return &op_; }
  std::optional<bool> has_instance(const Value& value) override { return is_instance(value, op_); }

 private:
  const Operator& op_;
};

std::vector<std::string> spellings_of(const std::string& name, Dialect dialect) {
  std::vector<std::string> spellings;
  if (name.starts_with("aten::") || name == "prim::type" || name == "prim::abs" || name == "prim::print") {
    const std::string bare = name.substr(4);
    if (dialect.method) spellings.push_back("method" + bare);
    for (int version = dialect.archive_version; version > 0 && version <= kNewestArchiveVersion; ++version) {
      spellings.push_back(format("script{}{}", version, bare));
    }
    if (dialect.archive_version > 0) spellings.push_back("script" + bare);
  }
  if (dialect.function) spellings.push_back("function" + name.substr(name.find("::")));
  spellings.push_back(name);
  return spellings;
}

bool names(Symbol keyword, Symbol argument) {
  return keyword == argument || (keyword == "input" && argument == "self") ||
         (keyword == "axis" && argument == "dim") || (keyword == "keepdims" && argument == "keepdim");
}

bool takes_int_list(const Type& type) { return type.kind == Type::Kind::List && type.items[0].kind == Type::Kind::Int; }

bool has_tensor(const Type& type) {
  return type.kind == Type::Kind::Tensor ||
         std::ranges::any_of(type.items, [](const Type& item) { return has_tensor(item); });
}

bool has_tensor(const Schema& schema) {
  return has_tensor(schema.result) || std::ranges::any_of(schema.arguments, [](const Schema::Argument& argument) {
           return has_tensor(argument.type);
         });
}

// To a tensor operator, a complex number is a Scalar.
bool takes_complex_number(const Schema& schema, const Type& type, const Value& value) {
  return is_complex_number(value) && type.kind != Type::Kind::Float && accepts(type, 0.0, false) && has_tensor(schema);
}

// The arguments of a call, in the order of one schema.
class Binding {
 public:
  bool bind(const Schema& schema, Arguments arguments, bool lenient) {
    const size_t given = arguments.positional_count();
    size_t direct = std::min(given, schema.positional_count);
    slots.clear();
    slots.resize(schema.arguments.size());
    made_.clear();
    rest = arguments.values.subspan(direct, given - direct);
    // x.view(2, 3) stands for x.view([2, 3]).
    if (direct == schema.positional_count && direct > 0 && !schema.variadic &&
        takes_int_list(schema.arguments[direct - 1].type) && !arguments.values[direct - 1].is_sequence() &&
        (direct == 1 || (direct == 2 && schema.arguments[0].type.kind == Type::Kind::Tensor))) {
      --direct;
      slots[direct] = make(schema, {arguments.values.data() + direct, arguments.values.data() + given});
    } else if (!rest.empty() && !schema.variadic) {
      return false;
    }
    for (size_t i = 0; i < direct; ++i) slots[i] = &arguments.values[i];
    const bool open = !arguments.keywords.empty() && !slots.empty() && schema.arguments.back().name == "kwargs";
    if (open) slots.back() = keep(schema, Value::dict());
    for (size_t k = 0; k < arguments.keywords.size(); ++k) {
      if (open) {
        slots.back()->as_dict().set(arguments.keywords[k].text(), arguments.values[given + k]);
        continue;
      }
      size_t i = 0;
      while (i < slots.size() && !names(arguments.keywords[k], schema.arguments[i].name)) ++i;
      if (i == slots.size() || slots[i]) return false;
      slots[i] = &arguments.values[given + k];
    }
    for (size_t i = 0; i < slots.size(); ++i) {
      const Schema::Argument& argument = schema.arguments[i];
      if (!slots[i] && !argument.fallback) return false;
      if (!slots[i]) slots[i] = &*argument.fallback;
      if (argument.repeats > 0) slots[i] = repeated(schema, slots[i], argument.repeats);
      if (!accepts(argument.type, *slots[i], lenient) && !takes_complex_number(schema, argument.type, *slots[i])) {
        return false;
      }
    }
    return true;
  }

  SmallVector<const Value*, 14> slots;
  std::span<Value> rest;

 private:
  const Value* keep(const Schema& schema, Value value) {
    made_.reserve(schema.arguments.size() + 1);
    return &made_.emplace_back(std::move(value));
  }

  const Value* make(const Schema& schema, std::vector<Value> items) {
    return keep(schema, Value::tuple(std::move(items)));
  }

  const Value* repeated(const Schema& schema, const Value* value, int count) {
    if (value->is_number()) return make(schema, std::vector<Value>(count, *value));
    const bool single = count > 1 && value->is_sequence() && value->items().size() == 1;
    return single ? make(schema, std::vector<Value>(count, value->items()[0])) : value;
  }

  std::vector<Value> made_;
};

std::vector<Tensor> tracked_among(std::span<const Value> values) {
  std::vector<Tensor> tracked;
  for (const Value& value : values) {
    for (const Value& item : value.is_sequence() ? std::span(value.items()) : std::span(&value, 1)) {
      if (item.is_tensor() && is_tracked(item.as_stored_tensor())) tracked.push_back(item.as_any_tensor());
    }
  }
  return tracked;
}

// An operator that computes outside the primitives leaves no history. Its gradient must not silently be none.
void refuse_lost_gradient(const Value& result, const std::vector<Tensor>& tracked, std::string_view schema,
                          Arguments arguments) {
  const auto is_argument = [&](const Value& argument) { return argument.is(result); };
  if (result.is_tensor() && !result.is_quantized_tensor() && !is_tracked(result.as_any_tensor()) &&
      std::ranges::none_of(arguments.values, is_argument)) {
    refuse_derivative(result.as_any_tensor(), tracked, schema_name(schema));
  }
}

// A container or an object may hold a foreign tensor with no help.
bool starts_with_holder(Arguments arguments) {
  if (arguments.values.empty()) return false;
  const Value& first = arguments.values[0];
  return first.identity() && !first.is_tensor() && !is_foreign_tensor(first);
}

// A tensor with one element may stand for its number, as in range(n). Whether any was read.
bool read_numbers(Arguments arguments) {
  bool changed = false;
  for (Value& value : arguments.values) {
    if (!is_foreign_tensor(value)) continue;
    value = find_operator("aten::item").call({{&value, 1}});
    changed = true;
  }
  return changed;
}

// Why only the host can take these arguments, or nothing.
std::string why_foreign(Symbol op, Arguments arguments) {
  if (const ForeignTensor* tensor = find_foreign(arguments.values)) {
    return format("{} meets a tensor that Rushlight cannot read ({})", op, tensor->why_foreign());
  }
  for (const Value& argument : arguments.values) {
    for (const Value& value : argument.is_sequence() ? collect(argument) : std::vector{argument}) {
      if (value.is_object() && Context::current().host->is_operand(value)) {
        return format("{} with this {} is not supported", op, type_name(value));
      }
    }
  }
  return "";
}

// Whether a value of type `given` may, or must, be accepted for `wanted`.
bool fits(const Type& given, const Type& wanted, bool must) {
  using Kind = Type::Kind;
  const auto any_fits = [&](const Type& option) { return fits(given, option, must); };
  const auto each_fits = [&](const Type& option) { return fits(option, wanted, must); };
  if (wanted.kind == Kind::Any) return true;
  if (given.kind == Kind::Any || given.kind == Kind::Class) return !must;
  if (given.kind == Kind::Union) {
    return must ? std::ranges::all_of(given.items, each_fits) : std::ranges::any_of(given.items, each_fits);
  }
  if (wanted.kind == Kind::Union) return std::ranges::any_of(wanted.items, any_fits);
  if (given.kind >= Kind::Bool && given.kind <= Kind::Scalar) {
    if (wanted.kind == Kind::Scalar || wanted.kind == Kind::Float) return true;
    if (wanted.kind == Kind::Bool || wanted.kind == Kind::Int) {
      return given.kind <= wanted.kind || (!must && given.kind == Kind::Scalar);
    }
    return !must && (wanted.kind == Kind::DType || wanted.kind == Kind::List);
  }
  if (given.kind >= Kind::List && given.kind <= Kind::Tuple) {
    return !must && (wanted.kind == Kind::List || wanted.kind == Kind::Class);
  }
  return given.kind == wanted.kind || (given.kind == Kind::Str && wanted.kind == Kind::Device);
}

}  // namespace

struct Operator::Overload {
  Implementation implementation;
  Schema schema;
  bool works_on_tensors = has_tensor(schema);
  const ComplexRule* complex_rule = find_complex_rule(schema.text, implementation.traits.on_complex);
  const QuantizedRule* quantized_rule = find_quantized_rule(schema.text, implementation.traits.on_complex);
  int device_argument = find_device_argument(schema);
  AutocastRules autocast =
      works_on_tensors ? AutocastRules::of(schema_name(schema.text), schema.text) : AutocastRules();

  // Without a rule, what is of any type is the function's own to refuse, or to pass on.
  bool meets_complex(const Binding& binding) const {
    for (size_t i = 0; i < binding.slots.size(); ++i) {
      const Type& type = schema.arguments[i].type;
      if ((complex_rule || type.kind != Type::Kind::Any) && is_complex_argument(type, *binding.slots[i])) return true;
    }
    const auto is_complex = [](const Value& value) { return is_complex_argument({}, value); };
    return complex_rule && std::ranges::any_of(binding.rest, is_complex);
  }

  bool follows_quantized_rule(const Binding& binding) const {
    return quantized_rule &&
           std::ranges::any_of(binding.slots, [](const Value* slot) { return holds_quantized(*slot); });
  }

  Value invoke(const Binding& binding) const {
    const bool is_quantized = works_on_tensors && follows_quantized_rule(binding);
    if (!is_quantized && (!works_on_tensors || !meets_complex(binding))) {
      return implementation.invoke(implementation.function, binding.slots.data(), binding.rest);
    }
    if (!is_quantized && !complex_rule) refuse_complex(schema.text);
    RealCall call{&schema, &implementation, {}, {binding.rest.begin(), binding.rest.end()}};
    for (const Value* slot : binding.slots) call.arguments.push_back(*slot);
    return is_quantized ? (*quantized_rule)(call) : (*complex_rule)(call);
  }

  Value invoke_on_its_device(const Binding& binding) const {
    const Value* wanted = device_argument < 0 ? nullptr : binding.slots[device_argument];
    if (!works_on_tensors || (!are_gpus_in_use() && (!wanted || wanted->is_none()))) return invoke(binding);
    const Device device = choose_device(schema, implementation.traits, binding.slots, binding.rest, wanted);
    const DeviceScope scope(device);
    const Value result = invoke(binding);
    return implementation.traits.has(kAnyDevices) || !has_tensor(schema.result)
               ? result
               : placed_on(device, result, wanted ? std::span<const Value* const>() : binding.slots, binding.rest);
  }

  Value invoke_under_autocast(const Binding& binding) const {
    const Autocasting autocasting = autocast.in_force(binding.slots);
    if (autocasting == Autocasting::None) return invoke_on_its_device(binding);
    const std::vector<Value> values = autocast_arguments(autocasting, schema_name(schema.text), binding.slots);
    Binding changed;
    changed.rest = binding.rest;
    for (const Value& value : values) changed.slots.push_back(&value);
    const AutocastScope scope(autocasting);
    return invoke_on_its_device(changed);
  }

  Value run(const Binding& binding, Arguments arguments, Symbol name, Dialect dialect) const {
    const Context& context = Context::current();
    if (context.host_mode &&
        (has_tensor(schema.result) || (schema.result.kind == Type::Kind::None && has_tensor(schema)))) {
      fail_as(kUnsupported, "{} is not supported", context.host_mode);
    }
    if (implementation.traits.has(kImpure) || schema.result.kind == Type::Kind::None) {
      if (Watcher* watcher = Watcher::current()) watcher->on_impure(name, implementation.traits, arguments);
    }
    const bool passes_gradients = context.grad_enabled && !implementation.traits.has(kNoGradient) &&
                                  (works_on_tensors || schema.result.kind == Type::Kind::Any);
    const std::vector<Tensor> tracked = passes_gradients ? tracked_among(arguments.values) : std::vector<Tensor>();
    const bool casts = autocast.has_any() && Recorder::current().mode.autocast.is_any_enabled();
    Value result = casts ? invoke_under_autocast(binding) : invoke_on_its_device(binding);
    if (!tracked.empty()) {
      refuse_lost_gradient(result, tracked, schema.text, arguments);
      if (SavingScope* scope = SavingScope::current()) scope->after_operator();
    }
    if (schema.result_fields) return Value::tuple(result.items(), schema.result_fields);
    const bool as_list = schema.result.kind == Type::Kind::List ||
                         (schema.result.kind == Type::Kind::Sequence && dialect.archive_version > 0);
    return as_list && result.is_tuple() ? Value::list(result.items()) : result;
  }
};

std::string out_of_place_name(std::string_view name) {
  if (!name.ends_with("__")) return name.ends_with('_') ? std::string(name.substr(0, name.size() - 1)) : "";
  // An augmented assignment's special method is the plain one's with an "i".
  constexpr std::string_view kStems[] = {"add", "sub", "mul", "matmul", "div", "truediv", "floordiv",
                                         "mod", "pow", "and", "or",     "xor", "lshift",  "rshift"};
  const size_t start = name.rfind(':') + 1;
  const std::string_view bare = name.substr(start, name.size() - start - 2);
  if (!bare.starts_with("__i") || std::ranges::count(kStems, bare.substr(3)) == 0) return "";
  return std::string(name).erase(start + 2, 1);
}

void register_operator(const Implementation& implementation, std::source_location place) {
  registry()[schema_name(implementation.schema)].push_back({implementation, place.file_name()});
}

std::vector<std::string> registered_operators() {
  std::vector<std::string> names;
  for (const auto& [name, implementations] : registry()) names.push_back(find_operator(name).name().text());
  std::ranges::sort(names);
  return names;
}

Operator::Operator(Symbol name, Dialect dialect)
    : name_(name), dialect_(dialect), callable_(make_ref<OperatorCallable>(*this)) {
  for (const std::string& spelling : spellings_of(name.text(), dialect)) {
    const auto entry = registry().find(spelling);
    if (entry == registry().end()) continue;
    std::vector<Registered> implementations = entry->second;
    std::ranges::stable_sort(implementations, {}, rank_of);
    overloads_.reserve(overloads_.size() + implementations.size());
    for (const auto& [implementation, file] : implementations) {
      const Schema& schema = overloads_.emplace_back(implementation, Schema(implementation.schema)).schema;
      if (implementation.arity > schema.arguments.size()) fail("the function of '{}' takes too much", schema.text);
      if (!schema.is_runnable) fail("'{}' has a type or a default that we do not know", schema.text);
      works_on_tensors_ |= has_tensor(schema);
      traits_ = traits_ | implementation.traits;
    }
  }
  const std::string plain = out_of_place_name(name.text());
  is_in_place_ = !plain.empty();
  if (is_in_place_ && out_of_place_name(plain).empty()) in_place_of_ = existing_operator(plain, dialect);
  if (in_place_of_) {
    works_on_tensors_ |= in_place_of_->works_on_tensors_;
    traits_ = traits_ | in_place_of_->traits_;
  }
  for (const auto& entry : kSpecialMethods) {
    if (name == entry[0]) special_methods_ = std::span(entry).subspan(1);
  }
}

Operator::~Operator() = default;

bool Operator::takes_receiver(const Value& value) const {
  const auto takes = [&](const Overload& overload) {
    const std::vector<Schema::Argument>& arguments = overload.schema.arguments;
    return !arguments.empty() && arguments[0].type.kind != Type::Kind::Any && accepts(arguments[0].type, value, false);
  };
  return std::ranges::any_of(overloads_, takes) ||
         (value.is_tensor() && in_place_of_ && in_place_of_->takes_receiver(value));
}

std::vector<std::string_view> Operator::schemas() const {
  std::vector<std::string_view> texts;
  for (const Overload& overload : overloads_) texts.push_back(overload.schema.text);
  return texts;
}

std::optional<Value> Operator::dispatch(Arguments arguments) const {
  Binding binding;
  for (const bool lenient : {false, true}) {
    for (const Overload& overload : overloads_) {
      if (binding.bind(overload.schema, arguments, lenient)) return overload.run(binding, arguments, name_, dialect_);
    }
  }
  return std::nullopt;
}

std::optional<Value> Operator::call_derived(Arguments arguments) const {
  static const Symbol out_keyword("out");
  const auto out = std::ranges::find(arguments.keywords, out_keyword);
  if (out != arguments.keywords.end()) {
    const auto place = out - arguments.keywords.begin();
    std::vector<Value> values(arguments.values.begin(), arguments.values.end());
    std::vector<Symbol> keywords(arguments.keywords.begin(), arguments.keywords.end());
    const auto value = values.begin() + static_cast<ptrdiff_t>(arguments.positional_count()) + place;
    Value target = std::move(*value);
    values.erase(value);
    keywords.erase(keywords.begin() + place);
    if (target.is_none()) return call_inner({values, keywords});
    const AutocastScope uncast;
    static const Symbol dtype_keyword("dtype");
    if (target.is_tensor() && has(kDTypeFromOut) && std::ranges::count(keywords, dtype_keyword) == 0) {
      values.emplace_back(dtype_of(target.as_any_tensor()));
      keywords.push_back(dtype_keyword);
    }
    const Value result = call_inner({values, keywords});
    const std::vector<Value> targets = target.is_sequence() ? target.items() : std::vector{target};
    const std::vector<Value> results = result.is_sequence() ? result.items() : std::vector{result};
    if (targets.size() != results.size()) fail_as(kTypeError, "{}: out must hold {} tensors", name_, results.size());
    for (size_t i = 0; i < targets.size(); ++i) {
      check_sources(*this, targets[i].as_any_tensor(), values);
      prepare_out(*this, targets[i].as_any_tensor(), results[i].as_any_tensor());
    }
    for (size_t i = 0; i < targets.size(); ++i) {
      store_result(name_, targets[i].as_any_tensor(), results[i].as_any_tensor());
    }
    return target;
  }
  if (!in_place_of_ || arguments.values.empty()) return std::nullopt;
  // For a number or a string, `+=` is `+`.
  if (!arguments.values[0].is_tensor()) return in_place_of_->call_inner(arguments);
  Value target = arguments.values[0];
  const AutocastScope uncast;
  const Value result = in_place_of_->call_inner(arguments);
  check_sources(*this, target.as_stored_tensor(), arguments.values.subspan(1));
  store_result(name_, target.as_stored_tensor(), result.as_stored_tensor());
  return target;
}

std::optional<Value> Operator::call_special_method(Arguments arguments) const {
  const std::vector<Value> values(arguments.values.begin(), arguments.values.end());
  if (std::optional<Value> result = call_special(special_methods_[0], values)) return result;
  if (special_methods_[1].empty() || values.size() != 2) return std::nullopt;
  return call_special(special_methods_[1], {values[1], values[0]});
}

// An instance of a subclass of tuple, say, serves wherever a tuple does.
std::optional<Value> Operator::call_on_builtins(Arguments arguments) const {
  std::vector<Value> values;
  for (const Value& argument : arguments.values) {
    values.push_back(builtin_of(argument));
    if (!works_on_tensors_ || !values.back().is_sequence() || (values.size() == 1 && argument.is_list())) continue;
    const std::vector<Value> items = values.back().items();
    std::vector<Value> plain;
    std::ranges::transform(items, std::back_inserter(plain), builtin_of);
    if (std::ranges::equal(plain, items, &Value::is)) continue;
    values.back() = values.back().is_list() ? Value::list(std::move(plain)) : Value::tuple(std::move(plain));
  }
  if (std::ranges::equal(values, arguments.values, &Value::is)) return std::nullopt;
  return call_here({values, arguments.keywords});
}

// Nothing if no form of the operator takes the arguments, or if they are the host's to take.
std::optional<Value> Operator::call_here(Arguments arguments) const {
  const bool meets_class = std::ranges::any_of(arguments.values, has_class);
  const bool meets_object = meets_class && std::ranges::any_of(arguments.values, &Value::is_object);
  if (meets_class && !meets_object) {
    if (std::optional<Value> result = typed_arithmetic(*this, arguments)) return result;
  }
  const auto is_hosts = [&] {
    return works_on_tensors_ && !starts_with_holder(arguments) && !why_foreign(name_, arguments).empty();
  };
  if (meets_object && works_on_tensors_) {
    if (convert_arrays(*this, arguments)) return call_here(arguments);
    // A tensor takes a number or an index as it is, and does not ask it for its own way.
    if (arguments.values[0].is_tensor() || (special_methods_.empty() && arguments.values[0].is_object())) {
      if (std::optional<Value> result = call_on_builtins(arguments)) return result;
    }
    // `x == array` would find the overload for any two values.
    if (!special_methods_.empty() && arguments.values[0].is_tensor() && is_hosts()) return std::nullopt;
  }
  std::optional<Value> result = dispatch(arguments);
  if (result || is_hosts()) return result;
  if (meets_class && !special_methods_.empty()) result = call_special_method(arguments);
  // The out-of-place form has special methods of its own, which come first.
  if (!result && !in_place_of_) result = call_on_builtins(arguments);
  return result || !exists() ? result : call_derived(arguments);
}

// For a derived form, which goes to the host whole if it must.
Value Operator::call_inner(Arguments arguments) const {
  std::optional<Value> result = call_here(arguments);
  if (!result) refuse(arguments);
  return std::move(*result);
}

Value Operator::call(Arguments arguments) const {
  Host& host = *Context::current().host;
  if (std::optional<Value> result = exists() ? std::nullopt : call_custom(*this, arguments)) return std::move(*result);
  if (!works_on_tensors_ || starts_with_holder(arguments) || !find_foreign(arguments.values)) {
    try {
      if (std::optional<Value> result = call_here(arguments)) return std::move(*result);
    } catch (Error& error) {
      if (error.message == kQuantizedRefusal) {
        error.message = format("{} is not supported for these quantized tensors", name_);
      }
      if (!works_on_tensors_ || error.host_exception || (has(kNoFallback) && !Context::current().host_mode)) throw;
      // With other objects among the arguments, the error may be from their code, which must not run twice.
      const auto has_code = [](const Value& value) {
        return value.is_object() && !is_complex_number(value) && !is_packed(value);
      };
      const std::string reason = error.type == kTypeError ? why_foreign(name_, arguments)
                                 : error.type == kUnsupported && std::ranges::none_of(arguments.values, has_code)
                                     ? error.message
                                     : "";
      std::optional<Value> result = reason.empty() ? std::nullopt : host.call_operator(*this, arguments, reason);
      if (!result) throw;
      return std::move(*result);
    }
  }
  if (exists() && !works_on_tensors_ && read_numbers(arguments)) return call(arguments);
  const std::string reason = !exists() ? why_absent(*this) : works_on_tensors_ ? why_foreign(name_, arguments) : "";
  if (reason.empty()) refuse(arguments);
  std::optional<Value> result = host.call_operator(*this, arguments, reason);
  if (!result) throw_error(kUnsupported, reason);
  return std::move(*result);
}

void Operator::refuse(Arguments arguments) const {
  std::vector<std::string> given;
  for (size_t i = 0; i < arguments.values.size(); ++i) {
    const size_t positional = arguments.positional_count();
    given.push_back((i < positional ? "" : arguments.keywords[i - positional].text() + "=") +
                    type_name(arguments.values[i]));
  }
  std::string options;
  for (const Overload& overload : overloads_) options += format("\n    {}", overload.schema.text);
  fail_as(kTypeError, "{} does not take arguments of types ({}). It takes:{}", name_, join(given), options);
}

Operator::Summary Operator::summarize(std::span<const Type> types) const {
  const auto may_be_object = [](const Type& type) {
    return type.kind == Type::Kind::Any || type.kind == Type::Kind::Class;
  };
  if (!special_methods_.empty() && std::ranges::any_of(types, may_be_object)) return {};
  if (in_place_of_ && !types.empty()) {
    if (types[0].is_immutable()) return in_place_of_->summarize(types);
    return {types[0].kind == Type::Kind::Tensor ? types[0] : Type()};
  }
  std::optional<Summary> summary;
  for (const Overload& overload : overloads_) {
    const Implementation& implementation = overload.implementation;
    const Schema& schema = overload.schema;
    const auto all_fit = [&](bool must) {
      for (size_t i = 0; i < std::max(types.size(), schema.arguments.size()); ++i) {
        const bool positional = i < schema.positional_count;
        if (i >= types.size()) {
          if (!schema.arguments[i].fallback) return false;
        } else if (positional ? !fits(types[i], schema.arguments[i].type, must) : must && !schema.variadic) {
          return false;
        }
      }
      return true;
    };
    if (!all_fit(false)) continue;
    const bool certain = all_fit(true);
    const bool pure = !implementation.traits.has(kImpure) && schema.result.kind != Type::Kind::None;
    const bool total = pure && certain && implementation.traits.has(kTotal);
    summary = summary ? Summary{Type::join(summary->result, schema.result), summary->pure && pure, false}
                      : Summary{schema.result, pure, total};
    if (certain) break;
  }
  return std::move(summary).value_or(Summary{});
}

namespace {

const Operator* intern_operator(std::string_view name, Dialect dialect, bool must_exist) {
  static auto& operators = *new std::unordered_multimap<std::string_view, std::unique_ptr<Operator>>;
  static std::recursive_mutex mutex;
  const std::lock_guard lock(mutex);
  for (auto [entry, end] = operators.equal_range(name); entry != end; ++entry) {
    if (entry->second->dialect() == dialect) {
      return must_exist && !entry->second->exists() ? nullptr : entry->second.get();
    }
  }
  auto made = std::make_unique<Operator>(Symbol(name), dialect);
  // There are only so many permanent names, so it is safe to remember that one of those is missing.
  if (must_exist && !made->exists() && !made->name().is_permanent()) return nullptr;
  const Operator& op = *made;
  operators.emplace(op.name().text(), std::move(made));
  return must_exist && !op.exists() ? nullptr : &op;
}

}  // namespace

const Operator& find_operator(std::string_view name, Dialect dialect) { return *intern_operator(name, dialect, false); }

const Operator* existing_operator(std::string_view name, Dialect dialect) {
  return intern_operator(name, dialect, true);
}

}  // namespace rl
