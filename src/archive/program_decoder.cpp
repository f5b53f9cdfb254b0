#include <algorithm>

#include "archive/loaded_source.h"
#include "archive/program.h"
#include "ir/passes.h"
#include "runtime/cycles.h"
#include "runtime/exceptions.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "runtime/refusal.h"
#include "runtime/type_test.h"
#include "runtime/typed_number.h"
#include "vm/instance.h"
#include "vm/reach.h"
#include "vm/script_function.h"

namespace rl {
namespace {

using Values = std::vector<Value>;

[[noreturn]] void malformed(std::string_view what) { fail("the saved program is malformed: {}", what); }

Symbol name_of(const Value& value) { return value.is_none() ? Symbol() : Symbol(value.as_str()); }

template <class Enum, size_t count>
Enum member_named(const std::string_view (&table)[count], const Value& name) {
  const auto index = std::ranges::find(table, name.as_str()) - std::begin(table);
  if (index == count) malformed(format("'{}' is unknown", name.as_str()));
  return static_cast<Enum>(index);
}

template <class Item>
const Item& entry_of(const std::vector<Item>& table, const Value& index) {
  if (index.as_int() < 0 || index.as_int() >= std::ssize(table)) malformed("it refers to nothing");
  return table[index.as_int()];
}

template <class T>
Ref<T> object_of(const Value& value) {
  if (!value.object_as<T>()) malformed(format("a '{}' is out of place", type_name(value)));
  return Ref<T>(value.object_as<T>());
}

std::string error_kind(const std::string& name) {
  if (!is_builtin_error(name) && name != kUnsupported) malformed(format("'{}' is no built-in exception", name));
  return name;
}

size_t count_defaults(const Function& function) {
  return std::ranges::count(function.parameters, true, &Parameter::has_default);
}

// A type is one object, whichever program names it, since `type(x) is int` must hold.
Value callable_for(const Operator& op) {
  const bool is_type = op.name() == "prim::type" || op.as_callable()->has_instance({});
  return (is_type && !op.dialect().method ? find_operator(op.name().text()) : op).as_callable();
}

// Objects may refer to each other, so all are made before any is filled.
class ProgramDecoder {
 public:
  explicit ProgramDecoder(bool owns_tensors) : owns_tensors_(owns_tensors) {}

  Value run(const Value& encoded) {
    const Values& tables = parts(encoded, 4);
    for (const Value& entry : tables[2].items()) {
      const Values& source = parts(entry, 4);
      sources_.emplace_back(make_ref<LoadedSource>(source[0].as_str(), source[1].as_str(),
                                                   std::clamp<int64_t>(source[2].as_int(), 1, INT32_MAX / 2),
                                                   source[3].as_bool()));
    }
    for (const Value& entry : tables[3].items()) sites_.push_back(site(parts(entry, 4)));
    const Values& records = tables[1].items();
    objects_.resize(records.size());
    using Step = void (ProgramDecoder::*)(Value&, const Values&);
    // Hashing a key may run its methods, so dicts come last.
    const std::tuple<std::string_view, size_t, Step> steps[] = {
        {"list", 2, &ProgramDecoder::make_container},        {"dict", 3, &ProgramDecoder::make_container},
        {"set", 3, &ProgramDecoder::make_container},         {"function", 4, &ProgramDecoder::make_function},
        {"class", 15, &ProgramDecoder::make_class},          {"instance", 3, &ProgramDecoder::make_instance},
        {"tuple_type", 5, &ProgramDecoder::make_tuple_type}, {"function", 4, &ProgramDecoder::fill_function},
        {"class", 15, &ProgramDecoder::fill_class},          {"instance", 3, &ProgramDecoder::fill_instance},
        {"list", 2, &ProgramDecoder::fill_container},        {"dict", 3, &ProgramDecoder::fill_container},
        {"set", 3, &ProgramDecoder::fill_container},
    };
    for (const auto& [tag, size, step] : steps) {
      for (size_t i = records.size(); i-- > 0;) {
        if (tag_of(records[i]) == tag) {
          const bool is_new = objects_[i].is_none();
          (this->*step)(objects_[i], parts(records[i], size));
          if (is_new) made_.add(objects_[i]);
        }
      }
    }
    return decode(tables[0]);
  }

 private:
  // A function's values get new numbers, so that a large one in the file costs no memory.
  using Numbering = std::unordered_map<int64_t, Var>;

  static const Values& parts(const Value& tuple, size_t count) {
    if (tuple.items().size() != count) malformed("a record has the wrong size");
    return tuple.items();
  }

