// Most of these show their worth under ThreadSanitizer.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <latch>
#include <thread>

#include "rushlight/rushlight.h"

// LLVM is not instrumented, so the sanitizer cannot see how it publishes its statics.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char* __tsan_default_suppressions() { return "race:^llvm::"; }

namespace rushlight {
namespace {

constexpr int kThreads = 8;
constexpr int kShapes = 5;

constexpr const char* kSource = R"(
def collatz(n: int) -> int:
    steps = 0
    for start in range(1, n):
        while start != 1:
            start = start // 2 if start % 2 == 0 else 3 * start + 1
            steps += 1
    return steps
def nested(x, depth: int):
    return x if depth == 0 else nested(x.tanh(), depth - 1)
def forward(x):
    weight = torch.arange(16 * 16 * 9).reshape(16, 16, 3, 3).sin() / 12
    y = torch.conv2d(x, weight, None, 1, 1).relu().flatten(2)
    scores = (y @ y.transpose(1, 2) / y.size(2)).softmax(-1)
    return nested((scores @ y).cumsum(1), 2)[:, torch.tensor([3, 1])].contiguous()
def picky(x):
    try:
        return x[torch.tensor([99])].sum()
    except IndexError:
        return x.sum()
)";

Tensor image(int shape) {
  const Tensor x = Tensor::zeros(DType::Float32, {1 + shape % 2, 16, 10 + 7 * shape, 24});
  for (int i = 0; i < x.numel(); ++i) static_cast<float*>(x.data())[i] = std::sin(static_cast<float>(i + shape));
  return x;
}

std::vector<float> elements_of(const Value& value) {
  const Tensor tensor = value.to_tensor();
  return {static_cast<float*>(tensor.data()), static_cast<float*>(tensor.data()) + tensor.numel()};
}

void on_all_threads(const std::function<void(int)>& work) {
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  for (int number = 0; number < kThreads; ++number) {
    threads.emplace_back([&, number] {
      start.arrive_and_wait();
      work(number);
    });
  }
}

TEST(Concurrency, EightColdThreadsGiveTheAnswersOfOne) {
  const Module module = compile(kSource);
  std::vector<Tensor> images;
  for (int shape = 0; shape < kShapes; ++shape) images.push_back(image(shape));
  std::vector<std::vector<std::pair<int, Value>>> results(kThreads);
  on_all_threads([&](int number) {
    for (int call = 0; call < 24; ++call) {
      const int shape = (number + call / 4) % kShapes;
      results[number].emplace_back(shape, module({images[shape]}));
    }
    EXPECT_EQ(module.run_method("collatz", 3000).to_int(), 215015);
  });
  for (int shape = 0; shape < kShapes; ++shape) {
    const std::vector<float> expected = elements_of(compile(kSource)({images[shape]}));
    for (const auto& own : results) {
      for (const auto& [seen, result] : own) EXPECT_TRUE(seen != shape || elements_of(result) == expected);
    }
  }
}

TEST(Concurrency, ProgramsWithCyclesComeAndGoWhileOthersRun) {
  const std::string path = testing::TempDir() + "rushlight-concurrency-" + std::to_string(getpid()) + ".pt";
  compile(kSource).save(path);
  const Module shared = load(path);
  const Tensor x = image(0);
  const std::vector<float> expected = elements_of(compile(kSource)({x}));
  on_all_threads([&](int number) {
    for (int round = 0; round < 12; ++round) {
      const Module module = number % 3 == 0 ? load(path) : number % 3 == 1 ? freeze(shared) : shared;
      EXPECT_EQ(elements_of(module({x})), expected);
      EXPECT_EQ(elements_of(module.run_method("picky", x)).size(), 1);
    }
  });
  std::remove(path.c_str());
}

}  // namespace
}  // namespace rushlight
