// Turns a fused group into loops. It orders the axes by the strides of what is stored, merges neighbours that every
// operand walks as one, and picks the axis for the vectors. For x[64, 56, 56] + bias[64, 1, 1], the last two axes merge
// into one of 3,136 that the vectors run along, and the bias is loaded once for each row.
#include "backends/cpu/schedule.h"

#include <bit>
#include <cmath>
#include <functional>
#include <utility>

#include "backends/cpu/attention_schedule.h"
#include "backends/cpu/margins.h"
#include "base/error.h"
#include "graph/winograd.h"

namespace rl {
namespace {

using Axis = Schedule::Axis;
using enum Schedule::Role;

class ScheduleBuilder {
 public:
  ScheduleBuilder(const Graph& graph, const std::vector<Home>& homes, const Group& group, const Target& target)
      : graph_(graph), homes_(homes), group_(group), target_(target), builder_(graph, homes, group) {
    axes_.reserve(group.domain.size() + 1);
  }

  Schedule run() {
    add_terms();
    const Node* anchor = schedule_.anchor;
    kernel_.lanes = target_.lanes(anchor ? anchor->dtype : DType::Float32);
    add_axes();
    schedule_.places = std::move(builder_.expression.places);
    merge_axes();
    if (group_.scatters()) {
      order_scatter();
    } else if (!anchor && !choose_transposing()) {
      choose_vector_axis();
    }
    if (kernel_.contracts()) skip_margins(graph_, schedule_, costs_);
    describe_accesses();
    if (kernel_.is<AcrossForm>()) kernel_.inner_rank > 0 ? unroll_window() : fit_short_rows();
    if (kernel_.is<AlongForm>()) {
      kernel_.as<AlongForm>().keeps_rows = kernel_.inner_rank == 1 && axes_.back().size <= AlongForm::kMaxKeptRow &&
                                           std::ranges::any_of(kernel_.terms, &Kernel::Term::is_heavy);
    }
    return std::move(schedule_);
  }

 private:
  AcrossForm& across() { return kernel_.as<AcrossForm>(); }

  void add_contraction(const Group::Item& item, const Node& node) {
    for (const int operand : item.operands) builder_.place_of(group_.items[operand]);
    const auto& contraction = node.get<Contraction>();
    kernel_.form = contraction.takes_dots() ? KernelForm(DotForm()) : TileForm();
    if (contraction.takes_dots()) return;
    const Dims panels = graph_.map_of(node.operands[1]).strides;
    strides_[1][group_.column_axis] =
        is_packed_product(graph_, node) ? panels[panels.size() - 2] : contraction.panel_width;
    kernel_.as<TileForm>().group_size = contraction.group_size;
    kernel_.as<TileForm>().coding = contraction.coding;
    if (contraction.group_size > 0) std::swap(strides_[0][group_.column_axis], strides_[0].back());
  }

  void add_winograd(const Node& node) {
    const NodeId source = node.operands[0];
    builder_.add_place(homes_[graph_.base_of(source)].buffer, node.dtype, graph_.map_of(source));
    const size_t down = node.shape.size() - 3;
    const int64_t side = result_side(node.get<WinogradMatrix>());
    const bool is_ragged = node.shape[down] % side != 0 || node.shape[down + 1] % side != 0 ||
                           (target_.is_ahead_of_time && node.get<WinogradMatrix>().transform == WinogradMatrix::Output);
    kernel_.form = WinogradForm{node.get<WinogradMatrix>(), is_ragged};
    for (size_t axis = down; is_ragged && axis < down + 2; ++axis) {
      IndexMap room{Dims(node.shape.size()), node.shape[axis]};
      room.strides[axis] = -1;
      builder_.add_place(kNoNode, DType::Int64, room);
    }
  }

