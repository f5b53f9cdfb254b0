#include "archive/pickle.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "archive/enum.h"
#include "archive/pickle_format.h"
#include "archive/quantized_pickle.h"
#include "graph/devices.h"
#include "runtime/complex.h"
#include "runtime/complex_number.h"
#include "runtime/container_types.h"
#include "runtime/containers.h"
#include "runtime/host.h"
#include "runtime/packed_state.h"
#include "runtime/quantized.h"
#include "runtime/refusal.h"
#include "runtime/typed_number.h"
#include "script/syntax.h"
#include "vm/instance.h"

namespace rl {
namespace {

// Values are walked by recursion. This is as deep as saving goes.
constexpr int kMaxDepth = 1000;
// Through its memo, a short pickle can stand for a tree of any size. A walk pays for each use of a value.
constexpr int64_t kMaxValues = 1 << 26;
constexpr int64_t kLettersPerValue = 16;

// By how their names start.
constexpr std::pair<std::string_view, std::string_view> kUnsupportedGlobals[] = {
    {"torch.QUInt2x4Storage", "tensors of dtype quint2x4"},
    {"torch._utils._rebuild_sparse_tensor", "sparse tensors"},
    {"torch._utils._rebuild_tensor_v3", "tensors of this dtype"},
};

constexpr struct {
  std::string_view storage;
  std::string_view dtype;
  DType as_wide;
} kHostStorageTypes[] = {
    {"torch.UInt16Storage", "uint16", DType::Int16},
    {"torch.UInt32Storage", "uint32", DType::Int32},
    {"torch.UInt64Storage", "uint64", DType::Int64},
    {"torch.Float8_e4m3fnStorage", "float8_e4m3fn", DType::UInt8},
    {"torch.Float8_e4m3fnuzStorage", "float8_e4m3fnuz", DType::UInt8},
    {"torch.Float8_e5m2Storage", "float8_e5m2", DType::UInt8},
    {"torch.Float8_e5m2fnuzStorage", "float8_e5m2fnuz", DType::UInt8},
    {"torch.Float8_e8m0fnuStorage", "float8_e8m0fnu", DType::UInt8},
    {"torch.ComplexHalfStorage", "complex32", DType::Int32},
};

// On the stack, the type of a HostTensor's storage, and then that storage.
struct HostStorage final : Object {
  HostStorage(HostTensor tensor, DType as_wide) : tensor(std::move(tensor)), as_wide(as_wide) {}
  std::string type_name() const override { return "storage"; }

  HostTensor tensor;
  DType as_wide;
};

// On the stack, a class of packed weights, and then such an object until it is given its state.
struct Unpacked final : Object {
  explicit Unpacked(PackedWeights::Kind kind) : kind(kind) {}
  std::string type_name() const override { return "packed weights with no state"; }

  PackedWeights::Kind kind;
};

struct UnreadTensor final : ForeignTensor {
  explicit UnreadTensor(std::string reason) : reason(std::move(reason)) {}
  std::string why_foreign() const override { return reason + ", and it was loaded without PyTorch"; }

