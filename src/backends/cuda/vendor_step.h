#pragma once

#include <memory>
#include <span>

#include "backends/cuda/context.h"
#include "base/hash.h"
#include "graph/executor.h"

namespace rl::cuda {

// One call of cuBLASLt or cuDNN, with its descriptors. Make it and use it with the context current and its `libraries`
// held.
class VendorStep {
 public:
  virtual ~VendorStep() = default;

  // `addresses` are those of the node's operands, of its result, and of the workspace.
  virtual void enqueue(std::span<const int64_t> addresses, Handle stream) = 0;

  int64_t workspace_bytes = 0;
  bool needs_aligned_operands = false;  // as a vector is
};

// The steps of one GPU. Layers that are alike share one, since a library takes milliseconds to choose its kernels.
class VendorSteps {
 public:
  explicit VendorSteps(Context& context) : context_(context) {}

  // For a VendorCall that has been lowered.
  std::shared_ptr<VendorStep> find_or_make(const Graph& graph, const Node& node, const Queue& queue);
  // For one of attention, before that.
  bool supports(const Graph& graph, const Node& node);

 private:
  Context& context_;
  std::unordered_map<Digest, std::shared_ptr<VendorStep>> steps_;
  std::unordered_map<Digest, bool> answers_;
};

// What a step depends on of its queue.
Dims settings_of(const Queue& queue);

std::unique_ptr<VendorStep> make_product(Context& context, const Graph& graph, const Node& node, const Queue& queue);
std::unique_ptr<VendorStep> make_convolution(Context& context, const Graph& graph, const Node& node,
                                             const Queue& queue);
std::unique_ptr<VendorStep> make_attention(Context& context, const Graph& graph, const Node& node, const Queue& queue);
bool has_attention(Context& context, const Graph& graph, const Node& node);

// The axes of images or of a weight, as they lie in memory.
Dims order_of_images(size_t rank, bool has_channels_last);

// The factors 1 and 0 of a result, which the libraries take in float64 for float64, and otherwise in float32.
inline const void* factor(bool is_one, DType dtype) {
  static constexpr float kSingles[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  return dtype == DType::Float64 ? static_cast<const void*>(&kDoubles[is_one]) : &kSingles[is_one];
}

inline void* as_pointer(int64_t address) { return reinterpret_cast<void*>(address); }

}  // namespace rl::cuda
