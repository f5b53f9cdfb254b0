// Calls the functions that a program has registered for an operator. They work on memory, and we on lazy tensors, so in
//
//   y = torch.ops.lab.shift(x.t() * 2) + 1
//
// the product is computed first, into contiguous memory, and the function gets handles of its own for that. Its results
// are checked against the schema, and join the history as those of a torch.autograd.Function do.
#include <algorithm>

#include "api/access.h"
#include "autograd/derivatives.h"
#include "graph/recorder.h"
#include "runtime/complex.h"
#include "runtime/custom_operators.h"
#include "runtime/watcher.h"

namespace rl {
namespace {

using Kind = Type::Kind;
using Values = std::vector<Value>;
using rushlight::detail::Access;

struct Definition {
  std::string name;
  const Schema* schema;
  std::vector<Type> results;
  rushlight::OperatorFunction function;
  rushlight::OperatorBackward backward;
};

// A copy in which each tensor, in order, is replaced.
Value mapped(const Value& value, const std::function<Value(const Value&)>& replace) {
  if (!value.is_sequence()) return value.is_tensor() ? replace(value) : value;
  Values items;
  for (const Value& item : value.items()) items.push_back(mapped(item, replace));
  return Value::list(std::move(items));
}

Values tensors_in(const Value& value) {
  Values found;
  mapped(value, [&](const Value& tensor) { return found.emplace_back(tensor); });
  return found;
}

// Keeps the places of a value's tensors, and none of their memory.
Value hollowed(const Value& value) {
  const Tensor mark = Tensor::allocate(DType::Bool, {});
  return mapped(value, [&](const Value& /*tensor*/) { return Value(mark); });
}

Value filled(const Value& hollow, std::span<const Value> tensors) {
  size_t next = 0;
  return mapped(hollow, [&](const Value& /*mark*/) { return tensors[next++]; });
}

bool is_plain_memory(const Tensor& x) { return x.is_contiguous() && domain_of(x) != Domain::Conjugate; }

Tensor plain_copy(const Tensor& x) {
  return is_complex(x) ? from_pairs(contiguous_copy(pairs_of(x))) : contiguous_copy(x);
}

// Another tensor over its memory, which knows nothing of its history, or of its being a constant.
Tensor over_same_memory(const Tensor& x) {
  x.data();
  Tensor other(Tensor::storage_over(x.storage().buffer, x.dtype()), x.sizes(), x.impl()->map);
  other.impl()->domain = domain_of(x);
  other.storage().read_only = x.storage().read_only;
  return other;
}

// Whatever must happen before a write happens for the whole storage, so writing one element with its own value will do.
void announce_write(const Tensor& x) {
  if (x.numel() == 0) return;
  const Tensor first = as_strided(x, {}, {}, x.offset());
  assign(first, clone(first));
}

// Passes values to one call of a program's function, and takes its results.
class Exchange {
 public:
  explicit Exchange(std::string name) : name_(std::move(name)) {}

  std::vector<rushlight::Value> lend(const Value& list) {
    const GradModeScope untracked(false);
    const Value plain = mapped(list, [](const Value& value) {
      const Tensor x = value.as_any_tensor();
      return is_plain_memory(x) ? x : plain_copy(x);
    });
    Recorder::current().flush();
    const Value lent = mapped(plain, [&](const Value& value) {
      return lent_.emplace_back(value, over_same_memory(value.as_any_tensor())).second;
    });
    return Access::wrap<rushlight::Value>(lent).items();
  }

  template <class Call>
  auto run(const Call& call) const {
    try {
      return call();
    } catch (const rushlight::Error& error) {
      const std::string_view type = error.type();
      if (type == "MemoryError") throw std::bad_alloc();
      const bool is_known = is_builtin_error(type) || type == kUnsupported || type == kCancelled;
      fail_as(is_known ? type : kRuntimeError, "{}: {}", name_, error.what());
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      fail("{}: {}", name_, error.what());
    }
  }

  // The tensor that a handle was lent for, or None.
  Value original_of(const Value& handle) const {
    const auto found = std::ranges::find_if(lent_, [&](const auto& pair) { return pair.second.is(handle); });
    return found == lent_.end() ? Value() : found->first;
  }

