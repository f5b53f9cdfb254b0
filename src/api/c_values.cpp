#include "api/c_border.h"

using namespace rushlight;
using namespace rushlight::c;

static_assert(static_cast<int>(Value::Kind::Module) == RUSHLIGHT_MODULE, "the two interfaces number the kinds alike");

namespace {

// Handles that are stored all together, or not at all.
class Batch {
 public:
  Batch(rushlight_value** target, size_t count, size_t length) : target_(array(target, count)) {
    if (count == length) return;
    throw Misuse("the count is " + std::to_string(count) + ", but the length is " + std::to_string(length));
  }

  void add(const Value& value) { handles_.push_back(std::make_unique<rushlight_value>(value)); }
  void store() {
    for (size_t i = 0; i < handles_.size(); ++i) target_[i] = handles_[i].release();
  }

 private:
  std::span<rushlight_value*> target_;
  std::vector<std::unique_ptr<rushlight_value>> handles_;
};

}  // namespace

void rushlight_value_free(rushlight_value* value) { delete value; }

rushlight_status rushlight_none(rushlight_value** value) {
  return give(value, [] { return Value(); });
}

rushlight_status rushlight_bool(int32_t truth, rushlight_value** value) {
  return give(value, [&] { return truth != 0; });
}

rushlight_status rushlight_int(int64_t number, rushlight_value** value) {
  return give(value, [&] { return number; });
}

rushlight_status rushlight_float(double number, rushlight_value** value) {
  return give(value, [&] { return number; });
}

rushlight_status rushlight_string(const char* text, size_t size, rushlight_value** value) {
  return give(value, [&] { return size > 0 ? std::string(required(text), size) : ""; });
}

rushlight_status rushlight_list(rushlight_value* const* items, size_t count, rushlight_value** value) {
  return give(value, [&] { return Value::list(values_of(items, count)); });
}

rushlight_status rushlight_tuple(rushlight_value* const* items, size_t count, rushlight_value** value) {
  return give(value, [&] { return Value::tuple(values_of(items, count)); });
}

rushlight_status rushlight_dict(rushlight_value* const* keys, rushlight_value* const* items, size_t count,
                                rushlight_value** value) {
  return give(value, [&] {
    const std::vector<Value> firsts = values_of(keys, count);
    const std::vector<Value> seconds = values_of(items, count);
    std::vector<std::pair<Value, Value>> entries;
    for (size_t i = 0; i < count; ++i) entries.emplace_back(firsts[i], seconds[i]);
    return Value::dict(entries);
  });
}

rushlight_kind rushlight_value_kind(const rushlight_value* value) {
  return static_cast<rushlight_kind>(value ? value->value.kind() : Value::Kind::Other);
}

rushlight_status rushlight_value_to_bool(const rushlight_value* value, int32_t* truth) {
  return attempt(RUSHLIGHT_MISUSE, [&] { *required(truth) = required(value)->value.to_bool(); });
}

rushlight_status rushlight_value_to_int(const rushlight_value* value, int64_t* number) {
  return attempt(RUSHLIGHT_MISUSE, [&] { *required(number) = required(value)->value.to_int(); });
}

rushlight_status rushlight_value_to_float(const rushlight_value* value, double* number) {
  return attempt(RUSHLIGHT_MISUSE, [&] { *required(number) = required(value)->value.to_double(); });
}

rushlight_status rushlight_value_to_string(const rushlight_value* value, const char** text, size_t* size) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    if (required(value)->value.kind() != Value::Kind::String) throw Error("TypeError", "the value is not a string");
    *required(text) = value->text.c_str();
    if (size) *size = value->text.size();
  });
}

rushlight_status rushlight_value_length(const rushlight_value* value, size_t* count) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    const Value& container = required(value)->value;
    *required(count) = container.kind() == Value::Kind::Dict ? container.entries().size() : container.items().size();
  });
}

rushlight_status rushlight_value_items(const rushlight_value* value, rushlight_value** items, size_t count) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    const std::vector<Value> all = required(value)->value.items();
    Batch batch(items, count, all.size());
    for (const Value& item : all) batch.add(item);
    batch.store();
  });
}

rushlight_status rushlight_value_entries(const rushlight_value* value, rushlight_value** keys, rushlight_value** items,
                                         size_t count) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    const std::vector<std::pair<Value, Value>> all = required(value)->value.entries();
    Batch firsts(keys, count, all.size());
    Batch seconds(items, count, all.size());
    for (const auto& [key, item] : all) {
      firsts.add(key);
      seconds.add(item);
    }
    firsts.store();
    seconds.store();
  });
}

rushlight_status rushlight_value_repr(const rushlight_value* value, rushlight_value** text) {
  return give(text, [&] { return required(value)->value.repr(); });
}
