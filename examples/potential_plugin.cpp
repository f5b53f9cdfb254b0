// The custom operators of potential.py, as a library for load_plugin and for `rushlight --plugin`.

#include <rushlight/rushlight.h>
#include <rushlight/rushlight_c.h>

#include <algorithm>
#include <cmath>

namespace {

using rushlight::DType;
using rushlight::Tensor;
using rushlight::Value;
using Values = std::vector<Value>;

// A schema says nothing of dtypes, devices or shapes, so an operator checks those itself.
const double* doubles(const Value& value) {
  const Tensor tensor = value.to_tensor();
  if (tensor.dtype() != DType::Float64 || tensor.device().is_cuda()) {
    throw std::invalid_argument("expected float64 on the CPU");
  }
  return static_cast<const double*>(tensor.data());
}

Value neighbors(const Values& arguments) {
  const rushlight::Shape shape = arguments[0].to_tensor().shape();
  if (shape.size() != 2 || shape[1] != 3) throw std::invalid_argument("expected three coordinates for each atom");
  const double* positions = doubles(arguments[0]);
  const double cutoff = arguments[1].to_double();
  std::vector<int64_t> found;
  for (int64_t i = 0; i < shape[0]; ++i) {
    for (int64_t j = i + 1; j < shape[0]; ++j) {
      const double* a = positions + 3 * i;
      const double* b = positions + 3 * j;
      if (std::hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]) < cutoff) found.insert(found.end(), {i, j});
    }
  }
  const Tensor pairs = Tensor::zeros(DType::Int64, {static_cast<int64_t>(found.size() / 2), 2});
  std::copy(found.begin(), found.end(), static_cast<int64_t*>(pairs.data()));
  return pairs;
}

Value lennard_jones(const Values& arguments) {
  const double* distances = doubles(arguments[0]);
  const Tensor energies = Tensor::zeros(DType::Float64, arguments[0].to_tensor().shape());
  std::transform(distances, distances + energies.numel(), static_cast<double*>(energies.data()),
                 [](double r) { return 4 * (std::pow(r, -12) - std::pow(r, -6)); });
  return energies;
}

Values lennard_jones_backward(const Values& arguments, const Values& /*outputs*/, const Values& gradients) {
  const double* distances = doubles(arguments[0]);
  const Tensor slopes = Tensor::zeros(DType::Float64, arguments[0].to_tensor().shape());
  std::transform(distances, distances + slopes.numel(), doubles(gradients[0]), static_cast<double*>(slopes.data()),
                 [](double r, double gradient) { return gradient * (24 * std::pow(r, -7) - 48 * std::pow(r, -13)); });
  return {slopes};
}

}  // namespace

rushlight_status rushlight_plugin_init() {
  rushlight::register_operator("lab::neighbors(Tensor positions, float cutoff) -> Tensor", neighbors);
  rushlight::register_operator("lab::lennard_jones(Tensor distances) -> Tensor", lennard_jones, lennard_jones_backward);
  return RUSHLIGHT_OK;
}
