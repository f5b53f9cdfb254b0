#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <thread>

#include "rushlight/rushlight.h"
#include "rushlight/rushlight_c.h"

namespace rushlight {
namespace {

using namespace std::chrono_literals;

constexpr const char* kSource = R"(
def spin():
    while True:
        pass
def products():
    x = torch.eye(128)
    while True:
        x = x @ x
def fib(n: int = 90) -> int:
    return n if n < 2 else fib(n - 1) + fib(n - 2)
def search():
    return max(range(10**18))
def compare():
    a, b = [0], [0]
    for _ in range(90):
        a, b = [a, a], [b, b]
    return a == b
def stubborn():
    while True:
        try:
            spin()
        except BaseException:
            pass
        finally:
            continue
def cleans_up(depth: int = 200):
    try:
        cleans_up(depth - 1) if depth else spin()
    finally:
        cleans_up(depth - 1) if depth else spin()
def one_plan():
    x = torch.ones(3000, 3000)
    return CHAIN
def counts(written, kept):
    while True:
        written += 1
        kept[0] = kept[0] + 1
def power(x):
    return (x @ x @ x).tanh() + x.sum(0)
)";

Module program() {
  std::string source = kSource;
  std::string chain = "x";
  for (int i = 0; i < 400; ++i) chain += " @ x";
  return compile(source.replace(source.find("CHAIN"), 5, chain));
}

std::string failure_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return std::string(error.type()) + ": " + error.what();
  }
  return "none";
}

float first_of(const Value& tensor) { return *static_cast<float*>(tensor.to_tensor().data()); }

TEST(Cancellation, ADeadlineStopsEveryKindOfEndlessWork) {
  const Module module = program();
  for (const char* name : {"spin", "products", "fib", "search", "compare", "stubborn", "cleans_up", "one_plan"}) {
    const Cancellation::Scope scope(Cancellation::after(50ms));
    const std::string failure = failure_of([&] { module.run_method(name); });
    EXPECT_TRUE(failure.starts_with("Cancelled: the call has passed its deadline")) << name << ": " << failure;
  }
  EXPECT_EQ(module.run_method("fib", 10).to_int(), 55);
}

TEST(Cancellation, AnotherThreadCancelsOnlyTheCallsInItsScope) {
  const Module module = program();
  const Cancellation cancellation;
  std::jthread caller([&] {
    const Cancellation::Scope outer(cancellation);
    const Cancellation::Scope inner(Cancellation::after(1h));
    EXPECT_TRUE(failure_of([&] { module.run_method("spin"); }).starts_with("Cancelled: the call was cancelled"));
    EXPECT_THROW(module.run_method("fib", 1), Error);
  });
  std::this_thread::sleep_for(20ms);
  cancellation.cancel();
  EXPECT_EQ(module.run_method("fib", 10).to_int(), 55);
}

TEST(Cancellation, WhatWasDoneBeforeStaysWhole) {
  const Module module = program();
  const Tensor written = Tensor::zeros(DType::Float32, {256, 256});
  const Value kept = Value::list({Tensor::zeros(DType::Float32, {256, 256})});
  while (first_of(written) == 0) {
    const Cancellation::Scope scope(Cancellation::after(20ms));
    EXPECT_THROW(module.run_method("counts", written, kept), Error);
  }
  EXPECT_EQ(first_of(kept.items()[0]), first_of(written));
}

TEST(Cancellation, ACallThatEndsInTimeGivesTheSameAnswer) {
  const Module module = program();
  constexpr int64_t kSide = 700;
  const Tensor x = Tensor::zeros(DType::Float32, {kSide, kSide});
  for (int i = 0; i < kSide * kSide; ++i) static_cast<float*>(x.data())[i] = std::sin(static_cast<float>(i)) / 10;
  const Tensor expected = module.run_method("power", x).to_tensor();
  const Cancellation::Scope scope(Cancellation::after(std::chrono::hours::max()));
  for (int call = 0; call < 4; ++call) {
    const Tensor actual = module.run_method("power", x).to_tensor();
    EXPECT_EQ(std::memcmp(actual.data(), expected.data(), kSide * kSide * sizeof(float)), 0);
  }
}

TEST(Cancellation, FromC) {
  rushlight_module* module = nullptr;
  ASSERT_EQ(rushlight_compile("def forward():\n    while True:\n        pass\n", &module), RUSHLIGHT_OK);
  const auto run = [](void* context) {
    return rushlight_module_run(static_cast<rushlight_module*>(context), nullptr, nullptr, 0, nullptr);
  };
  for (const double seconds : {0.02, -1.0, HUGE_VAL}) {
    rushlight_cancellation* cancellation = nullptr;
    ASSERT_EQ(rushlight_cancellation_new(seconds, &cancellation), RUSHLIGHT_OK);
    if (std::isinf(seconds)) rushlight_cancellation_cancel(cancellation);
    EXPECT_EQ(rushlight_cancellation_run(cancellation, run, module), RUSHLIGHT_CANCELLED);
    EXPECT_STREQ(rushlight_last_error_type(), "Cancelled");
    rushlight_cancellation_free(cancellation);
  }
  rushlight_cancellation* none = nullptr;
  EXPECT_EQ(rushlight_cancellation_new(NAN, &none), RUSHLIGHT_MISUSE);
  EXPECT_EQ(rushlight_cancellation_run(none, run, module), RUSHLIGHT_MISUSE);
  rushlight_module_free(module);
}

}  // namespace
}  // namespace rushlight