  // Memory that is an argument's, or that the function still holds, is copied.
  Tensor take(const Value& value) const {
    const GradModeScope untracked(false);
    const Tensor given = value.as_any_tensor();
    const Buffer& memory = *given.storage().buffer;
    const auto overlaps = [&](const auto& pair) {
      return pair.second.as_any_tensor().storage().buffer->overlaps(memory);
    };
    const bool is_shared = given.impl()->use_count() > kOwnReferences || given.storage().use_count() > 1 ||
                           memory.use_count() > 1 || !memory.is_ours() || std::ranges::any_of(lent_, overlaps);
    if (!is_shared) return over_same_memory(given);
    Tensor copy = plain_copy(over_same_memory(given));
    Recorder::current().flush();
    return copy;
  }

 private:
  static constexpr int kOwnReferences = 2;  // `value` and `given`, in take

  std::string name_;
  std::vector<std::pair<Value, Value>> lent_;
};

// The backward of one call, and its `ctx` as well, in the form that prim::with_backward takes.
class Backward final : public Callable {
 public:
  Backward(std::shared_ptr<const Definition> definition, const Value& arguments, const Value& outputs)
      : definition_(std::move(definition)),
        arguments_(hollowed(arguments)),
        outputs_(hollowed(outputs)),
        saved_(Value::tuple(definition_->backward ? tensors_in(Value::list({arguments, outputs})) : Values())) {}

  std::string name() const override { return "the backward of " + definition_->name; }
  std::optional<Value> find_attribute(Symbol name) override {
    return name == "saved_tensors" ? std::optional(saved_) : std::nullopt;
  }
  void set_attribute(Symbol /*name*/, Value value) override { saved_ = std::move(value); }

  Value call(Arguments given) override {
    if (!definition_->backward) fail_as(kUnsupported, "{} was registered with no backward", definition_->name);
    if (Watcher* watcher = Watcher::current()) watcher->on_impure(Symbol(definition_->name), kImpure, {});
    const std::span<const Value> saved = saved_.items();
    const std::span<const Value> incoming = given.values.subspan(1);
    const std::span<const Value> inputs = saved.first(saved.size() - incoming.size());
    const Value arguments = filled(arguments_, inputs);
    const Value gradients = mapped(filled(without_numbers(outputs_), incoming), [](const Value& gradient) {
      return is_floating(gradient.as_any_tensor().dtype()) ? gradient : Value();
    });

    Exchange exchange(name());
    const auto lent = exchange.lend(Value::list({arguments, filled(outputs_, saved.last(incoming.size())), gradients}));
    const Values returned = rushlight::detail::unwrap_all(
        exchange.run([&] { return definition_->backward(lent[0].items(), lent[1].items(), lent[2].items()); }));
    if (returned.size() != arguments.items().size()) {
      fail("{} gave {} gradients for {} arguments", name(), returned.size(), arguments.items().size());
    }
    Values found;
    for (size_t i = 0; i < returned.size(); ++i) {
      gather(exchange, returned[i], arguments.items()[i], definition_->schema->arguments[i].name, found);
    }
    std::vector<Tensor> sources;
    for (const std::span<const Value> values : {inputs, incoming}) {
      for (const Value& value : values) sources.push_back(value.as_any_tensor());
    }
    for (const Value& gradient : found) {
      if (gradient.is_tensor() && tracks(sources)) refuse_derivative(gradient.as_any_tensor(), sources, name());
    }
    return Value::tuple(std::move(found));
  }

 private:
  static Value without_numbers(const Value& value) {
    if (!value.is_sequence()) return value.is_tensor() ? value : Value();
    Values items;
    std::ranges::transform(value.items(), std::back_inserter(items), without_numbers);
    return Value::list(std::move(items));
  }

