#pragma once

#include "gpu.h"

// The operands of the simulated libraries, which compute in float64.
namespace simulator {

enum class Element : uint8_t { Float32, Float64, Float16, BFloat16 };

size_t size_of(Element element);

struct Array {
  // In row-major order. With `in_tf32`, each is rounded to ten bits, as a tensor core would.
  std::vector<double> load(const void* start, bool in_tf32 = false) const;
  void store(void* start, const std::vector<double>& values) const;
  size_t count() const;

  Element element = Element::Float32;
  std::vector<int64_t> sizes = {};
  std::vector<int64_t> strides = {};
};

// A scaling factor, which the host has as a double for float64 and otherwise as a float.
double factor_at(const void* place, Element element);

// Checks that it is the GPU's, aligned and large enough, and that nothing else is using it.
void use_workspace(void* start, size_t size, size_t alignment);

}  // namespace simulator
