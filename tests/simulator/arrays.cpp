#include "arrays.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

namespace simulator {
namespace {

template <class Number>
Number read(const std::byte* place) {
  Number number;
  std::memcpy(&number, place, sizeof(number));
  return number;
}

// To the nearest, and to even, among the floats whose low bits are zero.
uint32_t without_low_bits(float value, int count) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (std::isnan(value) ? 0x7FC00000 : bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count << count;
}

double decode(const std::byte* place, Element element) {
  switch (element) {
    case Element::Float32: return read<float>(place);
    case Element::Float64: return read<double>(place);
    case Element::Float16: return read<_Float16>(place);
    default: return std::bit_cast<float>(uint32_t{read<uint16_t>(place)} << 16);
  }
}

uint64_t encode(double value, Element element) {
  switch (element) {
    case Element::Float32: return std::bit_cast<uint32_t>(static_cast<float>(value));
    case Element::Float64: return std::bit_cast<uint64_t>(value);
    case Element::Float16: return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
    default: return without_low_bits(static_cast<float>(value), 16) >> 16;
  }
}

// Gives each element's bytes, in row-major order. Runs that adjoin are checked at once.
template <class Visit>
void walk(const Array& array, const void* start, Access access, const Visit& visit) {
  const size_t size = size_of(array.element);
  require(reinterpret_cast<uint64_t>(start) % size == 0, "a misaligned operand");
  size_t rank = array.sizes.size();
  int64_t run = 1;
  while (rank > 0 && (array.strides[rank - 1] == run || array.sizes[rank - 1] == 1)) run *= array.sizes[--rank];
  for (int64_t first = 0; std::cmp_less(first, array.count()); first += run) {
    int64_t offset = 0;
    int64_t rest = first / run;
    for (size_t axis = rank; axis-- > 0; rest /= array.sizes[axis]) {
      offset += rest % array.sizes[axis] * array.strides[axis];
    }
    std::byte* bytes = Gpu::get().touch(reinterpret_cast<uint64_t>(start) + offset * size, run * size, access);
    for (int64_t i = 0; i < run; ++i) visit(first + i, bytes + i * size);
  }
}

}  // namespace

size_t size_of(Element element) { return element == Element::Float64 ? 8 : element == Element::Float32 ? 4 : 2; }

size_t Array::count() const { return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()); }

std::vector<double> Array::load(const void* start, bool in_tf32) const {
  std::vector<double> values(count());
  walk(*this, start, Access::Read, [&](int64_t index, const std::byte* place) {
    values[index] = in_tf32 ? std::bit_cast<float>(without_low_bits(read<float>(place), 13)) : decode(place, element);
  });
  return values;
}

void Array::store(void* start, const std::vector<double>& values) const {
  // As another thread, so that a result that overlaps an operand is a race.
  Gpu::get().begin_block(1);
  walk(*this, start, Access::Write, [&](int64_t index, std::byte* place) {
    const uint64_t bits = encode(values[index], element);
    std::memcpy(place, &bits, size_of(element));
  });
}

double factor_at(const void* place, Element element) {
  return element == Element::Float64 ? *static_cast<const double*>(place) : *static_cast<const float*>(place);
}

void use_workspace(void* start, size_t size, size_t alignment) {
  if (size == 0) return;
  const auto address = reinterpret_cast<uint64_t>(start);
  require(address % alignment == 0, "a misaligned workspace");
  Gpu::get().begin_block(1);
  for (const uint64_t end : {address, address + size - 1}) *Gpu::get().touch(end, 1, Access::Write) = std::byte{0xFF};
}

}  // namespace simulator