  void add_terms() {
    for (const Group::Item& item : group_.items) {
      const Node& node = graph_[item.node];
      if (!item.computed || (node.prim != Prim::Contract && node.prim != Prim::Winograd)) continue;
      schedule_.anchor = &node;
      node.prim == Prim::Winograd ? add_winograd(node) : add_contraction(item, node);
    }
    builder_.add_stores();
    Expression& made = builder_.expression;
    kernel_.terms = std::move(made.terms);
    kernel_.stores = std::move(made.stores);
    schedule_.scalars = std::move(made.scalars);
    if (const auto& scatter = made.scatter) {
      kernel_.form = ScatterForm{scatter->combiner, scatter->offset_term, scatter->limit_term};
    }
  }

  // The kernel walks their channels itself, so they are over the products' axes: [tiles..., down, across, filters].
  void add_direct_operands(const Node& transform) {
    const NodeId patches = transform.operands[1];
    const NodeId weights = transform.operands[2];
    const Dims steps = graph_.map_of(patches).strides;
    builder_.add_place(homes_[graph_.base_of(patches)].buffer, transform.dtype,
                       {{steps[0], steps[1], steps[2], steps[5], steps[6], 0}, graph_.map_of(patches).offset});
    builder_.add_place(homes_[weights].buffer, transform.dtype,
                       {{0, 0, 0, 0, 0, graph_[weights].count() / graph_[weights].shape[0]}});
    kernel_.as<WinogradForm>().checks_tiles = true;
  }

  // The loops follow the operand of a Winograd transform, so the pixels of its result become tiles and places within
  // one.
  void add_axes() {
    const bool transforms = kernel_.is<WinogradForm>();
    const Dims& domain = transforms ? graph_[schedule_.anchor->operands[0]].shape : group_.domain;
    const size_t down = domain.size() - 5;
    const int64_t side = transforms ? result_side(schedule_.anchor->get<WinogradMatrix>()) : 0;
    for (size_t place = 1; transforms && place < strides_.size(); ++place) {
      strides_[place].insert_at(down, strides_[place][down] * side);
      strides_[place].insert_at(down + 1, strides_[place][down + 2] * side);
    }
    if (transforms && schedule_.anchor->operands.size() > 1) add_direct_operands(*schedule_.anchor);
    for (size_t index = 0; index < domain.size(); ++index) {
      Axis axis{kOuter, domain[index], {}};
      for (const Dims& strides : strides_) axis.strides.push_back(strides[index]);
      if (transforms) {
        axis.role = index < down + 2 ? kOuter : index < down + 4 ? kInner : kColumns;
      } else if (group_.is_inner[index] || group_.scatters()) {
        axis.role = kInner;
      } else if (schedule_.anchor) {
        axis.role = std::cmp_equal(index, group_.column_axis) ? kColumns : axis.strides[1] != 0 ? kBatch : kOuter;
      }
      if (axis.size > 1) axes_.push_back(std::move(axis));
    }
    // The kernel walks the span of a line itself.
    if (kernel_.coding().span > 1) axes_.pop_back();
  }

  // Outer axes follow the first store's memory. Neighbours merge where every access runs on from one into the next.
  void merge_axes() {
    const int store = kernel_.stores[0].access;
    const auto rank = [&](const Axis& axis) {
      return std::pair(axis.role, axis.role == kInner ? 0 : -std::abs(axis.strides[store]));
    };
    if (!std::ranges::is_sorted(axes_, {}, rank)) std::ranges::stable_sort(axes_, {}, rank);
    for (size_t i = axes_.size(); i-- > 1;) {
      Axis& outer = axes_[i - 1];
      const Axis& inner = axes_[i];
      const auto runs_on = [&](int64_t outer_stride, int64_t inner_stride) {
        return outer_stride == inner_stride * inner.size;
      };
      if (outer.role != inner.role || !std::ranges::equal(outer.strides, inner.strides, runs_on)) continue;
      if (kernel_.is<WinogradForm>() && inner.role == kInner) continue;
      outer = {inner.role, outer.size * inner.size, inner.strides};
      axes_.erase(axes_.begin() + static_cast<ptrdiff_t>(i));
    }
    const int span = kernel_.coding().span;
    const bool needs_depth =
        kernel_.contracts() && (axes_.back().role != kInner || (span > 1 && axes_.back().strides[0] != span));
    if (needs_depth) axes_.push_back({kInner, 1, Dims(strides_.size(), 0)});
    if (needs_depth) axes_.back().strides[0] = span;
  }