  static std::vector<std::pair<Value, Value>> pairs(const Value& table) {
    std::vector<std::pair<Value, Value>> entries;
    for (const Value& entry : table.items()) {
      const Values& pair = parts(entry, 2);
      entries.emplace_back(pair[0], pair[1]);
    }
    return entries;
  }

  static const std::string& tag_of(const Value& tuple) {
    if (tuple.items().empty()) malformed("a record is empty");
    return tuple.items()[0].as_str();
  }

  Ref<const Site> site(const Values& entry) {
    const Ref<const Source>& source = entry_of(sources_, entry[0]);
    const int64_t end = std::clamp<int64_t>(entry[2].as_int(), 0, std::ssize(source->text));
    const Span span{static_cast<uint32_t>(std::clamp<int64_t>(entry[1].as_int(), 0, end)), static_cast<uint32_t>(end)};
    return make_ref<Site>(source, span, name_of(entry[3]));
  }

  static std::vector<Symbol> names(const Value& tuple) {
    std::vector<Symbol> symbols;
    for (const Value& name : tuple.items()) symbols.emplace_back(name.as_str());
    return symbols;
  }

  Values decode_all(const Value& tuple) {
    Values values;
    for (const Value& item : tuple.items()) values.push_back(decode(item));
    return values;
  }

  Value decode(const Value& value) {
    if (value.is_tensor() && owns_tensors_) value.as_stored_tensor().storage().mark_constant();
    if (!value.is_tuple()) return value;
    const RecursionGuard guard;
    const std::string& tag = tag_of(value);
    if (tag == "ellipsis") return Value::ellipsis();
    if (tag == "unbound") return Value::unbound();
    if (tag == "none_type") return rl::type_of({});
    if (tag == "number") return typed_number(parts(value, 3)[1], parts(value, 3)[2].as_str());
    if (tag == "member") return member_of(parts(value, 3));
    if (tag == "range" || tag == "slice") {
      const Values& bounds = parts(value, 4);
      if (tag == "slice") return Value::slice(decode(bounds[1]), decode(bounds[2]), decode(bounds[3]));
      return Value::range(bounds[1].as_int(), bounds[2].as_int(), bounds[3].as_int());
    }
    if (tag == "tuple") return tuple_of(value);
    if (tag == "method" || tag == "error") {
      const Values& pair = parts(value, 3);
      if (tag == "error") return make_ref<Exception>(Error(pair[1].as_str(), pair[2].as_str(), {}));
      return make_ref<BoundMethod>(decode(pair[1]), object_of<Callable>(decode(pair[2])));
    }
    const Value& detail = parts(value, 2)[1];
    if (tag == "dtype") return any_dtype_from_code(detail.as_int());
    if (tag == "device") return device_named(detail.as_str());
    if (tag == "operator") return callable_for(operator_of(detail));
    if (tag == "type") return make_ref<TypeTest>(type_of(detail));
    if (tag == "refusal") return make_ref<Refusal>(detail.as_str());
    if (tag == "error_type") return exception_type(error_kind(detail.as_str()));
    if (tag != "object" || entry_of(objects_, detail).is_none()) malformed(format("it holds an unknown '{}'", tag));
    return entry_of(objects_, detail);
  }

  Value tuple_of(const Value& encoded) {
    if (const auto known = tuples_.find(encoded.identity()); known != tuples_.end()) return known->second;
    const Values& record = parts(encoded, 3);
    const bool is_size = record[1].is_str() && member_named<Flavor>(kFlavorNames, record[1]) == Flavor::Size;
    const Value tuple = is_size ? torch_size(decode_all(record[2]))
                                : Value::tuple(decode_all(record[2]),
                                               record[1].is_none() ? nullptr : object_of<TupleType>(decode(record[1])));
    return tuples_[encoded.identity()] = tuple;
  }

  Value member_of(const Values& record) {
    if (!record[1].is_number() && !record[1].is_str()) malformed("a member of an enum has no plain value");
    return record[1].as_member(object_of<Instance>(decode(record[2])));
  }

  const Operator& operator_of(const Value& value) {
    const Values& entry = parts(value, 3);
    if (entry[0].as_str().find("::") == std::string::npos) malformed(format("'{}' is no operator", entry[0].as_str()));
    const auto version = static_cast<int>(std::clamp<int64_t>(entry[2].as_int(), 0, INT8_MAX));
    const bool function = entry[1].is_str() && entry[1].as_str() == "function";
    const bool method = !function && entry[1].as_bool();
    return find_operator(entry[0].as_str(),
                         {.method = method, .archive_version = version, .from_file = true, .function = function});
  }

