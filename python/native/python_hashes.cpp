// Makes the core hash strings and None as this process's Python does. Hashing a string needs no GIL.
#include <Python.h>

#include <algorithm>
#include <vector>

#include "base/utf8.h"
#include "runtime/hashing.h"

namespace rl {
namespace {

size_t hash_bytes(const void* data, size_t size) {
  return size == 0 ? 0 : PyHash_GetFuncDef()->hash(data, static_cast<Py_ssize_t>(size));
}

template <class Unit>
size_t hash_as(const std::u32string& points) {
  const std::vector<Unit> units(points.begin(), points.end());
  return hash_bytes(units.data(), units.size() * sizeof(Unit));
}

// Python hashes the code points, stored in the narrowest type that holds them all.
size_t hash_text(const std::string& text) {
  if (std::ranges::all_of(text, is_ascii)) return hash_bytes(text.data(), text.size());
  const std::u32string points = code_points(text);
  const char32_t largest = std::ranges::max(points);
  if (largest <= 0xFF) return hash_as<uint8_t>(points);
  return largest <= 0xFFFF ? hash_as<uint16_t>(points) : hash_as<uint32_t>(points);
}

// Installed when this library is loaded, which is before any of our dicts can exist.
[[maybe_unused]] const HostHashes& installed = host_hashes = {hash_text, static_cast<size_t>(PyObject_Hash(Py_None))};

}  // namespace
}  // namespace rl