  // A scatter keeps the order of its axes. The first ones along which no elements meet are for the tasks, and the last
  // ones make a row if they have one offset too.
  void order_scatter() {
    auto& form = kernel_.as<ScatterForm>();
    const int store = kernel_.stores[0].access;
    if (axes_.empty()) axes_.push_back({kInner, 1, Dims(strides_.size(), 0)});
    for (size_t axis = 0; axis + 1 < axes_.size() && axes_[axis].strides[store] != 0; ++axis) axes_[axis].role = kOuter;
    if (axes_.back().strides[store] != 1) return;
    const auto is_of_row = [&](const Axis& axis) {
      return axis.role == kInner && axis.strides[store] != 0 && !schedule_.varies_along(form.offset_term, axis);
    };
    form.row_rank = static_cast<int>(std::find_if_not(axes_.rbegin(), axes_.rend(), is_of_row) - axes_.rbegin());
    form.rows_meet = form.row_rank < std::ssize(axes_) && axes_.rbegin()[form.row_rank].strides[store] == 0;
  }

  // For work whose stores adjoin along the last axis, and some of whose loads along one other.
  bool choose_transposing() {
    if (axes_.size() < 2 || axes_.back().role == kInner || 2 * axes_.back().size < kernel_.lanes) return false;
    Dims scattered;
    for (int64_t place = 0; place < std::ssize(strides_); ++place) {
      if (axes_.back().strides[place] != 0 && axes_.back().strides[place] != 1) scattered.push_back(place);
    }
    const int64_t size = scattered.empty() ? 0 : schedule_.places[scattered[0]].size;
    const auto can_transpose = [&](const Axis& axis) {
      return 2 * axis.size >= kernel_.lanes && std::ranges::all_of(scattered, [&](int64_t place) {
               const auto loads = [&](const Kernel::Term& term) {
                 return term.prim == Prim::Input && term.index == place;
               };
               return axis.strides[place] == 1 && schedule_.places[place].size == size &&
                      std::ranges::any_of(kernel_.terms, loads);
             });
    };
    const auto axis = std::find_if(axes_.begin(), axes_.end() - 1, can_transpose);
    if (size < 4 || scattered.size() > costs_.most_transposed_operands || axis == axes_.end() - 1 ||
        schedule_.count_of(kOuter) < costs_.fewest_transposed_elements) {
      return false;
    }
    std::rotate(axis, axis + 1, axes_.end() - 1);
    kernel_.lanes = static_cast<int>(target_.vector_bytes / size);
    return across().transposes_blocks = true;
  }

  void choose_vector_axis() {
    if (!axes_.empty()) {
      // The last of equals wins.
      const auto best = std::min_element(axes_.rbegin(), axes_.rend(),
                                         [&](const Axis& a, const Axis& b) {
                                           return schedule_.vector_cost(a, costs_) < schedule_.vector_cost(b, costs_);
                                         })
                            .base() -
                        1;
      if (best->role == kInner) kernel_.form = AlongForm();
      std::rotate(best, best + 1,
                  std::find_if(best, axes_.end(), [&](const Axis& axis) { return axis.role != best->role; }));
    }
    if (axes_.empty() || axes_[0].role == kInner) axes_.insert(axes_.begin(), {kOuter, 1, Dims(strides_.size(), 1)});
  }

