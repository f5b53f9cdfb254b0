#include "archive/pickler.h"

#include <algorithm>
#include <bit>

#include "archive/enum.h"
#include "archive/pickle_format.h"
#include "archive/quantized_pickle.h"
#include "export/symbolic.h"
#include "graph/devices.h"
#include "graph/primitives.h"
#include "runtime/complex.h"
#include "runtime/complex_number.h"
#include "runtime/container_types.h"
#include "runtime/host.h"
#include "runtime/packed_state.h"
#include "runtime/quantized.h"
#include "vm/copier.h"

namespace rl {
namespace {

using Kind = Type::Kind;

struct Encoder {
  void op(Opcode opcode) { bytes += static_cast<char>(opcode); }

  void little_endian(uint64_t number, int count) {
    for (int i = 0; i < count; ++i) bytes += static_cast<char>(number >> (8 * i));
  }

  void integer(int64_t number) {
    const bool is_small = number >= 0 && number <= UINT8_MAX;
    const bool is_long = number < INT32_MIN || number > INT32_MAX;
    op(is_small ? Opcode::Int1 : is_long ? Opcode::Long : Opcode::Int4);
    if (is_long) bytes += '\x08';
    little_endian(number, is_small ? 1 : is_long ? 8 : 4);
  }

  void text(std::string_view letters) {
    if (letters.size() > UINT32_MAX) fail("a string is too long to save");
    op(Opcode::Text);
    little_endian(letters.size(), 4);
    bytes += letters;
  }

  void global(std::string_view name) {
    op(Opcode::Global);
    bytes += format("{}\n{}\n", name.substr(0, name.rfind('.')), name.substr(name.rfind('.') + 1));
  }

  void storage(const StorageTable::Place& place, DType dtype) {
    op(Opcode::Mark);
    text("storage");
    global(std::ranges::find(kStorageTypes, dtype, [](const auto& entry) { return entry.second; })->first);
    text(std::to_string(place.key));
    text(to_text(place.device));
    integer(place.count);
    op(Opcode::Tuple);
    op(Opcode::PersistentId);
  }

  std::string& bytes;
};

// As torch's unpickler reads a type, which knows a named tuple by its fields alone.
std::string tag_of(Type type) {
  const auto simplify = [](const auto& self, Type& part) -> void {
    if (part.kind == Kind::Sequence) part.kind = Kind::List;
    if (part.kind == Kind::DType) part.kind = Kind::Int;
    if (part.kind == Kind::Tuple && part.name.starts_with("__torch__.")) part = {Kind::Class, {}, part.name};
    for (Type& item : part.items) self(self, item);
  };
  simplify(simplify, type);
  return to_annotation(type);
}

}  // namespace

const Tensor& StorageTable::add(const Tensor& tensor) {
  const auto [entry, is_new] = stand_ins_.try_emplace(tensor.impl(), tensor, tensor);
  Tensor& written = entry->second.second;
  if (!is_new) return written;
  if (dtype_of(tensor) == DType::QUInt4x2) {
    // PyTorch's loader refuses a storage with less than a byte for each element, even one that PyTorch wrote.
    const Tensor bytes = pack_nibbles(tensor);
    written = from_codes(pad(bytes, {0}, {tensor.numel() - bytes.numel()}, 0), by_tensor(DType::QUInt4x2, 1, 0));
  } else if (domain_of(tensor) == Domain::Conjugate || (is_complex(tensor) && tensor.storage().count % 2 != 0)) {
    written = joined(parts_of(tensor));
  } else if (std::ranges::any_of(tensor.strides(), [](int64_t stride) { return stride < 0; })) {
    written = from_pairs(contiguous_copy(tensor), domain_of(tensor));
    written.impl()->quantizer = tensor.impl()->quantizer;
  }
  tensors_.push_back(written);
  return written;
}

const Value& StorageTable::state_of_packed(const Value& packed) {
  const auto [entry, is_new] = states_.try_emplace(packed.identity(), packed, Value());
  if (is_new) entry->second.second = state_of(*packed.object_as<PackedWeights>());
  return entry->second.second;
}

void StorageTable::lay_out() {
  const std::vector<SharedMemory> groups = group_by_memory(tensors_);
  std::unordered_map<const TensorImpl*, const SharedMemory*> homes;
  for (const SharedMemory& group : groups) {
    for (const Tensor& tensor : group.tensors) homes[tensor.impl()] = &group;
  }
  // Keys follow the order of use, and not addresses, so that saving is repeatable.
  std::unordered_map<const SharedMemory*, size_t> keys;
  for (const Tensor& tensor : tensors_) {
    const SharedMemory& home = *homes[tensor.impl()];
    const auto [key, is_new] = keys.try_emplace(&home, records.size());
    if (is_new) {
      const std::byte* start = home.start;
      if (is_gpu(tensor.device())) {
        start = downloads_.emplace_back(copy_memory(start, home.size, tensor.device(), Device::Cpu))->data();
      }
      records.emplace_back(reinterpret_cast<const char*>(start), home.size);
    }
    const int64_t offset = home.offset_of(tensor) / (is_complex(tensor) ? 2 : 1);
    places_[tensor.impl()] = {key->second, offset, home.size / size_of(dtype_of(tensor)), tensor.device()};
  }
}

StorageTable::Place StorageTable::place_of(const Tensor& tensor) const { return places_.at(tensor.impl()); }

class Pickler::Writer : Encoder {
 public:
  explicit Writer(Pickler& pickler) : Encoder{pickler.bytes_}, pickler_(pickler) {}

