#pragma once

#include <concepts>
#include <span>
#include <string>
#include <vector>

#include "base/device.h"
#include "base/symbol.h"
#include "graph/tensor.h"

namespace rl {

class Dict;
class List;
class Object;
struct Range;
struct Slice;
struct Tuple;

// What a variable holds at run time. Copies share whatever is on the heap, as in Python.
class Value {
 public:
  enum class Kind : uint8_t {
    None,
    Bool,
    Int,
    Float,
    DType,
    Device,
    Ellipsis,
    Unbound,  // a variable that has no value yet
    Str,      // this and the later kinds are on the heap, and reference-counted
    Tensor,
    List,
    Tuple,
    Dict,
    Set,
    Slice,
    Range,
    Object,
  };

  Value() = default;
  template <std::integral T>
  Value(T value) : kind_(std::same_as<T, bool> ? Kind::Bool : Kind::Int), integer_(static_cast<int64_t>(value)) {}
  Value(double value) : kind_(Kind::Float), real_(value) {}
  Value(DType dtype) : kind_(Kind::DType), integer_(static_cast<int64_t>(dtype)) {}
  Value(Device device) : kind_(Kind::Device), integer_(static_cast<int64_t>(device)) {}
  Value(Scalar scalar);
  Value(std::string text);
  Value(const char* text) : Value(std::string(text)) {}
  // An absent tensor becomes None.
  Value(const Tensor& tensor) : Value(Kind::Tensor, tensor.impl()) {}
  template <std::derived_from<Object> T>
  Value(const Ref<T>& object) : Value(Kind::Object, object.get()) {}

  static Value list(std::vector<Value> items = {});
  static Value tuple(std::vector<Value> items = {}, const Ref<Object>& named_type = nullptr);
  static Value of_list(const Ref<List>& list);
  static Value dict();
  static Value of_dict(const Ref<Dict>& dict);
  static Value set();
  static Value slice(Value start, Value stop, Value step);
  static Value range(int64_t start, int64_t stop, int64_t step);
  static Value ellipsis() { return Value(Kind::Ellipsis); }
  static Value unbound() { return Value(Kind::Unbound); }

  Value(const Value& other) : kind_(other.kind_), member_(other.member_), integer_(other.integer_) {
    if (is_counted()) heap_->retain();
    if (member_ != 0) [[unlikely]] {
      retain_member(member_);
    }
  }
  Value(Value&& other) noexcept
      : kind_(std::exchange(other.kind_, Kind::None)),
        member_(std::exchange(other.member_, 0)),
        integer_(other.integer_) {}
  Value& operator=(Value other) noexcept {
    std::swap(kind_, other.kind_);
    std::swap(member_, other.member_);
    std::swap(integer_, other.integer_);
    return *this;
  }
  ~Value() {
    if (is_counted()) heap_->release();
    if (member_ != 0) [[unlikely]] {
      release_member(member_);
    }
  }

  Kind kind() const { return kind_; }
  bool is_none() const { return kind_ == Kind::None; }
  bool is_bool() const { return kind_ == Kind::Bool; }
  bool is_int() const { return kind_ == Kind::Int; }
  bool is_integral() const { return is_int() || is_bool(); }
  bool is_float() const { return kind_ == Kind::Float; }
  bool is_number() const { return is_integral() || is_float(); }
  bool is_str() const { return kind_ == Kind::Str; }
  bool is_tensor() const { return kind_ == Kind::Tensor; }
  bool is_complex_tensor() const { return is_tensor() && static_cast<TensorImpl*>(heap_)->domain != Domain::Real; }
  bool is_quantized_tensor() const { return is_tensor() && static_cast<TensorImpl*>(heap_)->quantizer; }
  bool is_plain_tensor() const { return is_tensor() && !is_complex_tensor() && !is_quantized_tensor(); }
  bool is_list() const { return kind_ == Kind::List; }
  bool is_tuple() const { return kind_ == Kind::Tuple; }
  bool is_sequence() const { return is_list() || is_tuple(); }
  bool is_dict() const { return kind_ == Kind::Dict; }
  bool is_set() const { return kind_ == Kind::Set; }
  bool is_object() const { return kind_ == Kind::Object; }
  // Neither it nor anything in it can change.
  bool is_immutable() const;
  // Python's `is`.
  bool is(const Value& other) const {
    if (kind_ != other.kind_) return false;
    if ((member_ | other.member_) >= kFirstMark) [[unlikely]] {
      return looked_at().is(other.looked_at());
    }
    return member_ == other.member_ && integer_ == other.integer_;
  }
  // The address of what is on the heap, or null.
  const RefCounted* identity() const { return is_counted() ? heap_ : nullptr; }

