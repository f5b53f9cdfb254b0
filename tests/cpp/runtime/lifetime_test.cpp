// What is freed when, in a process that has no collector of Python's to help.

#include <gtest/gtest.h>

#include <thread>

#include "backends/cpu/cpu_backend.h"
#include "base/symbol.h"
#include "codegen/jit.h"
#include "graph/primitives.h"
#include "graph/recorder.h"
#include "plan/planner.h"
#include "rushlight/rushlight.h"
#include "vm/entry.h"

namespace rl {
namespace {

struct PlanSpy final : FlushObserver {
  void on_run(const Job& job, Device /*device*/, std::span<Storage* const> /*slots*/,
              std::span<Storage* const> /*outputs*/, std::span<const DataCheck> /*checks*/) override {
    plan = *job.plan;
  }
  void on_data(const Storage& /*storage*/) override {}

  std::weak_ptr<const void> plan;
};

Tensor zeroed(const Dims& sizes) {
  Tensor tensor = Tensor::allocate(DType::Float32, sizes);
  std::memset(tensor.data(), 0, tensor.numel() * sizeof(float));
  return tensor;
}

TEST(Lifetime, APlanAndItsPackedWeightsGoWithTheWeights) {
  CpuBackend backend(Target{32, 16}, &host_compiler());
  Planner planner(backend);
  PlanSpy spy;
  Tensor weight = zeroed({64, 64});
  weight.storage().mark_constant();
  run_call({{.executor = &planner, .observer = &spy}}, [&] { return Value(batched_matmul(zeroed({8, 64}), weight)); });
  EXPECT_FALSE(spy.plan.expired());
  weight = {};
  EXPECT_TRUE(spy.plan.expired());
}

TEST(Lifetime, CountedNamesStayEqualWhileThreadsMakeAndDropThem) {
  const std::string text(3 << 20, 'n');
  ASSERT_TRUE(Symbol(text).is_last_holder());
  const auto churn = [&] {
    for (int round = 0; round < 20; ++round) {
      const Symbol name(text);
      EXPECT_TRUE(name == Symbol(text) && name.text() == text);
    }
  };
  const std::jthread other(churn);
  churn();
}

constexpr const char* kTrees = R"(
def tree(x):
    root = {"value": x, "children": []}
    root["children"].append({"parent": root})
    return root
def forward(x):
    return tree(x)["children"][0]["parent"]["value"].sum()
)";

// The result tells whether the tensor's memory is still held.
std::weak_ptr<void> lend(const std::function<void(const rushlight::Tensor&)>& use) {
  const auto memory = std::make_shared<float>(1.0F);
  use(rushlight::Tensor::from_memory(memory.get(), rushlight::DType::Float32, {1}, {}, memory));
  return memory;
}

TEST(Lifetime, ACycleThatACallLeavesBehindGoesAtItsEnd) {
  const rushlight::Module module = rushlight::compile(kTrees);
  for (int round = 0; round < 4; ++round) {
    EXPECT_TRUE(lend([&](const rushlight::Tensor& x) { module({x}); }).expired());
  }
}

TEST(Lifetime, CyclesThatTheCallerDropsDoNotPileUp) {
  const rushlight::Module module = rushlight::compile(kTrees);
  const std::weak_ptr<void> first = lend([&](const rushlight::Tensor& x) { module.run_method("tree", x); });
  for (int round = 0; round < 10000 && !first.expired(); ++round) {
    lend([&](const rushlight::Tensor& x) { module.run_method("tree", x); });
  }
  EXPECT_TRUE(first.expired());
}

}  // namespace
}  // namespace rl