  // Adds a gradient or None for each tensor in the argument.
  void gather(const Exchange& exchange, const Value& gradient, const Value& argument, Symbol place,
              Values& found) const {
    if (gradient.is_none()) return found.resize(found.size() + tensors_in(argument).size());
    if (argument.is_list() && gradient.is_sequence() && gradient.items().size() == argument.items().size()) {
      for (size_t i = 0; i < argument.items().size(); ++i) {
        gather(exchange, gradient.items()[i], argument.items()[i], place, found);
      }
      return;
    }
    if (!gradient.is_tensor() || !argument.is_tensor()) {
      fail("{} gave a {} that does not fit the argument '{}'", name(), rl::type_name(gradient), place);
    }
    const auto form_of = [](const Value& value) {
      const Tensor x = value.as_any_tensor();
      return format("{} {} on {}", dtype_of(x), outline_of(x).sizes(), to_text(x.device()));
    };
    if (is_floating(argument.as_any_tensor().dtype()) && form_of(gradient) != form_of(argument)) {
      fail("{} gave a gradient of {} for '{}', which is {}", name(), form_of(gradient), place, form_of(argument));
    }
    found.emplace_back(exchange.take(gradient));
  }

  std::shared_ptr<const Definition> definition_;
  Value arguments_;  // both are hollow
  Value outputs_;
  Value saved_;
};

// The result as the schema types it, or nothing.
std::optional<Value> as_result(const Value& value, const Type& type, const std::function<Value(const Value&)>& take) {
  if (!accepts(type, value, /*lenient=*/false)) return std::nullopt;
  if (type.kind == Kind::Union && !value.is_none()) return as_result(value, type.items[0], take);
  if (type.kind == Kind::Float) return value.as_float();
  if (type.kind == Kind::Int) return value.as_int();
  if (type.kind != Kind::List) return value.is_tensor() ? take(value) : value;
  Values items;
  for (const Value& item : value.items()) items.push_back(*as_result(item, type.items[0], take));
  return Value::list(std::move(items));
}

// One call of the function.
class Call {
 public:
  Call(std::shared_ptr<const Definition> definition, const Values& arguments)
      : definition_(std::move(definition)), arguments_(Value::list(arguments)), inputs_(tensors_in(arguments_)) {
    is_tracked_ = std::ranges::any_of(inputs_, [](const Value& x) { return tracks({x.as_any_tensor()}); });
  }

  Value run() {
    Values passed = arguments_.items();
    for (size_t i = 0; i < passed.size(); ++i) {
      if (!definition_->schema->arguments[i].is_written) continue;
      passed[i] = written_.emplace_back(mapped(passed[i], [&](const Value& x) { return place_to_write(x); }));
    }
    Value results = compute(Value::list(std::move(passed)));
    if (is_tracked_) results = with_history(results);
    for (const Write& write : writes_) {
      if (!write.place.is(write.target)) assign_any(write.target.as_any_tensor(), write.place.as_any_tensor());
    }
    results = mapped(results, [&](const Value& x) { return write_to(x) ? write_to(x)->target : x; });
    const Values& given = results.items();
    if (given.size() < 2) return given.empty() ? Value() : given[0];
    return Value::tuple(given, definition_->schema->result_fields);
  }

 private:
  struct Write {
    Value target;
    Value place;  // what the function writes to: the target, or a copy
  };

  Write* write_to(const Value& place) {
    const auto found = std::ranges::find_if(writes_, [&](const Write& write) { return write.place.is(place); });
    return found == writes_.end() ? nullptr : &*found;
  }

  Value place_to_write(const Value& target) {
    const Tensor x = target.as_any_tensor();
    for (const Write& write : writes_) {
      if (write.target.is(target)) return write.place;
    }
    const GradModeScope untracked(false);
    // The backward needs the old value, and the history an ordinary write.
    const bool is_direct = is_plain_memory(x) && !is_tracked_;
    if (is_direct) announce_write(x);
    return writes_.emplace_back(target, is_direct ? target : Value(plain_copy(x))).place;
  }

  Value compute(const Value& passed) {
    Exchange exchange(definition_->name);
    const std::vector<rushlight::Value> lent = exchange.lend(passed);
    const Value returned = Access::unwrap(exchange.run([&] { return definition_->function(lent); }));
    const auto take = [&](const Value& x) {
      const Value original = exchange.original_of(x);
      return write_to(original) ? original : Value(exchange.take(x));
    };
    const std::vector<Type>& types = definition_->results;
    const std::span<const Value> parts =
        types.size() > 1 && returned.is_tuple() ? std::span(returned.items()) : std::span(&returned, 1);
    const auto refuse = [&](const Value& part) {
      fail_as(kTypeError, "{} returned a {}, which does not fit its schema {}", definition_->name, type_name(part),
              definition_->schema->text);
    };
    if (types.empty() ? !returned.is_none() : parts.size() != types.size()) refuse(returned);
    Values results;
    for (size_t i = 0; i < types.size(); ++i) {
      const std::optional<Value> result = as_result(parts[i], types[i], take);
      if (!result) refuse(parts[i]);
      results.push_back(*result);
    }
    return Value::list(std::move(results));
  }