  std::string reason;
};

Dims dims_of(const Value& tuple) {
  if (tuple.items().size() > kMaxRank) fail("a tensor has {} dimensions", tuple.items().size());
  Dims dims;
  for (const Value& item : tuple.items()) dims.push_back(item.as_int());
  return dims;
}

// The arguments begin with the storage, the offset, the sizes and the strides.
IndexMap map_in(std::span<const Value> arguments) {
  IndexMap map{dims_of(arguments[3]), arguments[1].as_int()};
  if (map.offset < 0 ||
      std::ranges::any_of(map.strides, [](int64_t step) { return step < 0 || step > kMaxElements; })) {
    fail("a tensor has the impossible strides {} or offset {}", map.strides, map.offset);
  }
  // The offset of a tensor with no elements is otherwise checked against nothing.
  if (dims_of(arguments[2]).contains(0)) {
    map.offset = std::min(map.offset, arguments[0].as_stored_tensor().storage().count);
  }
  return map;
}

Value rebuild_quantized_tensor(std::span<const Value> arguments) {
  return rebuild_quantized(arguments[0].as_stored_tensor(), dims_of(arguments[2]), map_in(arguments), arguments[4]);
}

Value rebuild_tensor(std::span<const Value> arguments) {
  const Tensor whole = arguments[0].as_any_tensor();
  IndexMap map = map_in(arguments);
  const size_t flags = arguments.size() > 6 ? arguments[6].as_dict().entries().size() : 0;
  const bool is_conjugate = flags > 0 && is_complex(whole) && arguments[6].as_dict().find("conj");
  if (flags > size_t{is_conjugate}) {
    fail_as(kUnsupported, "lazily negated tensors are not supported; call resolve_neg() before saving");
  }
  Tensor tensor(whole.impl()->storage, dims_of(arguments[2]), std::move(map));
  if (is_complex(whole)) {
    const Tensor view = with_outline(whole, tensor.sizes(), tensor.impl()->map);
    tensor = Tensor(view.impl()->storage, view.sizes(), view.impl()->map);
    tensor.impl()->domain = is_conjugate ? Domain::Conjugate : Domain::Complex;
  }
  tensor.impl()->requires_grad = arguments[4].as_bool() && is_floating(tensor.dtype());
  return tensor;
}

// The weights of an older .pt2 file have these.
Value rebuild_parameter(std::span<const Value> arguments) {
  const Tensor tensor = arguments[0].as_any_tensor();
  tensor.impl()->requires_grad = arguments[1].as_bool() && is_floating(tensor.dtype());
  return tensor;
}

Value rebuild_device(std::span<const Value> arguments) {
  return arguments[0].as_str() == "meta" ? Device::Meta : Device::Cpu;
}

Value rebuild_complex(std::span<const Value> arguments) {
  return complex_number(arguments[0].as_float(), arguments[1].as_float());
}

Value restore_tag(std::span<const Value> arguments) {
  declare_type(arguments[0], parse_type(arguments[1].as_str()));
  return arguments[0];
}

template <Type::Kind item>
Value list_of(std::span<const Value> arguments) {
  declare_type(arguments[0], {Type::Kind::List, {item}});
  return arguments[0];
}

Value empty_hooks(std::span<const Value> /*arguments*/) { return Value::dict(); }

struct Builder {
  std::string_view name;
  size_t arity;  // at least
  Value (*build)(std::span<const Value> arguments);
};

constexpr Builder kBuilders[] = {
    {"torch._utils._rebuild_tensor_v2", 6, rebuild_tensor},
    {"torch._utils._rebuild_parameter", 2, rebuild_parameter},
    {kRebuildQuantized, 7, rebuild_quantized_tensor},
    {"torch.device", 1, rebuild_device},
    {"builtins.complex", 2, rebuild_complex},
    {"collections.OrderedDict", 0, empty_hooks},
    {"torch.jit._pickle.restore_type_tag", 2, restore_tag},
    {"torch.jit._pickle.build_intlist", 1, list_of<Type::Kind::Int>},
    {"torch.jit._pickle.build_doublelist", 1, list_of<Type::Kind::Float>},
    {"torch.jit._pickle.build_boollist", 1, list_of<Type::Kind::Bool>},
    {"torch.jit._pickle.build_tensorlist", 1, list_of<Type::Kind::Tensor>},
};

class Unpickler {
 public:
  Unpickler(std::string_view bytes, PickleContext& context) : rest_(bytes), context_(context) {}

  Value run() {
    for (Opcode opcode = Opcode::Stop; (opcode = static_cast<Opcode>(read_unsigned(1))) != Opcode::Stop;) {
      step(opcode);
      checked({0, std::max({std::ssize(items_), std::ssize(stack_), std::ssize(marks_)})});
    }
    return take(1).values[0];
  }

 private:
  struct Extent {
    int depth = 0;
    int64_t values = 1;
  };
  struct Item {
    Value value;
    Extent extent;
    const Builder* builder = nullptr;
    bool sealed = false;  // part of another value; changing it now could make a cycle, or deepen that value unseen
  };
  struct Taken {
    std::vector<Value> values;
    Extent extent;  // of the deepest, and of all together with something that holds them
  };

