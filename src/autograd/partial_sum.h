#pragma once

#include <map>

#include "graph/tensor.h"

namespace rl {

// The gradient of a storage, summed from those of views that each cover a part of it. Most are slices along one axis,
// as from chunk() or x[t]. Those are joined side by side, so that each is stored once, straight into its place. Any
// other view is added into the elements that it reads.
class PartialSum {
 public:
  explicit operator bool() const { return flat_ || !slices_.empty(); }

  // `map` leads to a storage of `count` elements, and has no negative stride. The gradient is not empty.
  void add(const Tensor& gradient, const IndexMap& map, int64_t count);
  // Flat, with one element for each of the storage's.
  Tensor total();

 private:
  bool add_slice(const Tensor& gradient, const IndexMap& map);
  void join_slices();

  DType dtype_ = DType::Float32;
  int64_t count_ = 0;
  int64_t pitch_ = 0;                 // the slices are columns of a matrix whose rows are this long
  std::map<int64_t, Tensor> slices_;  // by their first column
  Tensor flat_;
};

}  // namespace rl
