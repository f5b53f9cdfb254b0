#include "container_border.h"

#include "border.h"
#include "container_views.h"
#include "runtime/protocol.h"
#include "shared_container.h"

namespace rl {
namespace {

nb::handle default_dict_type() {
  static const nb::handle type = nb::object(nb::module_::import_("collections").attr("defaultdict")).release();
  return type;
}

nb::object empty_for(const Value& container) {
  if (container.is_list()) return nb::list();
  if (container.is_set()) return nb::set();
  switch (flavor_of(container)) {
    case Flavor::Ordered: return checked(PyODict_New());
    case Flavor::Default: return default_dict_type()();
    default: return nb::dict();
  }
}

}  // namespace

bool is_plain_container(nb::handle object) {
  PyObject* const raw = object.ptr();
  return PyList_CheckExact(raw) || PyDict_CheckExact(raw) || PyODict_CheckExact(raw) || PyAnySet_CheckExact(raw) ||
         (PyDict_Check(raw) && object.type().is(default_dict_type()));
}

ContainerBorder::ContainerBorder(Border& border) : border_(border) {}

ContainerBorder::~ContainerBorder() = default;

SharedContainer& ContainerBorder::state_of(nb::handle object) {
  std::unique_ptr<SharedContainer>& state = shared_[object.ptr()];
  if (!state) state = std::make_unique<SharedContainer>(border_, object);
  return *state;
}

Value ContainerBorder::view_of(nb::handle object, bool holds_arguments) {
  SharedContainer& state = state_of(object);
  state.holds_arguments |= holds_arguments;
  if (!state.view.is_none()) return state.view;
  PyObject* const raw = object.ptr();
  const Value view = state.view = PyList_Check(raw) ? Value::list() : PyDict_Check(raw) ? Value::dict() : Value::set();
  make_view(view, object, /*was_ours=*/false);
  if (PyFrozenSet_Check(raw)) view.as_dict().flavor = Flavor::Frozen;
  if (!view.is_dict() || PyDict_CheckExact(raw)) return view;
  if (PyODict_Check(raw)) {
    view.as_dict().flavor = Flavor::Ordered;
  } else if (nb::isinstance(object, default_dict_type())) {
    view.as_dict().flavor = Flavor::Default;
    view.as_dict().factory = border_.to_value(object.attr("default_factory"));
  }
  return view;
}

nb::object ContainerBorder::send_out(const Value& container, bool shares) {
  if (const nb::handle object = viewed_by(container)) return nb::borrow(object);
  if (const DictView* view = DictView::of(container)) {
    static constexpr const char* kMethods[] = {"keys", "values", "items"};
    return border_.to_python(view->dict).attr(kMethods[static_cast<size_t>(view->part)])();
  }
  if (const auto known = copies_.find(container.identity()); known != copies_.end()) return known->second;
  const RecursionGuard guard;
  if (flavor_of(container) == Flavor::Frozen) {
    return checked(PyFrozenSet_New(filled(container, nb::set(), false).ptr()));
  }
  return filled(container, empty_for(container), shares);
}

// Registers the object before converting the items, which may refer back to the container.
nb::object ContainerBorder::filled(const Value& container, nb::object object, bool shares) {
  const std::vector<Value> keys = container.is_dict() ? std::vector<Value>() : collect(container);
  const std::vector<Dict::Entry> entries = container.is_dict() ? container.as_dict().entries() : decltype(entries)();
  const auto forget = [is_outermost = copies_.empty()](ContainerBorder* self) {
    if (is_outermost) self->copies_.clear();
  };
  const std::unique_ptr<ContainerBorder, decltype(forget)> scope(this, forget);
  copies_[container.identity()] = object;
  for (const Value& key : keys) {
    const nb::object item = border_.to_python(key);
    check(container.is_list() ? PyList_Append(object.ptr(), item.ptr()) : PySet_Add(object.ptr(), item.ptr()));
  }
  for (const auto& [key, item] : entries) object[border_.to_python(key)] = border_.to_python(item);
  if (flavor_of(container) == Flavor::Default) {
    object.attr("default_factory") = border_.to_python(container.as_dict().factory);
  }
  if (shares) {
    make_view(container, object, /*was_ours=*/true);
    SharedContainer& state = state_of(object);
    state.view = container;
    state.holds_arguments = !border_.tensors().gives_torch();
  }
  return object;
}

const Value* ContainerBorder::deferred(nb::handle dict, nb::handle key) const {
  const auto state = waiting_.empty() ? shared_.end() : shared_.find(dict.ptr());
  return state == shared_.end() ? nullptr : state->second->deferred(key);
}

void ContainerBorder::publish() {
  for (SharedContainer* state : std::exchange(waiting_, {})) state->publish();
}

// The table is swept only when it has doubled, so the amortized cost of a trim is constant.
void ContainerBorder::trim() {
  constexpr size_t kFewest = 16;
  are_copies_stale_ = true;
  if (shared_.size() < 2 * kept_ + kFewest) return;
  std::vector<std::unique_ptr<SharedContainer>> idle;
  for (auto& [object, state] : shared_) {
    if (state->is_idle()) idle.push_back(std::move(state));
  }
  std::erase_if(shared_, [](const auto& entry) { return !entry.second; });
  kept_ = shared_.size();
}

void ContainerBorder::forget_stale_copies() {
  if (!std::exchange(are_copies_stale_, false)) return;
  retired_.clear();
  for (PyObject* const object : std::exchange(copied_, {})) {
    if (const auto state = shared_.find(object); state != shared_.end()) state->second->forget_copy();
  }
}

void ContainerBorder::clear() {
  waiting_.clear();
  retired_.clear();
  shared_.clear();
}

void ContainerBorder::detach() {
  retired_.clear();
  for (auto& [object, state] : shared_) state->forget_copy();
  // Reading one may make views of the containers in it.
  for (bool found = true; found;) {
    std::vector<Value> views;
    for (const auto& [object, state] : shared_) {
      if (host_container(state->view) && state->view.identity()->use_count() > 1) views.push_back(state->view);
    }
    for (const Value& view : views) {
      if (view.is_list()) {
        view.as_list().move_to(nullptr, view.items());
      } else {
        view.as_dict().move_to(nullptr, std::vector(view.as_dict().entries()));
      }
    }
    found = !views.empty();
  }
}

}  // namespace rl