  static Extent checked(Extent extent) {
    if (extent.depth > kMaxDepth) fail("the pickle nests values more than {} deep", kMaxDepth);
    if (extent.values > kMaxValues) fail("the pickle stands for more than {} values", kMaxValues);
    return extent;
  }

  std::string_view read(size_t count) {
    if (count > rest_.size()) fail("the pickle ends too soon");
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return bytes;
  }

  uint64_t read_unsigned(size_t count) {
    uint64_t number = 0;
    for (size_t i = 0; i < count; ++i) number |= uint64_t{static_cast<uint8_t>(read(1)[0])} << (8 * i);
    return number;
  }

  int64_t read_signed(size_t count) {
    if (count > 8) fail("the pickle holds an integer of more than 64 bits");
    const size_t spare = 64 - 8 * count;
    return count == 0 ? 0 : static_cast<int64_t>(read_unsigned(count) << spare) >> spare;
  }

  std::string read_line() {
    std::string line(read(rest_.find('\n')));
    read(1);
    return line;
  }

  void push(Value value, Extent extent, const Builder* builder = nullptr) {
    stack_.push_back(items_.size());
    items_.push_back({std::move(value), checked(extent), builder});
  }

  void push(Value value) {
    const int64_t letters = value.is_str() ? std::ssize(value.as_str()) : 0;
    push(std::move(value), {0, 1 + letters / kLettersPerValue});
  }

  void require(size_t count) const {
    if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back())) fail("the pickle lacks an operand");
  }

  Item& top() {
    require(1);
    return items_[stack_.back()];
  }

  Taken take(size_t count) {
    require(count);
    Taken taken;
    for (size_t i = stack_.size() - count; i < stack_.size(); ++i) {
      Item& item = items_[stack_[i]];
      item.sealed = true;
      taken.values.push_back(item.value);
      taken.extent = {std::max(taken.extent.depth, item.extent.depth), taken.extent.values + item.extent.values};
    }
    stack_.resize(stack_.size() - count);
    return taken;
  }

  Taken take_marked() {
    if (marks_.empty()) fail("the pickle lacks a mark");
    Taken taken = take(stack_.size() - marks_.back());
    marks_.pop_back();
    return taken;
  }

  const Value& container_for(const Taken& contents, int levels = 1) {
    Item& container = top();
    if (container.sealed) fail("the pickle changes a value that is already in use, as a cycle would");
    container.extent = checked({std::max(container.extent.depth, contents.extent.depth + levels),
                                container.extent.values + contents.extent.values});
    return container.value;
  }

  void push_tuple(Taken items) {
    push(Value::tuple(std::move(items.values)), {items.extent.depth + 1, items.extent.values});
  }

  void append(const Taken& items) {
    std::vector<Value>& list = container_for(items).as_list().edit();
    list.insert(list.end(), items.values.begin(), items.values.end());
  }

  void set_items(const Taken& pairs) {
    if (pairs.values.size() % 2 != 0) fail("the pickle has a key with no value");
    Dict& dict = container_for(pairs).as_dict();
    for (size_t i = 0; i < pairs.values.size(); i += 2) {
      const Value& key = pairs.values[i];
      // Hashing the first can take exponential time, and the second runs code. TorchScript allows neither.
      if (key.is_tuple() || key.object_as<Instance>()) fail("the pickle has a key of type '{}'", type_name(key));
      dict.set(key, pairs.values[i + 1]);
    }
  }

  void push_global() {
    const std::string module = read_line();
    const std::string name = module + "." + read_line();
    if (const auto kind = packed_kind(name)) return push(make_ref<Unpacked>(*kind));
    if (name.starts_with("__torch__.")) return push(context_.type(name));
    if (const auto scheme =
            name.starts_with("torch.per_") ? torch_constant(name.substr(name.find('.') + 1)) : std::nullopt) {
      return push(*scheme);
    }
    for (const auto& [known, dtype] : kStorageTypes) {
      if (name == known) return push(dtype);
    }
    for (const auto& [known, dtype, as_wide] : kHostStorageTypes) {
      if (name == known) return push(make_ref<HostStorage>(HostTensor{std::string(dtype)}, as_wide));
    }
    for (const Builder& builder : kBuilders) {
      if (name == builder.name) return push({}, {}, &builder);
    }
    for (const auto& [known, what] : kUnsupportedGlobals) {
      if (name.starts_with(known)) return push(context_.unsupported(format("{} are not supported", what)));
    }
    push(context_.unsupported(format("the pickle names '{}', which is not a part of the format that we read", name)));
  }