  void run(const Value& value) {
    op(Opcode::Protocol);
    bytes += '\x02';
    write(value, {});
    op(Opcode::Stop);
    pickler_.memo_size_ = memo_.size();
  }

 private:
  void write(const Value& value, const Type& declared) {
    const RecursionGuard guard;
    // Our own program shares the encoded form of a tuple that it has twice.
    const bool has_identity = value.is_tuple() ? declared.kind == Kind::Any && value.identity()->use_count() > 1 &&
                                                     !value.items().empty() && value.items()[0].is_str()
                                               : value.identity() != nullptr;
    if (const auto known = has_identity ? memo_.find(value.identity()) : memo_.end(); known != memo_.end()) {
      op(Opcode::Get4);
      return little_endian(known->second.second, 4);
    }
    write_new(value, declared);
    if (!has_identity) return;
    op(Opcode::Put4);
    little_endian(memo_.size(), 4);
    memo_.try_emplace(value.identity(), value, memo_.size());
  }

  void write_new(const Value& value, const Type& declared) {
    switch (value.kind()) {
      case Value::Kind::None: return op(Opcode::None);
      case Value::Kind::Bool: return op(value.as_bool() ? Opcode::True : Opcode::False);
      case Value::Kind::Int:
        return declared.kind == Kind::Float ? write_new(value.as_float(), {}) : integer(value.as_int());
      case Value::Kind::DType: return integer(static_cast<int64_t>(value.as_any_dtype()));
      case Value::Kind::Float:
        op(Opcode::Float);
        return little_endian(__builtin_bswap64(std::bit_cast<uint64_t>(value.as_float())), 8);
      case Value::Kind::Str: return text(value.as_str());
      case Value::Kind::Device:
        global("torch.device");
        text(to_text(value.as_device()));
        op(Opcode::Tuple1);
        return op(Opcode::Reduce);
      case Value::Kind::Tensor: return write_tensor(value.as_stored_tensor());
      case Value::Kind::Tuple:
      case Value::Kind::List:
      case Value::Kind::Dict: return write_container(value, declared);
      default: return write_object(value);
    }
  }

  void write_tensor(const Tensor& original) {
    const Tensor& tensor = pickler_.storages_.add(original);
    global(is_quantized(tensor) ? kRebuildQuantized : "torch._utils._rebuild_tensor_v2");
    op(Opcode::Mark);
    pickler_.gaps_.emplace_back(bytes.size(), tensor);
    const Dims sizes = outline_of(original).sizes();
    const bool has_nibbles = dtype_of(tensor) == DType::QUInt4x2;
    for (const Dims& dims : {sizes, has_nibbles ? contiguous_strides(sizes) : outline_of(tensor).strides()}) {
      op(Opcode::Mark);
      for (const int64_t dim : dims) integer(dim);
      op(Opcode::Tuple);
    }
    if (is_quantized(original)) write_quantizer(quantizer_of(original));
    op(original.impl()->requires_grad ? Opcode::True : Opcode::False);
    global("collections.OrderedDict");
    for (const Opcode opcode : {Opcode::EmptyTuple, Opcode::Reduce, Opcode::Tuple, Opcode::Reduce}) op(opcode);
  }

  void write_quantizer(const Quantizer& quantizer) {
    op(Opcode::Mark);
    global(format("torch.{}", scheme_of(quantizer)));
    for (const Value& part : quantizer.is_by_channel()
                                 ? std::vector<Value>{quantizer.scales, quantizer.zero_points, quantizer.axis}
                                 : std::vector<Value>{quantizer.scale, quantizer.zero_point}) {
      write(part, {});
    }
    op(Opcode::Tuple);
  }