  // Each raises a TypeError for a value of another kind. A bool is an int, and an int is a float.
  bool as_bool() const { return as_int() != 0; }
  int64_t as_int() const { return is_integral() && !mark() ? integer_ : unusual_int(); }
  double as_float() const { return is_float() && !mark() ? real_ : unusual_float(); }
  Scalar as_scalar() const;
  Device as_device() const;
  const std::string& as_str() const;
  // In code points. Only the first call on a string takes time.
  size_t str_length() const;
  std::u32string_view str_points() const;
  // Two strings joined. If nobody else holds this one, it is extended in place, so it must be an argument that a callee
  // may move from.
  Value followed_by(const Value& more) const;
  // These two refuse what is complex or quantized, so that no code takes it for plain by mistake. See complex.h.
  DType as_dtype() const;
  Tensor as_tensor() const;
  DType as_any_dtype() const;
  // It may be complex. Only as_stored_tensor gives one that is quantized: see quantized.h.
  Tensor as_any_tensor() const;
  Tensor as_stored_tensor() const;
  List& as_list() const;
  const Tuple& as_tuple() const;
  // A dict, or a set, whose values are None.
  Dict& as_dict() const;
  const Slice& as_slice() const;
  const Range& as_range() const;
  Object& as_object() const;
  // The elements of a list or a tuple.
  const std::vector<Value>& items() const;

  // Tags this number or string with an object, as for a member of an IntEnum. Operators still see the plain value.
  Value as_member(const Ref<Object>& object) const;
  // The object that as_member() attached, or null.
  Object* member() const { return is_member() ? find_member(member_) : nullptr; }
  // For the CycleCollector: the counted table entry through which this value holds member(). Null if there is none.
  Object* membership() const { return is_member() ? &find_membership(member_) : nullptr; }

  // This plain number or tensor with a new mark, which its copies keep. Whoever looks at it tells the Watcher of that
  // mark, and nothing else shows it. Once the marks have run out, it gets none.
  Value marked() const;
  uint32_t mark() const { return member_ >= kFirstMark ? member_ : 0; }
  // Without the mark, and without telling.
  Value unmarked() const;

  // The object, if this is one of class T.
  template <class T>
  T* object_as() const {
    return is_object() ? dynamic_cast<T*>(heap_) : nullptr;
  }

 private:
  static constexpr uint32_t kFirstMark = uint32_t{1} << 31;

  explicit Value(Kind kind) : kind_(kind) {}
  Value(Kind kind, RefCounted* heap) : kind_(heap ? kind : Kind::None), heap_(heap) {
    if (heap) heap->retain();
  }
  bool is_counted() const { return kind_ >= Kind::Str; }
  bool is_member() const { return member_ != 0 && member_ < kFirstMark; }
  Value looked_at() const;
  int64_t unusual_int() const;
  double unusual_float() const;
  static Object* find_member(uint32_t number);
  static Object& find_membership(uint32_t number);
  static void retain_member(uint32_t number);
  static void release_member(uint32_t number);
  [[noreturn]] void wrong_kind(const char* expected) const;

  Kind kind_ = Kind::None;
  uint32_t member_ = 0;  // or the mark
  union {
    int64_t integer_ = 0;
    double real_;
    RefCounted* heap_;
  };
};

// The arguments of a call. The last values are those of the keywords. A callee may move from them.
struct Arguments {
  std::span<Value> values;
  std::span<const Symbol> keywords = {};

  size_t positional_count() const { return values.size() - keywords.size(); }
};

// The name of the value's type, as Python gives it.
std::string type_name(const Value& value);

}  // namespace rl