  Type type_of(const Value& value) {
    if (value.is_none()) return {};
    const RecursionGuard guard;
    const Values& entry = parts(value, 4);
    Type type(member_named<Type::Kind>(kTypeNames, entry[0]), {}, entry[2].as_str());
    for (const Value& item : entry[1].items()) type.items.push_back(type_of(item));
    type.fields = names(entry[3]);
    const bool is_listed = type.kind == Type::Kind::List || type.kind == Type::Kind::Sequence;
    const size_t least = type.kind == Type::Kind::Dict || type.kind == Type::Kind::Union ? 2 : is_listed;
    if (type.items.size() < std::max(least, type.fields.size())) malformed("a type lacks its parts");
    return type;
  }

  void make_container(Value& object, const Values& record) {
    const std::string& tag = record[0].as_str();
    object = tag == "list" ? Value::list() : tag == "dict" ? Value::dict() : Value::set();
  }
  void make_function(Value& object, const Values& record) { object = make_ref<ScriptFunction>(record[1].as_str()); }
  void make_class(Value& object, const Values& record) { object = make_ref<Class>(record[1].as_str()); }
  void make_instance(Value& object, const Values& record) {
    object = make_ref<Instance>(object_of<Class>(decode(record[1])));
  }
  void make_tuple_type(Value& object, const Values& record) {
    const auto type = make_ref<TupleClass>(record[1].as_str(), names(record[2]), decode_all(record[3]));
    if (type->default_values().size() > type->fields.size()) malformed("a named tuple has too many defaults");
    type->body = object_of<Class>(decode(record[4]));
    object = type;
  }

  void fill_container(Value& object, const Values& record) {
    if (object.is_list()) {
      object.as_list().edit() = decode_all(record[1]);
      return;
    }
    for (const auto& [key, item] : pairs(record[1])) {
      object.as_dict().set(decode(key), decode(item));
    }
    Dict& dict = object.as_dict();
    if (record[2].is_str()) {
      dict.flavor = member_named<Flavor>(kFlavorNames, record[2]);
      if (dict.flavor == Flavor::Size || (dict.flavor == Flavor::Frozen) != object.is_set()) {
        malformed("a container has the wrong class");
      }
    } else if (!record[2].is_none()) {
      dict.factory = decode(record[2]);
      if (object.is_dict()) dict.flavor = Flavor::Default;
    }
    // A set keeps the order that it was saved in.
    dict.modified = false;
  }

  void fill_instance(Value& object, const Values& record) {
    for (const auto& [key, item] : pairs(record[2])) {
      object.object_as<Instance>()->store(Symbol(key.as_str()), decode(item));
    }
  }

  Class::Functions functions(const Value& table) {
    Class::Functions result;
    for (const auto& [key, item] : pairs(table)) {
      result[Symbol(key.as_str())] = object_of<Callable>(decode(item));
    }
    return result;
  }

  void fill_class(Value& object, const Values& record) {
    Class& type = *object.object_as<Class>();
    const Values& outline = parts(record[2], 4);
    type.declared = {outline[0].as_str(), outline[1].as_bool(), {}, names(outline[3])};
    for (const Value& entry : outline[2].items()) {
      const Values& member = parts(entry, 4);
      type.declared.members.push_back({Symbol(member[0].as_str()), member_named<Outline::Role>(kRoleNames, member[1]),
                                       type_of(member[2]), member[3].as_bool()});
    }
    type.methods = functions(record[3]);
    type.getters = functions(record[4]);
    type.setters = functions(record[5]);
    for (const auto& [key, item] : pairs(record[6])) {
      type.constants[Symbol(key.as_str())] = decode(item);
    }
    Values bases;
    for (const auto& [key, item] : pairs(record[7])) {
      const Ref<Class> base = object_of<Class>(decode(key));
      type.ancestors.emplace_back(base.get(), functions(item));
      if (base.get() != &type) bases.emplace_back(base);
    }
    type.constants[Symbol("__bases__")] = Value::tuple(std::move(bases));
    if (const auto listed = type.constants.find(Symbol(kParametersName)); listed != type.constants.end()) {
      for (const Value& weight : listed->second.items()) mark_parameter(weight.as_stored_tensor());
      type.constants.erase(listed);
    }
    if (!record[8].is_none()) type.origin = decode(record[8]);
    type.refusal = record[9].as_str();
    type.own_methods = functions(record[10]);
    if (!record[11].is_none()) type.constructor = object_of<Callable>(decode(record[11]));
    if (!record[12].is_none()) type.slots = names(record[12]);
    type.error_kinds = names(record[13]);
    for (const Symbol& kind : type.error_kinds) error_kind(kind.text());
    type.builtin_kinds = names(record[14]);
  }