  // A storage stands on the stack as a flat tensor over all of it.
  void push_storage() {
    const Value id = take(1).values[0];
    const std::vector<Value>& parts = id.items();
    if (parts.size() < 5 || parts[0].as_str() != "storage") fail("the pickle refers to something that is no storage");
    if (parts[1].object_as<Refusal>()) return push(parts[1]);
    const auto* other = parts[1].object_as<HostStorage>();
    const DType dtype = other ? other->as_wide : parts[1].as_any_dtype();
    if (is_quantized(dtype)) {
      const Tensor codes = read_storage(parts[2].as_str(), code_type(dtype), parts[4].as_int(), Device::Cpu);
      return push(from_codes(codes, by_tensor(dtype, 1, 0)));
    }
    const std::string saved_on = parts[3].is_str() ? parts[3].as_str() : "cpu";
    const bool is_meta = saved_on == "meta";
    const bool is_number = parts[4].as_int() == 1 && (dtype == DType::Int64 || dtype == DType::Float64);
    const Device device = other || is_meta ? Device::Cpu : context_.device_for(saved_on, is_number);
    const Tensor elements = is_meta ? Tensor() : read_storage(parts[2].as_str(), dtype, parts[4].as_int(), device);
    if (!other && !is_meta) return push(elements);
    push(make_ref<HostStorage>(HostTensor{other ? other->tensor.dtype : std::string(to_text(dtype)), elements}, dtype));
  }

  Tensor read_storage(const std::string& key, DType whole_type, int64_t count, Device device) {
    const bool holds_pairs = is_complex(whole_type);
    const DType dtype = part_type(whole_type);
    Ref<Storage>& storage = storages_[key];
    if (!storage) {
      storage = Tensor::storage_over(context_.storage(key, dtype), dtype);
      if (dtype == DType::Bool) {
        for (std::byte& byte : std::span(storage->buffer->data(), storage->count)) {
          byte = std::byte(byte != std::byte{});
        }
      }
      if (const Buffer& read = *storage->buffer; is_gpu(device)) {
        storage = Tensor::storage_over(copy_memory(read.data(), read.size(), Device::Cpu, device), dtype);
      }
    }
    if (storage->dtype != dtype) fail("storage '{}' is used as both {} and {}", key, storage->dtype, dtype);
    const int64_t held = storage->count / (holds_pairs ? 2 : 1);
    if (count < 0 || count > held) {
      fail("storage '{}' should have {} elements, but its record holds {}", key, count, held);
    }
    return holds_pairs ? from_pairs(Tensor(storage, {count, 2}, {{2, 1}})) : Tensor(storage, {count}, {{1}});
  }

  void reduce() {
    const Taken argument = take(1);
    const Builder* builder = top().builder;
    const Value callee = take(1).values[0];
    if (const auto* enumeration = callee.object_as<EnumType>()) return push(enumeration->member(argument.values[0]));
    if (callee.object_as<Refusal>()) return push(callee);
    if (!builder) fail("the pickle calls a value of type '{}'", type_name(callee));
    const std::vector<Value>& arguments = argument.values[0].items();
    if (arguments.size() < builder->arity) fail("the pickle gives {} too few arguments", builder->name);
    if (!arguments.empty() && arguments[0].object_as<Refusal>()) return push(arguments[0]);
    if (const auto* storage = builder->build == rebuild_tensor ? arguments[0].object_as<HostStorage>() : nullptr) {
      if (arguments.size() > 6) {
        return push(context_.unsupported("lazily negated or conjugated tensors of this kind are not supported"));
      }
      return push(context_.host_tensor({storage->tensor.dtype,
                                        storage->tensor.storage,
                                        dims_of(arguments[2]),
                                        {dims_of(arguments[3]), arguments[1].as_int()},
                                        arguments[4].as_bool()}));
    }
    // What named the device of the tensors follows them.
    if (builder->build == rebuild_device && arguments[0].as_str() != "meta" && arguments[0].as_str() != "cpu") {
      return push(context_.device_for(arguments[0].as_str(), /*is_number=*/false));
    }
    push(builder->build(arguments), {std::max(argument.extent.depth - 1, 0), argument.extent.values});
    top().sealed = true;
  }

