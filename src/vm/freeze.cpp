#include "vm/freeze.h"

#include <unordered_map>
#include <unordered_set>

#include "ir/protocol.h"
#include "vm/instance.h"
#include "vm/script_function.h"

namespace rl {
namespace {

constexpr std::string_view kImplicitMethods[] = {
    "__call__", "__len__", "__iter__", "__getitem__", "__setitem__", "__contains__", "__bool__",
};

class Freezer {
 public:
  Value run(const Value& module, std::span<const Symbol> methods) {
    for (const Symbol name : methods) mention(name);
    for (const std::string_view name : kImplicitMethods) mention(Symbol(name));
    Value result = copy(module);
    // Types are not known, so any name that the code mentions may be a member of any class.
    for (size_t i = 0; i < adopted_.size();) {
      const Adoption adoption = adopted_[i];
      const size_t known = names_.size();
      for (size_t name = adoption.names_done; name < known; ++name) add_member(adoption, names_[name]);
      adopted_[i].names_done = known;
      // A new method may have mentioned new names.
      i = names_.size() > known ? 0 : i + 1;
    }
    copy_tensor_data();
    return result;
  }

 private:
  // An object of the host, and the class that we are building for its copy.
  struct Adoption {
    Value original;
    Ref<Class> type;
    size_t names_done = 0;
  };

  void mention(Symbol name) {
    if (mentioned_.insert(name).second) names_.push_back(name);
  }

  Value remember(const Value& original, Value replica) {
    return copies_.emplace(original.identity(), std::pair{original, std::move(replica)}).first->second.second;
  }

  Value copy(const Value& value) {
    if (value.is_immutable()) return value;
    if (const auto known = copies_.find(value.identity()); known != copies_.end()) return known->second.second;
    const RecursionGuard guard;
    if (value.is_tensor()) {
      const Tensor tensor = value.as_tensor();
      tensors_.emplace_back(tensor.impl()->storage, tensor.sizes(), tensor.impl()->map);
      tensor.data();
      return remember(value, tensors_.back());
    }
    if (value.is_tuple()) {
      std::vector<Value> items;
      for (const Value& item : value.items()) items.push_back(copy(item));
      return Value::tuple(std::move(items), value.as_tuple().type);
    }
    if (value.is_list()) {
      const Value list = remember(value, Value::list());
      for (const Value& item : value.items()) list.as_list().edit().push_back(copy(item));
      return list;
    }
    if (value.is_dict() || value.is_set()) {
      const Value dict = remember(value, value.is_dict() ? Value::dict() : Value::set());
      for (const auto& [key, item] : value.as_dict().entries()) dict.as_dict().set(copy(key), copy(item));
      return dict;
    }
    if (const auto* bound = value.object_as<BoundMethod>()) {
      return make_ref<BoundMethod>(copy(bound->receiver), copy(bound->method));
    }
    if (auto* function = value.object_as<ScriptFunction>(); function && function->definition()) {
      return copy_function(value, *function);
    }
    const auto outline = value.is_object() ? value.as_object().outline() : std::nullopt;
    return outline ? copy_object(value, *outline) : value;
  }

  Ref<Callable> copy(const Ref<Callable>& callable) {
    return Ref<Callable>(copy(Value(callable)).object_as<Callable>());
  }

  Value copy_object(const Value& value, const Outline& outline) {
    const auto* native = value.object_as<Instance>();
    const Ref<Class> type = native ? Ref<Class>(&native->own_class()) : make_ref<Class>(type_name(value));
    if (!native) {
      type->origin = value.as_object().type();
      type->declared = outline;
      adopted_.push_back({value, type});
    }
    const Value instance = remember(value, make_ref<Instance>(type));
    for (const Outline::Member& member : outline.members) {
      const Symbol name = member.name;
      if_possible([&] { instance.as_object().set_attribute(name, copy(get_attribute(value, name))); });
    }
    return instance;
  }