  void write_container(const Value& value, const Type& declared) {
    const Type example(value.is_dict() ? Kind::Dict : Kind::List);
    std::optional<Type> type = option_like(declared, example);
    if (declared.kind == Kind::Union && !value.is_tuple()) {
      const auto own = std::ranges::find_if(declared.items, [&](const Type& option) {
        return option.kind == example.kind && has_script_type(value, option);
      });
      if (own != declared.items.end()) type = *own;
    }
    if (!type && !value.is_tuple()) type = script_type_in(value) ? *script_type_in(value) : script_type_of(value);
    if (value.is_tuple() && !(type && is_listed(*type))) {
      op(Opcode::Mark);
      for (size_t i = 0; i < value.items().size(); ++i) {
        write(value.items()[i], type && i < type->items.size() ? type->items[i] : Type());
      }
      return op(Opcode::Tuple);
    }
    global("torch.jit._pickle.restore_type_tag");
    op(value.is_dict() ? Opcode::EmptyDict : Opcode::EmptyList);
    op(Opcode::Mark);
    if (value.is_dict()) {
      for (const auto& [key, item] : value.as_dict().entries()) {
        write(key, type->items[0]);
        write(item, type->items[1]);
      }
    } else {
      for (const Value& item : value.items()) write(item, type->items[0]);
    }
    op(value.is_dict() ? Opcode::SetItems : Opcode::Appends);
    text(tag_of(settled(*type)));
    op(Opcode::Tuple2);
    op(Opcode::Reduce);
  }

  void write_object(const Value& value) {
    if (const std::optional<Value> number = EnumType::value_of(value)) {
      global(type_name(value));
      write(*number, {});
      return op(Opcode::Reduce);
    }
    if (const auto* number = value.object_as<ComplexNumber>()) {
      global("builtins.complex");
      for (const double part : {number->re, number->im}) write(part, {});
      op(Opcode::Tuple2);
      return op(Opcode::Reduce);
    }
    if (is_packed(value)) {
      global(type_name(value));
      op(Opcode::EmptyTuple);
      op(Opcode::NewObject);
      write(pickler_.storages_.state_of_packed(value), {});
      return op(Opcode::Build);
    }
    if (is_foreign_tensor(value)) refuse_foreign_tensor();
    const auto* instance = value.object_as<Instance>();
    if (!instance) fail("a value of type '{}' cannot be saved as an attribute of this module", type_name(value));
    const Class& type = instance->own_class();
    global(type.name());
    op(Opcode::EmptyTuple);
    op(Opcode::NewObject);
    const Ref<Callable> get_state = type.method(Symbol("__getstate__"));
    if (get_state && type.method(Symbol("__setstate__"))) {
      write(call(get_state, std::vector{value}), get_state->definition()->result);
      return op(Opcode::Build);
    }
    op(Opcode::EmptyDict);
    op(Opcode::Mark);
    for (const auto& [name, attribute] : instance->attributes()) {
      const Outline::Member* member = type.declared.find(name);
      if (!member || member->role == Outline::Role::Constant) continue;
      text(name.text());
      write(attribute, member->declared);
    }
    op(Opcode::SetItems);
    op(Opcode::Build);
  }

  Pickler& pickler_;
  std::unordered_map<const RefCounted*, std::pair<Value, size_t>> memo_;  // the value is held, to keep its address
};

Pickler::Pickler(const Value& value, StorageTable& storages) : storages_(storages) { Writer(*this).run(value); }

std::set<size_t> Pickler::keys() const {
  std::set<size_t> keys;
  for (const auto& [position, tensor] : gaps_) keys.insert(storages_.place_of(tensor).key);
  return keys;
}

std::string Pickler::finish() const {
  std::string whole;
  Encoder encoder{whole};
  size_t done = 0;
  std::set<size_t> named;
  for (const auto& [position, tensor] : gaps_) {
    whole.append(bytes_, done, position - done);
    done = position;
    const StorageTable::Place place = storages_.place_of(tensor);
    // torch reads a record anew each time that it is named, so a storage is recalled instead.
    const bool is_new = named.insert(place.key).second;
    if (is_new) encoder.storage(place, dtype_of(tensor));
    encoder.op(is_new ? Opcode::Put4 : Opcode::Get4);
    encoder.little_endian(memo_size_ + place.key, 4);
    encoder.integer(tensor.numel() == 0 ? 0 : place.offset);
  }
  return whole.append(bytes_, done);
}

}  // namespace rl
