#include <algorithm>
#include <map>

#include "archive/program.h"
#include "runtime/complex_number.h"
#include "runtime/exceptions.h"
#include "runtime/operator.h"
#include "runtime/packed_weights.h"
#include "runtime/protocol.h"
#include "runtime/refusal.h"
#include "runtime/type_test.h"
#include "runtime/typed_number.h"
#include "vm/instance.h"
#include "vm/script_function.h"

namespace rl {
namespace {

static_assert(std::size(kOpNames) == static_cast<size_t>(Op::Unreachable) + 1);
static_assert(std::size(kTypeNames) == static_cast<size_t>(Type::Kind::Class) + 1);

using Values = std::vector<Value>;

template <class Items, class Encode>
Value tuple_of(const Items& items, const Encode& encode) {
  Values values;
  for (const auto& item : items) values.push_back(encode(item));
  return Value::tuple(std::move(values));
}

Value numbers(const Vars& vars) { return Value::tuple({vars.begin(), vars.end()}); }

// The folders are the author's, and of no use on another machine.
std::string_view file_name_of(const Source& source) {
  return std::string_view(source.name).substr(source.name.find_last_of("/\\") + 1);
}

class ProgramEncoder {
 public:
  Value run(const Value& root) {
    const Value first = encode(root);
    Values records;
    while (records.size() < objects_.size()) records.push_back(record_of(Value(objects_[records.size()])));
    return Value::tuple({first, Value::tuple(records), Value::tuple(sources_), Value::tuple(sites_)});
  }

 private:
  // Equal texts become one value, which the pickle then holds once.
  Value text(std::string_view letters) {
    return texts_.try_emplace(std::string(letters), std::string(letters)).first->second;
  }
  Value name(Symbol symbol) { return symbol ? text(symbol.text()) : Value(); }
  Value names(const std::vector<Symbol>& symbols) {
    return tuple_of(symbols, [&](Symbol symbol) { return name(symbol); });
  }
  template <class Enum, size_t count>
  Value name(const std::string_view (&table)[count], Enum member) {
    return text(table[static_cast<size_t>(member)]);
  }
  Value tagged(std::string_view tag, Values parts = {}) {
    parts.insert(parts.begin(), text(tag));
    return Value::tuple(std::move(parts));
  }
  Value encode_all(std::span<const Value> values) {
    return tuple_of(values, [&](const Value& value) { return encode(value); });
  }

  Value encode(const Value& value) {
    const RecursionGuard guard;
    if (!number_type(value).empty()) return tagged("number", {value.as_scalar(), text(number_type(value))});
    if (Object* member = value.member()) {
      const Value plain = value.is_str() ? text(value.as_str()) : Value(value.as_scalar());
      return tagged("member", {plain, encode(Ref<Object>(member))});
    }
    switch (value.kind()) {
      case Value::Kind::DType: return tagged("dtype", {static_cast<int64_t>(value.as_any_dtype())});
      case Value::Kind::Ellipsis: return tagged("ellipsis");
      case Value::Kind::Unbound: return tagged("unbound");
      case Value::Kind::Device: return tagged("device", {text(to_text(value.as_device()))});
      case Value::Kind::Tuple: return encode_tuple(value);
      case Value::Kind::Range:
        return tagged("range", {value.as_range().start, value.as_range().stop, value.as_range().step});
      case Value::Kind::Slice: {
        const Slice& slice = value.as_slice();
        return tagged("slice", {encode(slice.start), encode(slice.stop), encode(slice.step)});
      }
      case Value::Kind::List:
      case Value::Kind::Dict:
      case Value::Kind::Set: return reference(value);
      case Value::Kind::Object: return is_complex_number(value) || is_packed(value) ? value : encode_object(value);
      default: return value;
    }
  }

  // The class of a container where it is not the plain one, and `usual` does not say so.
  Value flavor_or(const Value& container, const Value& usual) {
    return usual.is_none() && flavor_of(container) != Flavor::Plain ? name(kFlavorNames, flavor_of(container))
                                                                    : encode(usual);
  }

  // Once for each, so that `is` holds after loading.
  Value encode_tuple(const Value& value) {
    if (const auto known = tuples_.find(value.identity()); known != tuples_.end()) return known->second.second;
    const Value encoded = tagged("tuple", {flavor_or(value, value.as_tuple().type), encode_all(value.items())});
    return tuples_.try_emplace(value.identity(), value, encoded).first->second.second;
  }

  Value encode_object(const Value& value) {
    if (value.is(type_of({}))) return tagged("none_type");
    const Callable* callable = value.as_object().as_callable();
    if (callable && callable->as_operator()) return tagged("operator", {encode(callable->as_operator())});
    if (const auto* bound = value.object_as<BoundMethod>()) {
      return tagged("method", {encode(bound->receiver), encode(bound->method)});
    }
    if (const auto* test = value.object_as<TypeTest>()) return tagged("type", {encode(test->tested)});
    if (const auto* refusal = value.object_as<Refusal>()) return tagged("refusal", {text(refusal->reason)});
    if (const auto* thrown = value.object_as<Exception>()) {
      return tagged("error", {text(thrown->error.type), text(thrown->error.message)});
    }
    if (const auto* kind = value.object_as<ExceptionType>()) return tagged("error_type", {text(kind->name())});
    return reference(value);
  }

