#include "runtime/containers.h"

#include <bit>
#include <mutex>

#include "graph/recorder.h"
#include "runtime/cycles.h"
#include "runtime/host_containers.h"
#include "runtime/parameters.h"
#include "runtime/protocol.h"

namespace rl {
namespace {

bool is_hole(const Dict::Entry& entry) { return entry.first.kind() == Value::Kind::Unbound; }

void raise_pending_errors() { Recorder::current().before_effect(); }

}  // namespace

void before_storing(const Value& value, void (*work)()) {
  // Keep the host's lock during `work`, except for a tensor: eager PyTorch also releases the GIL while computing one.
  if (value.is_tensor()) return work();
  struct Hold {
    RunMode& mode = Recorder::current().mode;
    decltype(mode.unlocked) unlocked = std::exchange(mode.unlocked, nullptr);
    ~Hold() { mode.unlocked = unlocked; }
  } const hold;
  work();
}

HostContainer* host_container(const Value& value) {
  if (value.is_list()) return value.as_list().host();
  return value.is_dict() || value.is_set() ? value.as_dict().host() : nullptr;
}

Birth::Birth() : epoch_(Recorder::current().epoch()) {}

void Birth::before_change() const { Recorder::current().before_change(epoch_); }

void Mutable::begin_change() {
  birth_.before_change();
  modified = true;
}

List::List(std::vector<Value> items) : items_(std::move(items)) {}

List::~List() = default;

size_t List::size_elsewhere() const {
  return host_ ? host_->size() : static_cast<const DictView*>(this)->dict.as_dict().size();
}

Value List::item_elsewhere(size_t index) const {
  if (!host_) return items().at(index);
  ++host_->reads;
  return host_->at(index);
}

const std::vector<Value>& List::items_elsewhere() const {
  if (!host_) return static_cast<const DictView*>(this)->catch_up(), items_;
  const std::vector<Value>& all = host_->items();
  host_->reads += all.size();
  return all;
}

std::vector<Value>& List::edit() {
  ensure(!host_, "the host's lists are changed item by item");
  if (!is_plain_) items_elsewhere();
  is_plain_ = true;
  begin_change();
  return items_;
}

void List::splice(size_t first, size_t count, std::span<const Value> items) {
  if (host_) {
    const bool replaces = count == 1 && items.size() == 1;
    replaces ? before_storing(items[0], raise_pending_errors) : raise_pending_errors();
    return host_->splice(first, count, items);
  }
  for (const Value& item : items) note_store(*this, item);
  std::vector<Value>& own = edit();
  const auto start = own.begin() + static_cast<ptrdiff_t>(std::min(first, own.size()));
  count = std::min(count, static_cast<size_t>(own.end() - start));
  if (count == items.size()) return std::ranges::copy(items, start), void();
  own.insert(own.erase(start, start + static_cast<ptrdiff_t>(count)), items.begin(), items.end());
}

Value List::pop(int64_t index) {
  std::optional<Value> item;
  if (host_) {
    raise_pending_errors();
    item = host_->pop(index);
  } else if (std::vector<Value>& own = edit(); index >= -std::ssize(own) && index < std::ssize(own)) {
    const auto place = (index < 0 ? own.end() : own.begin()) + index;
    item = std::move(*place);
    own.erase(place);
  }
  if (!item) throw_error(kIndexError, size() == 0 ? "pop from empty list" : "pop index out of range");
  return std::move(*item);
}

void List::move_to(Ref<HostList> host, std::vector<Value> items) {
  is_plain_ = !host;
  host_ = std::move(host);
  items_ = std::move(items);
}

Dict::Dict() = default;

Dict::~Dict() = default;

const Dict& Dict::whole() const {
  if (!host_) return *this;
  const Dict& copy = host_->whole();
  host_->reads += copy.size();
  return copy;
}

const std::vector<Dict::Entry>& Dict::entries() const {
  if (host_) return whole().entries();
  if (holes_ == 0) return entries_;
  if (!is_packed_.load(std::memory_order_acquire)) {
    std::vector<Entry> packed;
    std::ranges::remove_copy_if(entries_, std::back_inserter(packed), is_hole);
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    if (!is_packed_) packed_.swap(packed);
    is_packed_ = true;
  }
  return packed_;
}

size_t Dict::size() const { return host_ ? host_->size() : entries_.size() - holes_; }

void Dict::close_holes() {
  if (holes_ == 0) return;
  std::vector<size_t> moved(entries_.size());
  for (size_t place = 1; place < entries_.size(); ++place) {
    moved[place] = moved[place - 1] + !is_hole(entries_[place - 1]);
  }
  for (auto& [hash, place] : places_) place = moved[place];
  std::erase_if(entries_, is_hole);
  holes_ = first_ = 0;
  is_packed_ = false;
  packed_.clear();
}

void Dict::begin_edit() {
  ++version_;
  if (is_packed_ || 2 * holes_ > entries_.size()) close_holes();
}

void Dict::forget_entries() {
  ++version_;
  places_.clear();
  holes_ = first_ = unarranged_ = 0;
  is_packed_ = false;
  packed_.clear();
  entries_.clear();
}

uint64_t Dict::version() const {
  if (!host_) return version_;
  uint64_t copy = 0;
  host_->whole(&copy);
  return ~copy;
}

const Dict::Entry* Dict::find_entry(const Value& key, size_t hash) const {
  for (auto [place, end] = places_.equal_range(hash); place != end; ++place) {
    const Entry& entry = entries_[place->second];
    if (entry.first.is(key) || (!key.is_tensor() && equal(entry.first, key))) return &entry;
  }
  return nullptr;
}

const Value* Dict::find(const Value& key) const {
  const size_t hash = hash_of(key);
  const Entry* entry = whole().find_entry(key, hash);
  return entry ? &entry->second : nullptr;
}

bool Dict::contains(const Value& key) const {
  if (!host_) return find(key) != nullptr;
  ++host_->reads;
  return host_->contains(key);
}

std::optional<Value> Dict::get(const Value& key) const {
  if (host_) return ++host_->reads, host_->get(key);
  const Value* value = find(key);
  return value ? std::optional(*value) : std::nullopt;
}

void Dict::insert(Value key, Value value) {
  const size_t hash = hash_of(key);
  const Entry* entry = find_entry(key, hash);
  // A copy that was made for a reader would go stale.
  if (entry && is_packed_) return close_holes(), insert(std::move(key), std::move(value));
  if (entry) {
    ++version_;
    entries_[entry - entries_.data()].second = std::move(value);
    return;
  }
  begin_edit();
  ++unarranged_;
  places_.emplace(hash, entries_.size());
  entries_.emplace_back(std::move(key), std::move(value));
}

void Dict::set(Value key, Value value) {
  if (host_) return before_storing(value, raise_pending_errors), host_->set(key, value);
  note_store(*this, key);
  note_store(*this, value);
  begin_change();
  insert(std::move(key), std::move(value));
}

Value Dict::set_default(const Value& key, const Value& fallback) {
  if (std::optional<Value> value = get(key)) return std::move(*value);
  if (host_) return raise_pending_errors(), host_->set_default(key, fallback);
  set(key, fallback);
  return fallback;
}

std::optional<Value> Dict::take(const Value& key) {
  if (host_) return raise_pending_errors(), host_->take(key);
  const size_t hash = hash_of(key);
  const Entry* entry = find_entry(key, hash);
  if (!entry) return std::nullopt;
  const auto gone = static_cast<size_t>(entry - entries_.data());
  begin_change();
  const auto [first, last] = places_.equal_range(hash);
  places_.erase(std::find_if(first, last, [&](const auto& place) { return place.second == gone; }));
  Entry taken = std::exchange(entries_[gone], {Value::unbound(), {}});
  ++holes_;
  begin_edit();
  for (; !entries_.empty() && is_hole(entries_.back()); --holes_) entries_.pop_back();
  first_ = std::min(first_, entries_.size());
  while (first_ < entries_.size() && is_hole(entries_[first_])) ++first_;
  return std::move(taken.second);
}

std::optional<Dict::Entry> Dict::take_end(bool last) {
  if (host_) return raise_pending_errors(), host_->take_end(last);
  if (entries_.empty()) return std::nullopt;
  Entry entry = last ? entries_.back() : entries_[first_];
  take(entry.first);
  return entry;
}

std::optional<Value> Dict::take_member() {
  // A large set is arranged only so often that this costs little for each member.
  constexpr size_t kSmallSet = 64;
  if (!host_ && unarranged_ > 0 && (size() <= kSmallSet || 2 * unarranged_ >= size())) {
    const std::vector<Value> members = members_of(*this);
    clear();
    for (const Value& member : members) insert(member, {});
    unarranged_ = 0;
  }
  const std::optional<Entry> entry = take_end(host_ != nullptr);
  return entry ? std::optional(entry->first) : std::nullopt;
}

bool Dict::move_to_end(const Value& key, bool last) {
  if (host_) return raise_pending_errors(), host_->move_to_end(key, last);
  const Entry* found = find_entry(key, hash_of(key));
  if (!found) return false;
  Entry entry = *found;
  take(key);
  insert(std::move(entry.first), std::move(entry.second));
  if (last) return true;
  close_holes();
  std::rotate(entries_.begin(), entries_.end() - 1, entries_.end());
  for (auto& [hash, place] : places_) place = (place + 1) % entries_.size();
  return true;
}

void Dict::clear() {
  begin_change();
  if (host_) return host_->clear();
  forget_entries();
}

void Dict::move_to(Ref<HostDict> host, const std::vector<Entry>& entries) {
  host_ = std::move(host);
  modified = false;
  forget_entries();
  for (const auto& [key, value] : entries) insert(key, value);
}

Value empty_like(const Value& container) {
  Value empty = container.is_set() ? Value::set() : Value::dict();
  empty.as_dict().flavor = container.as_dict().flavor;
  empty.as_dict().factory = container.as_dict().factory;
  return empty;
}

Value torch_size(std::vector<Value> sizes) {
  Value tuple = Value::tuple(std::move(sizes));
  tuple.as_tuple().flavor = Flavor::Size;
  return tuple;
}

Flavor flavor_of(const Value& value) {
  if (value.is_tuple()) return value.as_tuple().flavor;
  return value.is_dict() || value.is_set() ? value.as_dict().flavor : Flavor::Plain;
}

const DictView* DictView::of(const Value& value) {
  const auto* view = value.is_list() ? dynamic_cast<const DictView*>(&value.as_list()) : nullptr;
  return view && !view->is_plain_ && !view->host() ? view : nullptr;
}

Value DictView::part_of(const Dict::Entry& entry) const {
  return part == Part::Keys     ? entry.first
         : part == Part::Values ? entry.second
                                : Value::tuple({entry.first, entry.second});
}

void DictView::catch_up() const {
  const uint64_t now = dict.as_dict().version();
  if (std::exchange(version_, now) == now) return;
  items_.clear();
  for (const Dict::Entry& entry : dict.as_dict().entries()) items_.push_back(part_of(entry));
}

// Python does not specify a set's order, but programs come to rely on it for small ints, which CPython's hash table
// orders by their low bits. So that order is imitated. An unchanged set that came from Python is in order already.
std::vector<Value> members_of(const Dict& set) {
  std::vector<Value> members;
  members.reserve(set.entries().size());
  for (const Dict::Entry& entry : set.entries()) members.push_back(entry.first);
  if (!set.modified || set.unarranged_ == 0 || !std::ranges::all_of(members, &Value::is_integral)) return members;
  size_t slots = 8;
  for (size_t count = 1; count <= members.size(); ++count) {
    if (5 * count >= 3 * (slots - 1)) slots = std::bit_ceil(4 * count + 1);
  }
  std::ranges::stable_sort(members, {}, [&](const Value& member) {
    return static_cast<size_t>(member.as_int() == -1 ? -2 : member.as_int()) % slots;
  });
  return members;
}

std::optional<Value> TupleType::find_attribute(Symbol name) {
  if (name != "_fields") return std::nullopt;
  std::vector<Value> names;
  for (const Symbol& field : fields) names.emplace_back(field.text());
  return Value::tuple(std::move(names));
}

Value TupleType::call(Arguments arguments) {
  std::vector<Parameter> parameters;
  for (size_t i = 0; i < fields.size(); ++i) {
    parameters.push_back({.name = fields[i], .has_default = i + defaults_.size() >= fields.size()});
  }
  std::vector<Value> items(fields.size());
  bind_arguments(Symbol(name_), parameters, defaults_, arguments, items);
  return Value::tuple(std::move(items), Ref<Object>(this));
}

std::optional<bool> TupleType::has_instance(const Value& value) {
  return value.is_tuple() && value.as_tuple().type.get() == this;
}

uint64_t Range::size() const {
  if (step > 0 ? start >= stop : start <= stop) return 0;
  const auto distance = static_cast<uint64_t>(std::max(start, stop)) - static_cast<uint64_t>(std::min(start, stop));
  return (distance - 1) / (step > 0 ? static_cast<uint64_t>(step) : -static_cast<uint64_t>(step)) + 1;
}

}  // namespace rl