  void describe_accesses() {
    if (kernel_.contracts()) {
      kernel_.tiling().batch_rank = static_cast<int>(std::ranges::count(axes_, kBatch, &Axis::role));
    }
    kernel_.inner_rank = static_cast<int>(std::ranges::count(axes_, kInner, &Axis::role));
    kernel_.accesses.reserve(schedule_.places.size());
    kernel_.outer_rank = static_cast<int>(axes_.size()) - kernel_.inner_rank;
    for (size_t access = 0; access < schedule_.places.size(); ++access) {
      const bool along = kernel_.runs_along_inside() || (kernel_.contracts() && access < 2);
      const int64_t stride = (along ? axes_.back() : axes_[kernel_.outer_rank - 1]).strides[access];
      const bool varies = std::ranges::any_of(
          axes_, [&](const Axis& axis) { return axis.role == kInner && axis.strides[access] != 0; });
      const int64_t unit = access == 0 ? kernel_.coding().span : 1;
      const Kernel::Step step = stride == 0      ? Kernel::Step::Zero
                                : stride == unit ? Kernel::Step::Unit
                                                 : Kernel::Step::Any;
      kernel_.accesses.push_back(kernel_.contracts() && access == 1 ? Kernel::Access{Kernel::Step::Any, true}
                                                                    : Kernel::Access{step, varies});
      kernel_.accesses.back().short_step =
          !kernel_.contracts() && (stride == 2 || stride == -1) ? static_cast<int>(stride) : 0;
      const auto moves = [&](const Axis& axis) { return axis.role <= kOuter && axis.strides[access] != 0; };
      if (kernel_.contracts() && access > 1) {
        kernel_.accesses.back().varies_by_row = std::ranges::any_of(axes_, moves) || step != Kernel::Step::Unit;
      }
      if (kernel_.checks_tiles() && access + 2 >= schedule_.places.size()) {
        kernel_.accesses.back() = {Kernel::Step::Zero, false};
      }
    }
  }

  // A row of a few elements, such as a point's coordinates, takes less time than starting a task for it would.
  void fit_short_rows() {
    const int64_t length = axes_.back().size;
    if (kernel_.outer_rank < 2 || kernel_.transposes_blocks() || length > 2 * int64_t{kernel_.lanes}) return;
    across().takes_strips = true;
    const auto enough = static_cast<int>(std::bit_ceil(static_cast<uint64_t>(length)));
    if (enough < kernel_.lanes || enough == length) kernel_.lanes = enough;
    // Masked stores are slow, so many such rows get vectors of just their length.
    const auto calls_function = [](const Kernel::Term& term) { return term.is_heavy() && term.prim != Prim::Gather; };
    const auto is_shuffled = [](const Kernel::Access& access) { return access.short_step != 0; };
    if (length < kernel_.lanes && schedule_.count_of(kOuter) >= costs_.elements_for_odd_vectors &&
        std::ranges::none_of(kernel_.terms, calls_function) && std::ranges::none_of(kernel_.accesses, is_shuffled)) {
      kernel_.lanes = static_cast<int>(length);
    }
  }

  // Two small inner axes are a window, whose size is the model's and not the input's.
  void unroll_window() {
    const auto is_scattered = [](const Kernel::Access& access) {
      return access.varies_inside && access.step == Kernel::Step::Any;
    };
    if (kernel_.inner_rank != 2 || kernel_.scans() || std::ranges::any_of(kernel_.accesses, is_scattered)) return;
    const int64_t height = axes_[kernel_.outer_rank].size;
    const int64_t width = axes_.back().size;
    if (height != width || width > costs_.widest_unrolled_window) return;
    const auto is_reduced = [](const Kernel::Term& term) { return is_reduction(term.prim); };
    // Terms come after their operands, and what follows the last reduction is inside the window only if it is stored
    // there.
    const auto inside = kernel_.terms.rend() - std::find_if(kernel_.terms.rbegin(), kernel_.terms.rend(), is_reduced);
    const auto stores_inside = [&](const Kernel::Store& store) { return kernel_.accesses[store.access].varies_inside; };
    const auto end =
        std::ranges::any_of(kernel_.stores, stores_inside) ? kernel_.terms.end() : kernel_.terms.begin() + inside;
    if (std::any_of(kernel_.terms.begin(), end, std::mem_fn(&Kernel::Term::is_heavy))) return;
    across().window = static_cast<int>(width);
    across().unrolls_rows = (end - kernel_.terms.begin()) * height * width <= costs_.most_unrolled_window_terms;
    if (!across().unrolls_rows || kernel_.outer_rank < 2) return;
    for (size_t place = 0; place < strides_.size(); ++place) {
      Kernel::Access& access = kernel_.accesses[place];
      access.varies_by_row = axes_[kernel_.outer_rank - 2].strides[place] != 0;
      across().takes_strips |= access.varies_inside && !access.varies_by_row && access.step == Kernel::Step::Unit;
    }
    if (across().takes_strips && std::ranges::none_of(kernel_.stores, stores_inside)) find_slide();
  }

