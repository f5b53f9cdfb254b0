#pragma once

#include <optional>

#include "backends/cpu/pipeline.h"
#include "backends/cpu/schedule.h"

namespace rl {

// A padded image that one schedule fills and the next reads through windows. A band of the reader's rows needs a few
// more rows of the image than are its own, so a thread keeps those from its last band, or else computes them again.
class Halo {
 public:
  static std::optional<Halo> between(const Graph& graph, const Schedule& feeder, const Schedule& reader);

  // Whether bands of this many of the reader's rows meet the padding only in the first and the last.
  bool allows(int64_t band) const;
  int64_t bytes_for(int64_t band) const { return rows_for(band) * row_ * kElementBytes; }
  // For one band of one image. The addresses are right once they have moved on by first * stride() rows.
  // There is none if the band before has left all that is needed.
  std::optional<Schedule> feeder_for(int64_t first, int64_t band, bool carries_on) const;
  int64_t carried_bytes() const { return carried_rows() * row_ * kElementBytes; }
  Pipeline::Border border_for(int64_t band) const;
  int64_t stride() const { return stride_; }

  NodeId buffer = kNoNode;
  // That of the images, if there are several, and that of the rows.
  Dims feeder_axes;
  Dims reader_axes;

 private:
  static constexpr int64_t kElementBytes = 4;

  int64_t carried_rows() const { return std::max<int64_t>(window_ - stride_, 0); }
  int64_t rows_for(int64_t band) const { return (band - 1) * stride_ + window_; }

  const Schedule* feeder_ = nullptr;
  const Node* pad_ = nullptr;
  int64_t row_ = 0;  // in elements
  int64_t top_ = 0;
  int64_t height_ = 0;  // without the padding
  int64_t stride_ = 0;
  int64_t window_ = 0;
  int64_t reader_rows_ = 0;
};

}  // namespace rl