  void fill_function(Value& object, const Values& record) {
    Function function = function_of(record[2]);
    if (function.capture_count > 0) malformed("a function captures what is not there");
    if (record[3].items().size() != count_defaults(function)) malformed("a function has the wrong number of defaults");
    object.object_as<ScriptFunction>()->define(std::move(function), decode_all(record[3]), true);
  }

  Function function_of(const Value& value) {
    const Values& record = parts(value, 6);
    Function function;
    function.name = Symbol(record[0].as_str());
    function.site = entry_of(sites_, record[1]);
    for (const Value& entry : record[2].items()) {
      const Values& parameter = parts(entry, 4);
      function.parameters.push_back({Symbol(parameter[0].as_str()),
                                     member_named<Parameter::Kind>(kParameterKindNames, parameter[1]),
                                     type_of(parameter[2]), parameter[3].as_bool()});
    }
    function.capture_count = std::max<int64_t>(record[3].as_int(), 0);
    function.is_method = record[4].as_bool();
    Numbering numbering;
    function.body = block_of(record[5], numbering);
    function.types.resize(numbering.size());
    try {
      verify(function, "loading");
    } catch (const Error&) {
      malformed(format("the code of {} is not well formed", function.name));
    }
    infer_types(function);
    return function;
  }

  static Vars variables(const Value& tuple, Numbering& numbering) {
    Vars vars;
    for (const Value& number : tuple.items()) {
      vars.push_back(numbering.try_emplace(number.as_int(), numbering.size()).first->second);
    }
    return vars;
  }

  Block block_of(const Value& value, Numbering& numbering) {
    const RecursionGuard guard;
    Block block{variables(parts(value, 2)[0], numbering), {}};
    for (const Value& entry : value.items()[1].items()) {
      const Values& field = parts(entry, 10);
      Instruction instruction{member_named<Op>(kOpNames, field[0]),
                              variables(field[1], numbering),
                              variables(field[2], numbering),
                              entry_of(sites_, field[3]),
                              name_of(field[4]),
                              names(field[5]),
                              decode(field[6])};
      if (!field[7].is_none()) instruction.target = &operator_of(field[7]);
      if (!field[8].is_none()) instruction.function = std::make_shared<const Function>(function_of(field[8]));
      for (const Value& inner : field[9].items()) instruction.blocks.push_back(block_of(inner, numbering));
      check(instruction);
      block.instructions.push_back(std::move(instruction));
    }
    return block;
  }

  // What the verifier takes on trust from our own front end.
  static void check(const Instruction& instruction) {
    const Op op = instruction.op;
    const bool is_named = op == Op::GetAttr || op == Op::SetAttr || op == Op::GetGlobal || op == Op::CallMethod;
    const bool has_target = op == Op::GetAttr || op == Op::CallMethod || op == Op::Operator;
    const bool is_call = op == Op::Operator || op == Op::CallMethod || op == Op::CallFunction;
    const Value& star = instruction.constant;
    if ((is_named && !instruction.name) || (instruction.target && !has_target) ||
        (!is_call && !instruction.keywords.empty()) ||
        (op == Op::Unpack && !star.is_none() &&
         (star.as_int() < 0 || !star.is_int() || star.as_int() >= std::ssize(instruction.outputs)))) {
      malformed("an instruction lacks a part");
    }
    const Function* nested = instruction.function.get();
    if (nested && (op != Op::Closure || instruction.inputs.size() != nested->capture_count + count_defaults(*nested))) {
      malformed("a nested function has the wrong number of defaults");
    }
  }

  bool owns_tensors_;
  Made made_;
  std::vector<Ref<const Source>> sources_;
  std::vector<Ref<const Site>> sites_;
  Values objects_;
  std::unordered_map<const RefCounted*, Value> tuples_;  // by the address of the encoded form
};

}  // namespace

Value decode_program(const Value& encoded) { return ProgramDecoder(/*owns_tensors=*/true).run(encoded); }

void check_program(const Value& encoded) { ProgramDecoder(/*owns_tensors=*/false).run(encoded); }

}  // namespace rl
