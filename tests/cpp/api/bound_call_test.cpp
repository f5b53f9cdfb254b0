#include <gtest/gtest.h>

#include <array>

#include "handmade.h"

namespace rushlight {
namespace {

constexpr int kRuns = 12;
constexpr const char* kAccumulator = R"(class Accumulator(Module):
  total : Optional[Tensor]
  def forward(self: __torch__.Accumulator, x: Tensor) -> Tensor:
    total = torch.add(unchecked_cast(Tensor, self.total), x)
    self.total = total
    return torch.mul(total, 2)
)";

template <size_t Count>
Tensor over(std::array<float, Count>& numbers) {
  return Tensor::from_memory(numbers.data(), DType::Float32, {Count});
}

float first_of(const Value& tensor) { return *static_cast<const float*>(tensor.to_tensor().data()); }

void warm(BoundCall& call) {
  for (int run = 0; run < kRuns; ++run) call.run();
  ASSERT_STREQ(call.obstacle(), nullptr);
}

TEST(BoundCall, WritesEachResultWhereItIsTold) {
  const Module module = compile("def forward(x, k: int): return {'a': (x * k).flip(0), 'b': [None, (x + 1)[::2]]}");
  std::array<float, 4> x{1, 2, 3, 4};
  std::array<float, 4> a{};
  std::array<float, 4> b{};
  BoundCall call(module, "forward", {over(x), 3}, {over(a), Tensor::from_memory(b.data(), DType::Float32, {2}, {3})});
  for (int run = 0; run < kRuns; ++run) {
    x[0] = static_cast<float>(run);
    call.run();
    EXPECT_EQ(a, (std::array<float, 4>{12, 9, 6, 3 * x[0]}));
    EXPECT_EQ(b, (std::array<float, 4>{x[0] + 1, 0, 0, 4}));
  }
  EXPECT_STREQ(call.obstacle(), nullptr);
}

TEST(BoundCall, AnOutputMayBeTheArgument) {
  std::array<float, 2> x{0, 1};
  BoundCall call(compile("def forward(x): return torch.stack([x[1], x.sum()])"), "forward", {over(x)}, {over(x)});
  warm(call);
  EXPECT_EQ(x, (std::array<float, 2>{144, 233}));
}

TEST(BoundCall, ABranchOrAnErrorThatDependsOnDataIsTaken) {
  std::array<float, 2> x{0, 5};
  std::array<float, 1> y{};
  const Module module = compile("def forward(x): return x[x[:1].long()] * 2 if x[1] > 0 else x[:1] - 7");
  BoundCall call(module, "forward", {over(x)}, {over(y)});
  warm(call);
  x = {1, -1};
  call.run();
  EXPECT_EQ(y[0], -6);
  x = {1, 5};
  for (int run = 0; run < kRuns; ++run) call.run();
  EXPECT_EQ(y[0], 10);
  x[0] = 9;
  EXPECT_THROW(call.run(), Error);
}

TEST(BoundCall, OutputsThatDoNotFitAreRefused) {
  std::array<float, 2> x{};
  std::array<float, 3> y{};
  const Module module = compile("def forward(x): return x + 1\ndef count(x): return len(x)");
  EXPECT_THROW(BoundCall(module, "forward", {over(x)}, {over(y)}).run(), Error);
  EXPECT_THROW(BoundCall(module, "forward", {over(x)}, {}).run(), Error);
  EXPECT_THROW(BoundCall(module, "count", {over(x)}, {}).run(), Error);
  EXPECT_THROW(BoundCall(module, "backward", {}, {}), Error);
}

TEST(BoundCall, StateThatTheCallerHoldsOrSetsIsRespected) {
  const Module module = load_handmade(kAccumulator, "c__torch__\nAccumulator\n)\x81}X\5\0\0\0totalNsb"s);
  module.setattr("total", Tensor::zeros(DType::Float32, {1}));
  std::array<float, 1> x{1};
  std::array<float, 1> y{};
  BoundCall call(module, "forward", {over(x)}, {over(y)});
  warm(call);
  {
    const Value held = module.attr("total");
    call.run();
    EXPECT_EQ(first_of(held), kRuns);
    EXPECT_EQ(first_of(module.attr("total")), kRuns + 1);
  }
  warm(call);
  std::array<float, 1> own{100};
  module.setattr("total", over(own));
  warm(call);
  EXPECT_EQ(own[0], 100);
  EXPECT_EQ(y[0], 2 * (100 + kRuns));
  EXPECT_EQ(first_of(module.forward({over(x)})), 2 * (101 + kRuns));
}

}  // namespace
}  // namespace rushlight
