// fma_peak THREADS: prints the float32 GFLOP/s of multiply-adds that never leave the registers.
// Build it with -O2 -march=native -ffp-contract=fast -fopenmp.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

// Enough independent chains to hide the latency of each pipe, and few enough to leave registers for the operands.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kChains = 24;
#else
constexpr int kChains = 12;
#endif

constexpr int kSteps = 1 << 22;
constexpr int kRounds = 25;

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

// The compiler can neither fold what it reads from here nor drop what it writes.
thread_local volatile float opaque = 0.5F;

void multiply_and_add() {
  const Vector factor = Vector{} + opaque;
  Vector chains[kChains];
#pragma GCC unroll 24
  for (Vector& chain : chains) chain = Vector{} + opaque;
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (Vector& chain : chains) chain = chain * factor + factor;
  }
  Vector sum{};
#pragma GCC unroll 24
  for (const Vector& chain : chains) sum += chain;
  float total = 0;
  for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
  opaque = total / (2 * kChains * kLanes);
}

}  // namespace

int main(int count, char** words) {
  using Clock = std::chrono::steady_clock;
  const int threads = count > 1 ? std::stoi(words[1]) : 1;
  Clock::duration best = Clock::duration::max();
  for (int round = 0; round < kRounds; ++round) {
    const Clock::time_point start = Clock::now();
#pragma omp parallel num_threads(threads)
    multiply_and_add();
    best = std::min(best, Clock::now() - start);
  }
  const double operations = 2.0 * kLanes * kChains * kSteps * threads;
  std::printf("%.1f\n", operations / std::chrono::duration<double, std::nano>(best).count());
}