  // For a wide window over a product of an image and its weights.
  void find_slide() {
    const Axis& rows = axes_[kernel_.outer_rank - 2];
    const auto is_reduced = [](const Kernel::Term& term) { return is_reduction(term.prim); };
    if (across().window < costs_.narrowest_sliding_window || std::ranges::count_if(kernel_.terms, is_reduced) != 1) {
      return;
    }
    const Kernel::Term& product = kernel_.terms[std::ranges::find_if(kernel_.terms, is_reduced)->operands[0]];
    if (product.prim != Prim::Mul) return;
    const Kernel::Term& image = kernel_.terms[product.operands[0]];
    const Kernel::Term& weights = kernel_.terms[product.operands[1]];
    if (image.prim != Prim::Input || weights.prim != Prim::Input || rows.strides[weights.index] != 0) return;
    for (const int slide : {1, 2}) {
      if (rows.strides[image.index] == slide * axes_.back().strides[image.index]) across().slide = slide;
    }
  }

  const Graph& graph_;
  const std::vector<Home>& homes_;
  const Group& group_;
  const Target& target_;
  ExpressionBuilder builder_;
  const CostModel& costs_ = target_.costs;
  Schedule schedule_;
  Kernel& kernel_ = schedule_.kernel;
  RecycledVector<Axis>& axes_ = schedule_.axes;
  RecycledVector<Dims>& strides_ = builder_.expression.strides;
};

}  // namespace

int64_t Schedule::count_of(Role role) const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.role == role ? axis.size : 1;
  return count;
}

int64_t Schedule::column_bytes() const {
  const Coding coding = kernel.coding();
  return count_of(kInner) * (coding.kind == Coding::Plain ? places[1].size : coding.column_bytes());
}

bool Schedule::varies_along(int index, const Axis& axis) const {
  const Kernel::Term& term = kernel.terms[index];
  return (term.has_place() && axis.strides[term.index] != 0) ||
         std::ranges::any_of(term.operands, [&](int operand) { return operand >= 0 && varies_along(operand, axis); });
}

double Schedule::vector_cost(const Axis& axis, const CostModel& costs) const {
  double cost = 2 + static_cast<double>(kernel.terms.size()) / 4;
  for (const int64_t stride : axis.strides) {
    cost += stride == 0 || stride == 1   ? 1
            : kernel.transposes_blocks() ? costs.transposed_load_cycles
                                         : 2.0 * kernel.lanes;
  }
  for (const Kernel::Term& term : kernel.terms) {
    if (term.prim == Prim::Gather && varies_along(term.operands[0], axis)) cost += 2.0 * kernel.lanes;
  }
  if (axis.role == kInner && kernel.scans()) {
    // The inner axes of a scan keep their order.
    cost += &axis == &axes.back() ? costs.serial_step_cycles * kernel.lanes : INFINITY;
  }
  cost *= static_cast<double>(ceil_div(axis.size, kernel.lanes)) / static_cast<double>(axis.size);
  return axis.role == kInner ? cost + costs.fold_cycles / static_cast<double>(count_of(kInner)) : cost;
}

bool Schedule::walks_evenly(size_t place) const {
  const auto gathers = [&](const Kernel::Term& term) {
    return term.prim == Prim::Gather && std::cmp_equal(term.index, place);
  };
  return !(kernel.contracts() && place == 1) && std::ranges::none_of(kernel.terms, gathers) &&
         std::ranges::all_of(axes, [&](const Axis& axis) { return axis.strides[place] >= 0; });
}

Schedule make_schedule(const Graph& graph, const std::vector<Home>& homes, const Group& group, const Target& target) {
  if (!group.is_opaque()) return ScheduleBuilder(graph, homes, group, target).run();
  const bool attends = graph[group.position].prim == Prim::Attention;
  return attends ? schedule_attention(graph, homes, group.position, target) : Schedule();
}

}  // namespace rl
