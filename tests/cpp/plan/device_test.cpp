// What the planner and the recorder ask of a back end whose memory is not the CPU's.

#include <gtest/gtest.h>

#include <cstdlib>

#include "backends/cpu/cpu_backend.h"
#include "graph/math.h"
#include "graph/primitives.h"
#include "plan/planner.h"
#include "vm/entry.h"

namespace rl {
namespace {

struct LabelledBuffer final : Buffer {
  explicit LabelledBuffer(const Ref<Buffer>& memory)
      : Buffer(memory->data(), memory->size(), Device::Cuda), memory(memory) {}

  Ref<Buffer> memory;
};

// Runs the CPU's kernels, but says that its memory is another device's.
struct OtherBackend final : Backend {
  Device device() const override { return Device::Cuda; }
  Ref<Buffer> allocate(int64_t bytes) override { return make_ref<LabelledBuffer>(Buffer::allocate(bytes)); }
  Ref<Buffer> upload(Ref<Buffer> on_cpu) override {
    ++uploads;
    return make_ref<LabelledBuffer>(on_cpu);
  }
  std::unique_ptr<Scheduler> scheduler(const Options& options) override {
    target = options.target;
    return cpu.scheduler(options);
  }
  void share_out(size_t count, const std::function<void(size_t)>& work) override { cpu.share_out(count, work); }

  CpuBackend cpu{Machine::host()};
  int uploads = 0;
  std::string target;
};

class OtherDevice : public testing::Test {
 protected:
  Tensor ones(const Dims& sizes) {
    const Ref<Buffer> buffer = backend.allocate(product(sizes) * size_of(DType::Float32));
    std::fill_n(reinterpret_cast<float*>(buffer->data()), product(sizes), 1.0F);
    return {Tensor::storage_over(buffer, DType::Float32), sizes, {contiguous_strides(sizes)}};
  }
  Tensor run(const std::function<Value()>& body) { return run_call({{.executor = &planner}}, body).as_tensor(); }

  OtherBackend backend;
  Planner planner{backend};
};

TEST_F(OtherDevice, ResultsAndPackedWeightsLieOnIt) {
  const Tensor weight = ones({64, 256});  // wider than one panel, with vectors of any width
  weight.storage().mark_constant();
  const Tensor result = run([&] { return batched_matmul(ones({8, 64}), weight); });
  const Buffer& buffer = *result.storage().buffer;
  EXPECT_EQ(buffer.device(), Device::Cuda);
  EXPECT_EQ(*reinterpret_cast<const float*>(buffer.data()), 64);
  EXPECT_EQ(backend.uploads, 1);
}

TEST_F(OtherDevice, ATensorOfTheCpuIsRefused) {
  const Tensor on_cpu = Tensor::allocate(DType::Float32, {4});
  EXPECT_THROW(run([&] { return ones({4}) + on_cpu; }), Error);
}

TEST_F(OtherDevice, ACallKeepsTheOptionsThatItStartedWith) {
  setenv("RUSHLIGHT_TARGET", "neon", 1);
  run([&] {
    setenv("RUSHLIGHT_TARGET", "avx2", 1);
    return ones({4}) * 2;
  });
  EXPECT_EQ(backend.target, "neon");
  run([&] { return ones({4}) * 2; });
  EXPECT_EQ(backend.target, "avx2");
  unsetenv("RUSHLIGHT_TARGET");
}

}  // namespace
}  // namespace rl