  void push_instance() {
    const Value type = take(2).values[0];
    if (type.object_as<Refusal>() || type.object_as<Unpacked>()) return push(type);
    auto* instantiable = type.object_as<Class>();
    if (!instantiable) fail("the pickle makes an object of something that is no class");
    push(make_ref<Instance>(Ref<Class>(instantiable)));
  }

  void build() {
    const Taken state = take(1);
    // An object takes the place of the dict of its attributes.
    const Value& object = container_for(state, state.values[0].is_dict() ? 0 : 1);
    if (const auto* unpacked = object.object_as<Unpacked>()) {
      top().value = from_state(unpacked->kind, state.values[0]);
    } else {
      context_.restore(object, state.values[0]);
    }
    top().sealed = true;
  }

  void recall(uint64_t key) {
    const auto entry = memo_.find(key);
    if (entry == memo_.end()) fail("the pickle refers to value {}, which it has not stored", key);
    stack_.push_back(entry->second);
  }

  void remember(uint64_t key) {
    require(1);
    memo_[key] = stack_.back();
  }

  void step(Opcode opcode) {
    switch (opcode) {
      case Opcode::Protocol:
        if (const uint64_t protocol = read_unsigned(1); protocol != 2) fail("the pickle has protocol {}", protocol);
        return;
      case Opcode::Mark: return marks_.push_back(stack_.size());
      case Opcode::None: return push({});
      case Opcode::True: return push(true);
      case Opcode::False: return push(false);
      case Opcode::Int1: return push(read_unsigned(1));
      case Opcode::Int2: return push(read_unsigned(2));
      case Opcode::Int4: return push(read_signed(4));
      case Opcode::Long: return push(read_signed(read_unsigned(1)));
      case Opcode::Float: return push(std::bit_cast<double>(__builtin_bswap64(read_unsigned(8))));
      case Opcode::Text: return push(std::string(read(read_unsigned(4))));
      case Opcode::EmptyTuple: return push_tuple({});
      case Opcode::Tuple1: return push_tuple(take(1));
      case Opcode::Tuple2: return push_tuple(take(2));
      case Opcode::Tuple3: return push_tuple(take(3));
      case Opcode::Tuple: return push_tuple(take_marked());
      case Opcode::EmptyList: return push(Value::list());
      case Opcode::Append: return append(take(1));
      case Opcode::Appends: return append(take_marked());
      case Opcode::EmptyDict: return push(Value::dict());
      case Opcode::SetItem: return set_items(take(2));
      case Opcode::SetItems: return set_items(take_marked());
      case Opcode::Put1: return remember(read_unsigned(1));
      case Opcode::Put4: return remember(read_unsigned(4));
      case Opcode::Get1: return recall(read_unsigned(1));
      case Opcode::Get4: return recall(read_unsigned(4));
      case Opcode::Global: return push_global();
      case Opcode::PersistentId: return push_storage();
      case Opcode::Reduce: return reduce();
      case Opcode::NewObject: return push_instance();
      case Opcode::Build: return build();
      default: fail("the pickle has the unknown opcode {:#04x}", static_cast<int>(opcode));
    }
  }

  std::string_view rest_;
  PickleContext& context_;
  std::vector<Item> items_;  // the stack and the memo hold indices into these
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, size_t> memo_;
  std::unordered_map<std::string, Ref<Storage>> storages_;
};

}  // namespace

Value PickleContext::host_tensor(const HostTensor& tensor) {
  return make_ref<UnreadTensor>(tensor.storage ? "its dtype is " + tensor.dtype : "it is on the meta device");
}

Value unpickle(std::string_view bytes, PickleContext& context) { return Unpickler(bytes, context).run(); }

}  // namespace rl