  Value with_history(const Value& results) {
    Values all = results.items();
    const Values returned = tensors_in(results);
    for (const Value& argument : written_) {
      if (std::ranges::none_of(returned, [&](const Value& x) { return x.is(argument); })) all.push_back(argument);
    }
    const Value outputs = Value::list(std::move(all));
    const Value backward = make_ref<Backward>(definition_, arguments_, outputs);
    const Values plain = tensors_in(outputs);
    Values request{Value::tuple(plain), backward, backward, Value::tuple(inputs_)};
    const Values joined = find_operator("prim::with_backward").call({request}).items();
    for (size_t i = 0; i < plain.size(); ++i) {
      if (Write* write = write_to(plain[i])) write->place = joined[i];
    }
    return filled(results, joined);
  }

  std::shared_ptr<const Definition> definition_;
  Value arguments_;
  Values inputs_;  // the tensors among those
  bool is_tracked_;
  Values written_;  // the written arguments, as they are passed
  std::vector<Write> writes_;
};

bool is_carried(const Type& type, bool is_result) {
  if (type.kind == Kind::Union && type.items[1].kind != Kind::None) return false;
  if (type.kind == Kind::List || type.kind == Kind::Union) return is_carried(type.items[0], is_result);
  if (type.kind == Kind::DType || type.kind == Kind::Device) return !is_result;
  return type.kind == Kind::Tensor || (type.kind >= Kind::Bool && type.kind <= Kind::Str);
}

bool has_tensors(const Type& type) {
  return type.items.empty() ? type.kind == Kind::Tensor : has_tensors(type.items[0]);
}

std::vector<Type> results_of(const Schema& schema) {
  return schema.result.kind == Kind::Tuple ? schema.result.items : std::vector{schema.result};
}

void check(const Schema& schema) {
  const auto refuse = [&](const std::string& what) {
    fail_as(kUnsupported, "a custom operator cannot have {}: {}", what, schema.text);
  };
  if (schema.variadic) refuse("any number of arguments");
  for (const Schema::Argument& argument : schema.arguments) {
    if (!is_carried(argument.type, false)) refuse(format("an argument of type {}", to_text(argument.type)));
    if (argument.has_default && !argument.fallback) refuse("a default that is no literal");
    if (argument.is_written && !has_tensors(argument.type)) refuse("a written argument that is no tensor");
  }
  for (const Type& type : results_of(schema)) {
    if (!is_carried(type, true)) refuse(format("a result of type {}", to_text(type)));
  }
  // Tensor(a), as opposed to Tensor(a!).
  for (std::string_view rest = schema.text.substr(schema.text.rfind("->")); rest.find("Tensor(") != rest.npos;) {
    rest.remove_prefix(rest.find("Tensor(") + 1);
    if (rest.find('!') > rest.find(')')) refuse("a result that is a view");
  }
}

}  // namespace
}  // namespace rl

void rushlight::register_operator(const std::string& schema, OperatorFunction function, OperatorBackward backward) {
  if (!function) throw Error("ValueError", "the function of an operator is empty: " + schema);
  detail::guarded([&] {
    std::unique_ptr<rl::CustomOverload> overload;
    try {
      overload = std::make_unique<rl::CustomOverload>(schema);
    } catch (const std::logic_error&) {  // from a number that is none
      rl::fail_as(rl::kValueError, "malformed operator schema '{}'", schema);
    } catch (const rl::Error& error) {
      rl::throw_error(rl::kValueError, error.message);
    }
    rl::check(overload->schema);
    const auto definition = std::make_shared<const rl::Definition>(
        rl::Definition{schema.substr(0, schema.find('(')), &overload->schema, rl::results_of(overload->schema),
                       std::move(function), std::move(backward)});
    overload->run = [definition](const rl::Values& arguments) { return rl::Call(definition, arguments).run(); };
    rl::register_custom_overload(std::move(overload));
  });
}
