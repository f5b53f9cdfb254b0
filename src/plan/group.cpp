#include "plan/group.h"

#include <utility>

namespace rl {
namespace {

constexpr size_t kMostAxes = 12;

}  // namespace

void Group::restore(const Mark& mark) {
  items.resize(mark.item_count);
  items[mark.item].operands.clear();
  for (; added_axes.size() > mark.added_axis_count; added_axes.pop_back()) {
    for (Item& item : items) item.map.strides.erase_at(added_axes.back());
    for (Store& store : stores) store.place.map.strides.erase_at(added_axes.back());
  }
  domain = mark.domain;
  is_inner = mark.is_inner;
  column_axis = mark.column_axis;
  keeps_axes = mark.keeps_axes;
}

int Group::use(NodeId node, IndexMap map, bool addressed) {
  for (size_t axis = 0; axis < domain.size(); ++axis) {
    if (domain[axis] == 1) map.strides[axis] = 0;
  }
  const auto known = std::ranges::find_if(
      items, [&](const Item& item) { return item.node == node && item.map == map && !item.addressed; });
  if (known != items.end() && !addressed) return static_cast<int>(known - items.begin());
  items.push_back({node, std::move(map), false, addressed});
  return static_cast<int>(items.size()) - 1;
}

std::optional<IndexMap> Group::follow(int item, const Dims& shape, const IndexMap& inner) {
  while (true) {
    Composition composition = compose(domain, items[item].map, shape, inner);
    const std::optional<Split> hint = composition.hint;
    if (!hint || keeps_axes || domain.size() >= kMostAxes || std::cmp_equal(hint->axis, column_axis)) {
      return std::move(composition.map);
    }
    split(*hint);
  }
}

void Group::split(Split cut) {
  const auto refine = [&](Dims& strides) { strides.insert_at(cut.axis, strides[cut.axis] * cut.inner); };
  for (Item& item : items) refine(item.map.strides);
  for (Store& store : stores) refine(store.place.map.strides);
  domain.insert_at(cut.axis, domain[cut.axis] / cut.inner);
  domain[cut.axis + 1] = cut.inner;
  is_inner.insert_at(cut.axis, is_inner[cut.axis]);
  added_axes.push_back(static_cast<int64_t>(cut.axis));
  column_axis += std::cmp_greater(column_axis, cut.axis);
}

void Group::add_inner_axes(const Dims& sizes) {
  added_axes.resize(added_axes.size() + sizes.size(), std::ssize(domain));
  domain.append(sizes);
  is_inner.resize(domain.size(), 1);
  for (Item& item : items) item.map.strides.resize(domain.size());
  for (Store& store : stores) store.place.map.strides.resize(domain.size());
}

int64_t Group::inner_count() const {
  int64_t count = 1;
  for (size_t axis = 0; axis < domain.size(); ++axis) count *= is_inner[axis] ? domain[axis] : 1;
  return count;
}

int64_t Group::repeats(int item, bool among_inner) const {
  int64_t count = 1;
  for (size_t axis = 0; axis < domain.size(); ++axis) {
    if (static_cast<bool>(is_inner[axis]) == among_inner && items[item].map.strides[axis] == 0) count *= domain[axis];
  }
  return count;
}

bool Group::covers_once(int item, int64_t count) const {
  Dims sizes = domain;
  for (size_t axis = 0; axis < sizes.size() && repeats(item, true) == inner_count(); ++axis) {
    if (is_inner[axis]) sizes[axis] = 1;
  }
  return product(sizes) == count && is_dense(sizes, items[item].map.strides);
}

}  // namespace rl