  void add_member(const Adoption& adoption, Symbol name) {
    if_possible([&] {
      if (const Ref<Callable> method = adoption.original.as_object().find_method(name)) {
        adoption.type->methods[name] = copy(method);

      } else if (const std::optional<Value> member =
                     name.text().starts_with("__") ? std::nullopt : find_attribute(adoption.type->origin, name)) {
        if (type_name(*member) == "property") {
          adoption.type->getters[name] =
              Ref<Callable>(copy(get_attribute(*member, Symbol("fget"))).object_as<Callable>());
        } else {
          adoption.type->constants[name] = copy(*member);
        }
      }
    });
  }

  // What cannot be copied may never be used. If it is, it is missing then.
  template <class Work>
  static bool if_possible(const Work& work) {
    try {
      work();
      return true;
    } catch (const Error& error) {
      if (error.type == kMemoryError || error.type == "KeyboardInterrupt") throw;
      return false;
    }
  }

  Value copy_function(const Value& value, ScriptFunction& original) {
    const auto frozen = make_ref<ScriptFunction>(original.name());
    remember(value, frozen);
    std::vector<Value> defaults;
    for (const Value& fallback : original.default_values()) defaults.push_back(copy(fallback));
    frozen->define(with_fixed_globals(*original.definition()), std::move(defaults), original.optimizes());
    return frozen;
  }

  Function with_fixed_globals(Function function) {
    for_each_instruction(function.body, [&](Instruction& instruction) {
      if (instruction.op == Op::GetGlobal) {
        if (if_possible([&] { instruction.constant = copy(get_attribute(instruction.constant, instruction.name)); })) {
          instruction.op = Op::Constant;
        }
      } else if (instruction.function) {
        instruction.function = std::make_shared<const Function>(with_fixed_globals(*instruction.function));
      } else if (instruction.name) {
        mention(instruction.name);
      } else if (instruction.constant.is_str() && instruction.constant.as_str().find(' ') == std::string::npos) {
        mention(Symbol(instruction.constant.as_str()));  // for getattr
      }
    });
    return function;
  }

  // Tensors that overlap go on sharing memory.
  void copy_tensor_data() {
    const auto start_of = [](const Tensor& tensor) { return tensor.storage().buffer->data(); };
    const auto end_of = [&](const Tensor& tensor) { return start_of(tensor) + tensor.storage().buffer->size(); };
    std::ranges::sort(tensors_, {}, [&](const Tensor& tensor) { return std::pair(tensor.dtype(), start_of(tensor)); });
    for (size_t first = 0, last = 0; first < tensors_.size(); first = last) {
      const DType dtype = tensors_[first].dtype();
      const std::byte* const start = start_of(tensors_[first]);
      std::byte* end = end_of(tensors_[first]);
      for (++last; last < tensors_.size() && tensors_[last].dtype() == dtype && start_of(tensors_[last]) < end;
           ++last) {
        end = std::max(end, end_of(tensors_[last]));
      }
      const Ref<Storage> storage = Tensor::storage_over(Buffer::allocate(end - start), dtype);
      std::copy(start, static_cast<const std::byte*>(end), storage->buffer->data());
      storage->mark_constant();
      for (const Tensor& tensor : std::span(tensors_).subspan(first, last - first)) {
        tensor.impl()->map.offset += (start_of(tensor) - start) / size_of(dtype);
        tensor.impl()->storage = storage;
      }
    }
  }

  std::unordered_map<const RefCounted*, std::pair<Value, Value>> copies_;  // the original is held, to keep its address
  std::vector<Tensor> tensors_;
  std::vector<Adoption> adopted_;
  std::vector<Symbol> names_;
  std::unordered_set<Symbol> mentioned_;
};

}  // namespace

Value freeze(const Value& module, std::span<const Symbol> methods) { return Freezer().run(module, methods); }

}  // namespace rl