  Value reference(const Value& value) {
    const auto [entry, is_new] = places_.try_emplace(value.identity(), objects_.size());
    if (is_new) objects_.push_back(value);
    return tagged("object", {entry->second});
  }

  // Sorted, so that saving is repeatable.
  template <class Table>
  Value members(const Table& table) {
    std::map<std::string, Value> sorted;
    for (const auto& [key, member] : table) sorted[key.text()] = member;
    return tuple_of(sorted, [&](const auto& entry) { return Value::tuple({text(entry.first), encode(entry.second)}); });
  }

  Value record_of(const Value& value) {
    if (value.is_list()) return tagged("list", {encode_all(value.items())});
    if (!value.is_object()) {
      const auto pair = [&](const Dict::Entry& entry) {
        return Value::tuple({encode(entry.first), encode(entry.second)});
      };
      std::vector<Dict::Entry> entries = value.as_dict().entries();
      if (value.is_set()) {
        std::ranges::transform(members_of(value.as_dict()), entries.begin(),
                               [](const Value& member) { return Dict::Entry(member, {}); });
      }
      return tagged(value.is_set() ? "set" : "dict",
                    {tuple_of(entries, pair), flavor_or(value, value.as_dict().factory)});
    }
    if (auto* function = value.object_as<ScriptFunction>()) {
      return tagged("function",
                    {text(function->name()), encode(*function->definition()), encode_all(function->default_values())});
    }
    if (auto* type = value.object_as<TupleClass>()) {
      return tagged("tuple_type",
                    {text(type->name()), names(type->fields), encode_all(type->default_values()), encode(type->body)});
    }
    if (const auto* instance = value.object_as<Instance>()) {
      const auto pair = [&](const auto& entry) { return Value::tuple({name(entry.first), encode(entry.second)}); };
      return tagged("instance", {encode(Ref<Class>(&instance->own_class())), tuple_of(instance->attributes(), pair)});
    }
    const auto* type = value.object_as<Class>();
    ensure(type != nullptr, "a snapshot holds only what can be saved");
    const auto ancestor = [&](const auto& entry) {
      return Value::tuple({encode(Ref<Class>(const_cast<Class*>(entry.first))), members(entry.second)});
    };
    return tagged("class",
                  {text(type->name()), encode(type->declared), members(type->methods), members(type->getters),
                   members(type->setters), members(type->constants), tuple_of(type->ancestors, ancestor),
                   encode(type->origin), text(type->refusal), members(type->own_methods), encode(type->constructor),
                   type->slots ? names(*type->slots) : Value(), names(type->error_kinds), names(type->builtin_kinds)});
  }

  Value encode(const Outline& outline) {
    const auto member = [&](const Outline::Member& entry) {
      return Value::tuple({name(entry.name), name(kRoleNames, entry.role), encode(entry.declared), entry.dropped});
    };
    return Value::tuple(
        {text(outline.class_name), outline.is_module, tuple_of(outline.members, member), names(outline.methods)});
  }

  Value encode(const Type& type) {
    if (type.kind == Type::Kind::Any) return {};
    return Value::tuple({name(kTypeNames, type.kind),
                         tuple_of(type.items, [&](const Type& item) { return encode(item); }), text(type.name),
                         names(type.fields)});
  }

  Value encode(const Operator* op) {
    if (!op) return {};
    const Dialect dialect = op->dialect();
    return Value::tuple(
        {name(op->name()), dialect.function ? text("function") : dialect.method, dialect.archive_version});
  }

  Value encode(const Site& site) {
    const Source& source = *site.source;
    const auto [file, is_new_file] = places_.try_emplace(&source, sources_.size());
    if (is_new_file) {
      sources_.push_back(Value::tuple({text(file_name_of(source)), source.text, source.first_line, source.library}));
    }
    const size_t index = file->second;
    const auto [entry, is_new] = places_.try_emplace(&site, sites_.size());
    if (is_new) sites_.push_back(Value::tuple({index, site.span.begin, site.span.end, name(site.function)}));
    return entry->second;
  }

  Value encode(const Function& function) {
    const auto parameter = [&](const Parameter& entry) {
      return Value::tuple(
          {name(entry.name), name(kParameterKindNames, entry.kind), encode(entry.type), entry.has_default});
    };
    return Value::tuple({name(function.name), encode(*function.site), tuple_of(function.parameters, parameter),
                         function.capture_count, function.is_method, encode(function.body)});
  }

  Value encode(const Block& block) {
    const auto instruction = [&](const Instruction& entry) {
      return Value::tuple({name(kOpNames, entry.op), numbers(entry.inputs), numbers(entry.outputs), encode(*entry.site),
                           name(entry.name), names(entry.keywords), encode(entry.constant), encode(entry.target),
                           entry.function ? encode(*entry.function) : Value(),
                           tuple_of(entry.blocks, [&](const Block& inner) { return encode(inner); })});
    };
    return Value::tuple({numbers(block.parameters), tuple_of(block.instructions, instruction)});
  }

  std::unordered_map<const RefCounted*, std::pair<Value, Value>> tuples_;
  Values objects_;
  Values sources_;
  Values sites_;
  std::unordered_map<const RefCounted*, size_t> places_;  // in whichever of the three tables
  std::unordered_map<std::string, Value> texts_;
};

}  // namespace

Value encode_program(const Value& root) { return ProgramEncoder().run(root); }

}  // namespace rl
