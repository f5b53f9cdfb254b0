// The HostList and HostDict for Python's containers. A view holds only the Python object, and may outlive a call. All
// other state, such as deferred writes, is in the running call's SharedContainer.
#include "container_views.h"

#include "border.h"
#include "shared_container.h"

namespace rl {
namespace {

// A replay guards the container's contents, so the work itself need not be recorded.
template <class Work>
decltype(auto) with_state(nb::handle object, const Work& work) {
  const Watcher::Pause pause;
  try {
    return work(Border::current().containers().state_of(object));
  } catch (const nb::python_error& error) {
    throw to_error(error.value());
  }
}

Value view_of(nb::handle object) {
  const Watcher::Pause pause;
  return Border::current().containers().view_of(object);
}

template <class Work>
decltype(auto) reading(nb::handle object, const Work& work, const Value* only_key = nullptr) {
  if (Watcher* watcher = Watcher::current()) watcher->on_items_read(view_of(object), only_key);
  return with_state(object, work);
}

template <class Work>
auto writing(nb::handle object, const Work& work) {
  if (Watcher* watcher = Watcher::current()) watcher->on_items_changed(view_of(object));
  return with_state(object, work);
}

struct ListView final : HostList {
  ListView(nb::handle object, bool was_ours) : object(nb::borrow(object)), was_ours(was_ours) {}

  const void* address() const override { return was_ours ? nullptr : object.ptr(); }
  size_t size() override {
    return reading(object, [](SharedContainer& list) { return list.size(); });
  }
  Value at(size_t index) override {
    return reading(object, [&](SharedContainer& list) { return list.at(index); });
  }
  const std::vector<Value>& items() override {
    return *reading(object, [](SharedContainer& list) { return &list.copy().items(); });
  }
  void splice(size_t first, size_t count, std::span<const Value> items) override {
    writing(object, [&](SharedContainer& list) { list.splice(first, count, items); });
  }
  std::optional<Value> pop(int64_t index) override {
    return writing(object, [&](SharedContainer& list) { return list.pop(index); });
  }

  nb::object object;
  bool was_ours;
};

class EntryReader final : public Iterator {
 public:
  EntryReader(nb::handle object, DictView::Part part, size_t skipped)
      : object_(nb::borrow(object)), part_(part), done_(skipped) {}

  bool next(Value& item) override {
    return reading(object_, [&](SharedContainer& dict) {
      const nb::object key = next_key(dict);
      if (!key) return false;
      if (part_ != DictView::Part::Values) item = dict.read(key);
      if (part_ == DictView::Part::Keys) return true;
      std::optional<Value> value = dict.get_by(key);
      if (!value) fail("dictionary changed during iteration");
      item = part_ == DictView::Part::Values ? std::move(*value) : Value::tuple({std::move(item), std::move(*value)});
      return true;
    });
  }

 private:
  nb::object next_key(SharedContainer& dict) {
    // Publishing deferred keys changes the dict's size, which Python's iterator rejects. So restart it, and skip ahead.
    const size_t own_size = dict.own_size();
    if (!keys_ || (own_size != own_size_ && dict.publications > 0)) {
      keys_ = dict.keys();
      own_size_ = own_size;
      for (size_t i = 0; i < done_; ++i) nb::steal(PyIter_Next(keys_.ptr()));
    }
    ++done_;
    nb::object key = nb::steal(PyIter_Next(keys_.ptr()));
    if (PyErr_Occurred()) throw nb::python_error();
    return key;
  }

  nb::object object_;
  DictView::Part part_;
  size_t done_;
  nb::object keys_;
  size_t own_size_ = 0;
};

struct TableView final : HostDict {
  TableView(nb::handle object, bool was_ours) : object(nb::borrow(object)), was_ours(was_ours) {}

  const void* address() const override { return was_ours ? nullptr : object.ptr(); }
  size_t size() override {
    return reading(object, [](SharedContainer& dict) { return dict.size(); });
  }
  bool contains(const Value& key) override {
    return reading(object, [&](SharedContainer& dict) { return dict.contains(key); }, &key);
  }
  std::optional<Value> get(const Value& key) override {
    return reading(object, [&](SharedContainer& dict) { return dict.get(key); }, &key);
  }
  const Dict& whole(uint64_t* version) override {
    return *reading(object, [&](SharedContainer& dict) {
      const Dict* copy = &dict.copy().as_dict();
      if (version) *version = dict.copy_number();
      return copy;
    });
  }
  Ref<Iterator> iterate(DictView::Part part, size_t skipped) override {
    return make_ref<EntryReader>(object, part, skipped);
  }
  void set(const Value& key, const Value& value) override {
    writing(object, [&](SharedContainer& dict) { dict.set(key, value); });
  }
  Value set_default(const Value& key, const Value& fallback) override {
    return writing(object, [&](SharedContainer& dict) { return dict.set_default(key, fallback); });
  }
  std::optional<Value> take(const Value& key) override {
    return writing(object, [&](SharedContainer& dict) { return dict.take(key); });
  }
  std::optional<Dict::Entry> take_end(bool last) override {
    return writing(object, [&](SharedContainer& dict) { return dict.take_end(last); });
  }
  bool move_to_end(const Value& key, bool last) override {
    return writing(object, [&](SharedContainer& dict) { return dict.move_to_end(key, last); });
  }
  void clear() override {
    writing(object, [](SharedContainer& dict) { dict.clear(); });
  }

  nb::object object;
  bool was_ours;
};

}  // namespace

void make_view(const Value& container, nb::handle object, bool was_ours) {
  if (container.is_list()) {
    container.as_list().move_to(make_ref<ListView>(object, was_ours));
  } else {
    container.as_dict().move_to(make_ref<TableView>(object, was_ours));
  }
}

nb::handle viewed_by(const Value& container) {
  const HostContainer* host = host_container(container);
  if (!host) return {};
  return container.is_list() ? static_cast<const ListView*>(host)->object : static_cast<const TableView*>(host)->object;
}

}  // namespace rl
