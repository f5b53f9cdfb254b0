#include "nest/library_math.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/os/instruction_set.h"
#include "graph/arithmetic.h"

namespace rl {
namespace {

using Address = VectorFunction;

// Each calls a function on one vector. Both operands travel in registers, so one that takes only the first can be given
// both.
#define RL_CALLER(name, bytes, ...)                                                               \
  __VA_ARGS__ void name(Address function, const void* a, const void* b, void* result) {           \
    using Vector = float __attribute__((vector_size(bytes), aligned(alignof(float)), may_alias)); \
    *static_cast<Vector*>(result) = reinterpret_cast<Vector (*)(Vector, Vector)>(function)(       \
        *static_cast<const Vector*>(a), *static_cast<const Vector*>(b));                          \
  }
RL_CALLER(call_narrow, 16, )
#ifdef __x86_64__
RL_CALLER(call_avx2, 32, [[gnu::target("avx2")]])
RL_CALLER(call_avx512, 64, [[gnu::target("avx512f")]])
constexpr decltype(&call_narrow) kCallers[] = {call_narrow, call_avx2, call_avx512};
#else
constexpr decltype(&call_narrow) kCallers[] = {call_narrow};
#endif

template <class Real>
void apply_in_vectors(Prim prim, Address function, int64_t count, Real* a, const Real* b) {
  constexpr int64_t kMostLanes = 16;
  const auto set = static_cast<int>(instruction_set());
  const int64_t lanes = vector_bytes() / int64_t{sizeof(Real)};
  for (; count > 0; count -= lanes, a += lanes, b += lanes) {
    Real results[kMostLanes];
    if (count >= lanes) {
      kCallers[set](function, a, b, results);
    } else {
      Real second[kMostLanes] = {};
      std::fill(std::copy_n(a, count, results), results + lanes, 0);
      std::copy_n(b, count, second);
      kCallers[set](function, results, second, results);
    }
    // SLEEF gives up on huge arguments sooner than it has to.
    for (int64_t i = 0; i < std::min(count, lanes); ++i) {
      a[i] = std::isfinite(results[i]) ? results[i] : static_cast<Real>(real_arithmetic(prim, a[i], b[i]));
    }
  }
}

template <class Real>
void apply_to_reals(LibraryCall call, int64_t count, Real* data) {
  if (const Address function = call.takes_c_library ? nullptr : vector_function(call.prim, call.dtype)) {
    apply_in_vectors(call.prim, function, count, data, data + count);
    return;
  }
  for (int64_t i = 0; i < count; ++i) data[i] = static_cast<Real>(real_arithmetic(call.prim, data[i], data[count + i]));
}

}  // namespace

void library_math(int64_t code, int64_t count, std::byte* data) {
  const LibraryCall call = LibraryCall::from_code(code);
  const DType dtype = call.dtype;
  if (dtype == DType::Float32) {
    apply_to_reals(call, count, reinterpret_cast<float*>(data));
  } else if (dtype == DType::Float64) {
    apply_to_reals(call, count, reinterpret_cast<double*>(data));
  } else {
    const int64_t bytes = count * size_of(dtype);
    for (std::byte* element = data; element < data + bytes; element += size_of(dtype)) {
      arithmetic(call.prim, dtype, Scalar::load(element, dtype), Scalar::load(element + bytes, dtype))
          .store(element, dtype);
    }
  }
}

}  // namespace rl
