#include "backends/cpu/halo.h"

#include <utility>

namespace rl {
namespace {

// How a schedule walks the image: its axes for the images and the rows, and how far the other axes reach.
struct Walk {
  Dims axes;
  int64_t row_step;
  int64_t reach;
};

std::optional<Walk> walk_of(const Schedule& schedule, NodeId buffer, const Dims& shape) {
  const size_t place = std::ranges::find(schedule.places, buffer, &Schedule::Place::buffer) - schedule.places.begin();
  if (std::ranges::count(schedule.places, buffer, &Schedule::Place::buffer) != 1 || !schedule.walks_evenly(place)) {
    return std::nullopt;
  }
  const int64_t row = shape[2] * shape[3];
  Walk walk{{}, 0, schedule.places[place].offset};
  const size_t wanted = shape[0] > 1 ? 2 : 1;
  for (int64_t index = 0; index < std::ssize(schedule.axes); ++index) {
    const auto& [role, size, strides] = schedule.axes[index];
    const int64_t step = strides[place];
    const bool fits =
        walk.axes.size() + 1 < wanted ? step == shape[1] * row && size == shape[0] : step > 0 && step % row == 0;
    if (walk.axes.size() < wanted && role == Schedule::kOuter && fits) {
      walk.axes.push_back(index);
      walk.row_step = step / row;
    } else {
      walk.reach += (size - 1) * step;
    }
  }
  return walk.axes.size() == wanted ? std::optional(walk) : std::nullopt;
}

}  // namespace

std::optional<Halo> Halo::between(const Graph& graph, const Schedule& feeder, const Schedule& reader) {
  Halo halo;
  halo.buffer = feeder.places[feeder.kernel.stores[0].access].buffer;
  const Node& pad = graph[halo.buffer];
  if (pad.shape.size() != 4 || size_of(pad.dtype) != kElementBytes || feeder.kernel.is<WinogradForm>()) {
    return std::nullopt;
  }
  const Dims& inside = graph[pad.operands[0]].shape;
  const std::optional<Walk> writing = walk_of(feeder, halo.buffer, pad.shape);
  const std::optional<Walk> reading = walk_of(reader, halo.buffer, pad.shape);
  if (!writing || !reading || inside[0] != pad.shape[0] || inside[3] != pad.shape[3]) return std::nullopt;
  halo.feeder_axes = writing->axes;
  halo.reader_axes = reading->axes;
  halo.feeder_ = &feeder;
  halo.pad_ = &pad;
  halo.row_ = pad.shape[2] * pad.shape[3];
  halo.top_ = pad.get<Padding>().low[1];
  halo.height_ = inside[1];
  halo.stride_ = reading->row_step;
  halo.window_ = reading->reach / halo.row_ + 1;
  halo.reader_rows_ = reader.axes[reading->axes.back()].size;
  const bool fills_rows = writing->row_step == 1 && feeder.axes[writing->axes.back()].size == halo.height_ &&
                          writing->reach / halo.row_ == halo.top_;
  return fills_rows && halo.rows_for(halo.reader_rows_) <= pad.shape[1] ? std::optional(halo) : std::nullopt;
}

bool Halo::allows(int64_t band) const {
  const int64_t last = (reader_rows_ - 1) / band * band;
  return last > 0 && band * stride_ >= top_ && rows_for(band) > top_ && rows_for(last) <= top_ + height_ &&
         last * stride_ < top_ + height_;
}

std::optional<Schedule> Halo::feeder_for(int64_t first, int64_t band, bool carries_on) const {
  const int64_t start = first * stride_;
  const int64_t begin = std::max(start + (carries_on ? carried_rows() : 0), top_);
  Schedule schedule = *feeder_;
  if (feeder_axes.size() > 1) schedule.axes[feeder_axes[0]].size = 1;
  Schedule::Axis& rows = schedule.axes[feeder_axes.back()];
  rows.size = std::min(start + rows_for(band), top_ + height_) - begin;
  if (rows.size <= 0) return std::nullopt;
  for (size_t place = 0; place < schedule.places.size(); ++place) {
    schedule.places[place].offset += (begin - start - top_) * rows.strides[place];
  }
  return schedule;
}

Pipeline::Border Halo::border_for(int64_t band) const {
  const auto& padding = pad_->get<Padding>();
  const int64_t channels = pad_->shape[3];
  return {.rows = rows_for(band),
          .rows_per_piece = band * stride_,
          .top = top_,
          .bottom = top_ + height_,
          .row = row_,
          .left = padding.low[2] * channels,
          .right = row_ - padding.high[2] * channels,
          .bits = static_cast<uint32_t>(padding.fill_bits)};
}

}  // namespace rl
