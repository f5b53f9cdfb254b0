#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/dtype.h"

// What comes before the elements in a .npy file: a magic string, a version, a length, and a dict in Python's syntax,
// such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}.
namespace rl {

struct NpyHeader {
  DType dtype = DType::Float32;
  bool is_swapped = false;  // its byte order is not this processor's
  bool is_fortran_order = false;
  std::vector<int64_t> shape;
};

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// `next` gives that many bytes, from just after the magic string, or raises.
NpyHeader read_npy_header(const std::function<std::string(uint64_t count)>& next);

// For row-major elements in this processor's byte order. Raises for a dtype that NumPy lacks.
std::string npy_header_for(DType dtype, const std::vector<int64_t>& shape);

}  // namespace rl
