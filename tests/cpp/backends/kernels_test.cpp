// The tilings of every kind of processor, on whichever one runs the test, against the plain evaluator.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <random>

#include "api/compilation_unit.h"
#include "api/library.h"
#include "backends/cpu/cpu_backend.h"
#include "base/shape.h"
#include "plan/planner.h"
#include "vm/entry.h"

namespace rl {
namespace {

// Ends at a page that cannot be read, so that a read past its end stops the test.
class GuardedBuffer final : public Buffer {
 public:
  static Ref<Buffer> make(int64_t bytes) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t usable = round_up(bytes, page);
    auto* pages = static_cast<std::byte*>(
        mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages + usable, page, PROT_NONE);
    return make_ref<GuardedBuffer>(pages + usable - bytes, bytes, std::span(pages, usable + page));
  }

  GuardedBuffer(void* data, int64_t bytes, std::span<std::byte> pages) : Buffer(data, bytes), pages_(pages) {}
  ~GuardedBuffer() override { munmap(pages_.data(), pages_.size()); }

 private:
  std::span<std::byte> pages_;
};

Tensor random_tensor(const Dims& shape, DType dtype, std::mt19937& dice) {
  const int64_t size = size_of(dtype);
  const Ref<Buffer> buffer = GuardedBuffer::make(product(shape) * size);
  for (int64_t at = 0; at < buffer->size(); at += size) {
    Scalar(std::uniform_real_distribution(-1.0, 1.0)(dice)).store(buffer->data() + at, dtype);
  }
  return {Tensor::storage_over(buffer, dtype), shape, {contiguous_strides(shape)}};
}

struct Case {
  const char* expression;
  Dims a;
  Dims b;
};

const Case kCases[] = {
    {"torch.sigmoid(a * b + 1).tanh()", {37, 19}, {19}},
    {"(a.t() + b).exp().sum(0)", {21, 45}, {45, 21}},
    {"(a + b).softmax(-1)", {9, 67}, {9, 1}},
    {"a.amax(1) + b[b.abs().argmax(0, keepdim=True)]", {13, 3}, {7}},
    {"(a @ b).relu()", {1, 70}, {70, 64}},
    {"(a @ b) + 1", {29, 300}, {300, 83}},
    {"a @ b.transpose(1, 2)", {3, 11, 5}, {3, 7, 5}},
    {"a @ b.t()", {7, 131}, {50, 131}},
    {"a @ b.t()", {1, 40}, {9, 40}},
    {"a @ b.t() / 100", {8, 8200}, {3, 8200}},
    {"torch.conv2d(a, b, None, 1, 1).relu()", {133, 2, 4, 3}, {5, 2, 3, 3}},
    {"torch.conv2d(a, b, None, 2, 1).relu()", {2, 5, 9, 11}, {19, 5, 3, 3}},
    {"torch.conv2d(a, b, None, 1, 1, 1, 10)", {1, 10, 6, 7}, {10, 1, 3, 3}},
    {"torch.max_pool2d(torch.conv2d(a, b), 3, 2, 1)", {1, 3, 12, 12}, {33, 3, 1, 1}},
};

class Kernels : public testing::TestWithParam<Target> {};

void check_beside_the_plain_evaluator(CpuBackend& backend) {
  Planner planner(backend);
  std::mt19937 dice(3);
  for (const auto& [expression, a_shape, b_shape] : kCases) {
    CompilationUnit unit(true);
    unit.define(format("def f(a, b):\n  return {}\n", expression));
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      const Tensor a = random_tensor(a_shape, dtype, dice);
      const Tensor b = random_tensor(b_shape, dtype, dice);
      if (dtype == DType::Float32) b.storage().mark_constant();
      std::vector<LaunchRecord> launches;
      const auto run = [&](RunMode mode) {
        std::vector<Value> arguments{a, b};
        return run_call({mode}, [&] { return unit.functions()[0]->call({arguments}); }).as_tensor().elements();
      };
      const std::vector<Scalar> expected = run({});
      const std::vector<Scalar> actual = run({.executor = &planner, .report = &launches});
      ASSERT_FALSE(launches.empty());
      ASSERT_EQ(actual.size(), expected.size());
      for (size_t i = 0; i < actual.size(); ++i) {
        ASSERT_NEAR(actual[i].to_double(), expected[i].to_double(), dtype == DType::Float32 ? 5e-5 : 1e-12)
            << expression;
      }
    }
  }
}

TEST_P(Kernels, AgreeWithThePlainEvaluator) {
  if (!kernel_compiler()) GTEST_SKIP();
  CpuBackend backend(GetParam(), kernel_compiler());
  check_beside_the_plain_evaluator(backend);
}

TEST_P(Kernels, SoDoInterpretedOnes) {
  CpuBackend backend(GetParam(), nullptr);
  int warnings = 0;
  backend.on_interpreted = [&] { ++warnings; };
  check_beside_the_plain_evaluator(backend);
  EXPECT_EQ(warnings, 1);
}

// SSE, NEON, AVX2 and AVX-512.
INSTANTIATE_TEST_SUITE_P(Targets, Kernels,
                         testing::Values(Target{16, 16}, Target{16, 32}, Target{32, 16}, Target{64, 32}));

}  // namespace
}  // namespace rl
