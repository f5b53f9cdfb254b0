#include "api/c_border.h"

using namespace rushlight;
using namespace rushlight::c;

rushlight_status rushlight_tensor_set_requires_grad(const rushlight_value* tensor, int32_t on) {
  return attempt(RUSHLIGHT_MISUSE, [&] { tensor_of(tensor).requires_grad_(on != 0); });
}

rushlight_status rushlight_tensor_detach(const rushlight_value* tensor, rushlight_value** detached) {
  return give(detached, [&] { return tensor_of(tensor).detach(); });
}

rushlight_status rushlight_tensor_get_grad(const rushlight_value* tensor, rushlight_value** gradient) {
  return give(gradient, [&] {
    const std::optional<Tensor> found = tensor_of(tensor).grad();
    return found ? Value(*found) : Value();
  });
}

rushlight_status rushlight_grad(const rushlight_value* output, const rushlight_value* weights, int32_t retain_graph,
                                rushlight_value* const* inputs, size_t count, rushlight_value** gradients) {
  GradOptions options{.retain_graph = retain_graph != 0};
  std::vector<Tensor> tensors;
  const rushlight_status status = attempt(RUSHLIGHT_MISUSE, [&] {
    tensor_of(output);
    array(gradients, count);
    if (weights) options.weights = tensor_of(weights);
    for (const rushlight_value* input : array(inputs, count)) tensors.push_back(tensor_of(input));
  });
  if (status != RUSHLIGHT_OK) return status;
  return attempt(RUSHLIGHT_FAILED, [&] {
    std::vector<std::unique_ptr<rushlight_value>> handles;
    for (const Tensor& gradient : grad(tensor_of(output), tensors, options)) {
      handles.push_back(std::make_unique<rushlight_value>(gradient));
    }
    for (size_t i = 0; i < count; ++i) gradients[i] = handles[i].release();
  });
}
