// Packing sequences of different lengths, and padding them again.
#include "ops/nn/packed_sequences.h"
#include <numeric>
#include "graph/views.h"
#include "ops/define.h"
#include "ops/tensor/creation.h"
#include "ops/tensor/indexing.h"
#include "ops/tensor/rearranging.h"

namespace rl {
namespace {

using Input = const Tensor&;
using Counts = std::vector<int64_t>;

bool is_positive_and_falling(const Counts& counts) {
  return !counts.empty() && counts.back() > 0 && std::ranges::is_sorted(counts, std::greater<>());
}

// How many of the counts exceed 0, 1, and so on. That turns lengths into batch sizes, and back.
Counts conjugate(const Counts& counts) {
  Counts result(counts[0]);
  for (const int64_t count : counts) {
    for (int64_t i = 0; i < count; ++i) ++result[i];
  }
  return result;
}

std::pair<Tensor, Tensor> pack(Input padded, Input given_lengths, bool batch_first) {
  const Tensor x = batch_first ? transpose(padded, 0, 1) : padded;
  const Counts lengths = integers_of(given_lengths);
  if (given_lengths.sizes() != Dims{x.size(1)} || !is_positive_and_falling(lengths) || lengths[0] > x.size(0)) {
    fail(
        "pack_padded_sequence: input {} needs a length from 1 to {} for each sequence, in decreasing order unless "
        "enforce_sorted=False",
        padded.sizes(), x.size(0));
  }
  const Counts batch_sizes = conjugate(lengths);
  Counts times;
  Counts members;
  for (int64_t time = 0; time < lengths[0]; ++time) {
    times.insert(times.end(), batch_sizes[time], time);
    for (int64_t member = 0; member < batch_sizes[time]; ++member) members.push_back(member);
  }
  return {gather(x, std::vector{index_vector(times), index_vector(members)}), index_vector(batch_sizes)};
}

std::pair<Tensor, Tensor> unpack(Input data, Input given_sizes, bool batch_first, Scalar fill, int64_t total_length) {
  Counts batch_sizes = checked_batch_sizes(data, given_sizes);
  const Counts lengths = conjugate(batch_sizes);
  if (total_length > 0 && total_length < lengths[0]) {
    fail("pad_packed_sequence: total_length={} is less than the longest length, {}", total_length, lengths[0]);
  }
  batch_sizes.resize(check_shape({std::max(total_length, lengths[0])}));
  const Tensor sizes = unsqueeze(index_vector(batch_sizes), 1);
  const Tensor members = iota(batch_sizes[0]);
  const Tensor rows = where(members < sizes, scan(Prim::ReduceSum, sizes, 0) - sizes + members, data.size(0));
  const Tensor padded = take_slices(pad_axis(data, 0, 0, 1, fill), 0, rows);
  return {batch_first ? transpose(padded, 0, 1) : padded, index_vector(lengths)};
}

const Operators operators{
    {"_pack_padded_sequence(Tensor input, Tensor lengths, bool batch_first) -> (Tensor, Tensor)", pack, kAnyDevices},
    {"_pad_packed_sequence(Tensor data, Tensor batch_sizes, bool batch_first, Scalar padding_value, int total_length) "
     "-> (Tensor, Tensor)",
     unpack, kAnyDevices},
};

}  // namespace

std::vector<int64_t> checked_batch_sizes(const Tensor& data, const Tensor& batch_sizes) {
  Counts sizes = integers_of(batch_sizes);
  if (!is_positive_and_falling(sizes) || sizes[0] > data.size(0) ||
      std::reduce(sizes.begin(), sizes.end()) != data.size(0)) {
    fail("the batch sizes of a packed sequence must be positive, never rise, and add up to its {} rows", data.size(0));
  }
  return sizes;
}

}  // namespace rl
