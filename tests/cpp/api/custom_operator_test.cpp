#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "rushlight/rushlight.h"
#include "rushlight/rushlight_c.h"

namespace rushlight {
namespace {

using Values = std::vector<Value>;
using Floats = std::vector<float>;

Tensor tensor_of(const Floats& numbers) {
  Tensor tensor = Tensor::zeros(DType::Float32, {static_cast<int64_t>(numbers.size())});
  std::ranges::copy(numbers, static_cast<float*>(tensor.data()));
  return tensor;
}

Floats floats_of(const Value& value) {
  const Tensor tensor = value.to_tensor().contiguous();
  const auto* first = static_cast<const float*>(tensor.data());
  return {first, first + tensor.numel()};
}

Value run(const std::string& expression, const Values& arguments = {tensor_of({1, 2})}) {
  return compile("def forward(x, y=None): return " + expression).forward(arguments);
}

testing::AssertionResult fails(const std::function<void()>& work, const std::string& words) {
  try {
    work();
    return testing::AssertionFailure() << "no error";
  } catch (const Error& error) {
    return testing::AssertionResult(std::string(error.what()).find(words) != std::string::npos) << error.what();
  }
}

Value first(const Values& arguments) { return arguments[0]; }

TEST(CustomOperator, ArgumentsComeInTheSchemasOrderAndTypes) {
  const auto show = [](const Values& arguments) { return Value::list(arguments).repr(); };
  register_operator("types::show(float a, int[2] b=3, str? c=None, *, ScalarType d, Scalar e=1, bool f=True) -> str",
                    show);
  register_operator("types::show.device(Device where) -> str", show);
  EXPECT_EQ(run("torch.ops.types.show(1, d=torch.float64)").to_string(), "[1.0, [3, 3], None, 7, 1, True]");
  EXPECT_EQ(run("torch.ops.types.show(x[1], (4, 5), e=.5, d=3, c='c')").to_string(),
            "[2.0, [4, 5], 'c', 3, 0.5, True]");
  EXPECT_EQ(run("torch.ops.types.show(x.device)").to_string(), "['cpu']");
  for (const std::string wrong : {"1.5", "1, a=1, d=3", "1, d=3, g=1", "1, 2, None, 3", "x, d=3"}) {
    EXPECT_TRUE(fails([&] { run("torch.ops.types.show(" + wrong + ")"); }, "does not take arguments")) << wrong;
  }
}

TEST(CustomOperator, BadSchemasAreRefused) {
  register_operator("bad::twice(Tensor x) -> Tensor", first);
  const std::pair<const char*, const char*> cases[] = {
      {"", "malformed"},
      {"bad::f(Tensor x", "malformed"},
      {"bad::f(int[n] x) -> ()", "malformed"},
      {"f(Tensor x) -> Tensor", "written like"},
      {"bad::f g(Tensor x) -> Tensor", "written like"},
      {"aten::f(Tensor x) -> Tensor", "belongs to"},
      {"script3::f(Tensor x) -> Tensor", "belongs to"},
      {"torchvision::nms(Tensor x) -> Tensor", "belongs to"},
      {"bad::twice(int x) -> int", "already"},
      {"bad::f(Generator g) -> ()", "argument of type"},
      {"bad::f(Operand x) -> ()", "argument of type"},
      {"bad::f(int[](a!) x) -> ()", "no tensor"},
      {"bad::f(Tensor x) -> ...", "result of type"},
      {"bad::f(Tensor(a) x) -> Tensor(a)", "view"},
  };
  for (const auto& entry : cases) {
    EXPECT_TRUE(fails([&] { register_operator(entry.first, first); }, entry.second)) << entry.first;
  }
  EXPECT_TRUE(fails([] { register_operator("bad::f() -> ()", nullptr); }, "empty"));
}

TEST(CustomOperator, ResultsAreCheckedAndOwnTheirMemory) {
  const Module early = compile("def forward(x): return torch.ops.results.same(x).add_(1)");
  const Tensor x = tensor_of({1, 2});
  EXPECT_TRUE(fails([&] { early.forward({x}); }, "results::same has not been registered"));
  register_operator("results::same(Tensor x) -> Tensor", first);
  EXPECT_EQ(floats_of(early.forward({x})), (Floats{2, 3}));
  EXPECT_EQ(floats_of(x), (Floats{1, 2}));

  register_operator("results::count() -> (Tensor, Tensor, int)", [kept = tensor_of({0})](const Values&) {
    ++*static_cast<float*>(kept.data());
    return Value::tuple({kept, Tensor::from_memory(kept.data(), DType::Float32, {1}), 7});
  });
  const Module counter =
      compile("def forward(): return torch.cat(torch.ops.results.count()[:2] + torch.ops.results.count()[:2])");
  for (int call = 0; call < 15; ++call) {
    const auto n = static_cast<float>(2 * call + 1);
    EXPECT_EQ(floats_of(counter.forward({})), (Floats{n, n, n + 1, n + 1}));
  }

  for (const std::string result : {"int", "()", "(Tensor, Tensor)", "Tensor[]"}) {
    const std::string name = "wrong" + std::to_string(result.size());
    register_operator(("results::" + name + "(Tensor x) -> ").append(result), first);
    EXPECT_TRUE(fails([&] { run("torch.ops.results." + name + "(x)"); }, "does not fit its schema"));
  }
}

TEST(CustomOperator, FailuresKeepTheirOrderAndCanBeCaught) {
  static int calls = 0;
  register_operator("failing::f(Tensor x) -> ()", [](const Values&) -> Value {
    ++calls;
    throw Error("KeyError", "no");
  });
  const Module module = compile(R"(
def caught(x):
    try:
        torch.ops.failing.f(x)
    except KeyError:
        return True
def late(x):
    y = x[x.long() + 5]
    torch.ops.failing.f(x)
    return y
)");
  EXPECT_TRUE(fails([&] { module.run_method("late", tensor_of({1})); }, "out of"));
  EXPECT_EQ(calls, 0);
  EXPECT_TRUE(module.run_method("caught", tensor_of({1})).to_bool());
}

TEST(CustomOperator, AContiguousArgumentIsWrittenWhereItLies) {
  static std::atomic<void*> seen;
  register_operator("writing::bump(Tensor(a!)[] all) -> ()", [](const Values& arguments) {
    for (const Value& item : arguments[0].items()) ++*static_cast<float*>(seen = item.to_tensor().data());
    return Value();
  });
  const Module module = compile(R"(
def forward(x):
    fill, same = torch.zeros(2), torch.zeros(2)
    before = x * 1
    torch.ops.writing.bump([fill, x])
    return torch.cat([fill, same, before, x])
)");
  const auto work = [&] {
    const Tensor x = tensor_of({0, 5});
    for (int call = 0; call < 15; ++call) {
      const auto n = static_cast<float>(call);
      EXPECT_EQ(floats_of(module.forward({x})), (Floats{1, 0, 0, 0, n, 5, n + 1, 5}));
    }
    return x;
  };
  const Tensor written = work();
  EXPECT_EQ(seen, written.data());
  const std::jthread threads[] = {std::jthread(work), std::jthread(work)};
}

TEST(CustomOperator, TheBackwardSeesEachArgumentAndOutput) {
  // Both functions are models themselves.
  const Module math = compile(R"(
def forward(parts, n):
    return parts[0] * parts[1] * n, parts[0] + 1, parts[0].long(), n
def backward(arguments, outputs, gradients):
    (a, b), n = arguments
    assert gradients[2] is None and gradients[3] is None and outputs[3] == n
    return [[gradients[0] * b * n + gradients[1], gradients[0] * outputs[0] / b], None]
)");
  register_operator(
      "slopes::mix(Tensor[] parts, int n) -> (Tensor, Tensor, Tensor, int)",
      [math](const Values& arguments) { return math.forward(arguments); },
      [math](const Values& arguments, const Values& outputs, const Values& gradients) {
        return math.run_method("backward", Value::list(arguments), Value::list(outputs), Value::list(gradients))
            .items();
      });
  const Tensor x = tensor_of({1, 2}).requires_grad_();
  const Tensor y = tensor_of({4, 8}).requires_grad_();
  const Values results = run("torch.ops.slopes.mix([x, y], 3)", {x, y}).items();
  const std::vector<Tensor> found = grad(results[0].to_tensor(), {x, y}, {.retain_graph = true});
  EXPECT_EQ(floats_of(found[0]), (Floats{12, 24}));
  EXPECT_EQ(floats_of(found[1]), (Floats{3, 6}));
  EXPECT_EQ(floats_of(grad(results[1].to_tensor(), {x}, {.weights = tensor_of({5, 6})})[0]), (Floats{5, 6}));
}

TEST(CustomOperator, AMissingOrWrongGradientRaises) {
  const Tensor x = tensor_of({1, 2}).requires_grad_();
  const auto slope = [&](const std::string& name, const OperatorBackward& backward) {
    register_operator("slopes::" + name + "(Tensor x) -> Tensor", first, backward);
    grad(run("torch.ops.slopes." + name + "(x) + x", {x}).to_tensor(), {x});
  };
  const auto giving = [](const Values& gradients) { return [=](const auto&...) { return gradients; }; };
  EXPECT_TRUE(fails([&] { slope("none", nullptr); }, "slopes::none was registered with no backward"));
  EXPECT_TRUE(fails([&] { slope("few", giving({})); }, "0 gradients for 1 arguments"));
  EXPECT_TRUE(fails([&] { slope("number", giving({1.0})); }, "does not fit the argument 'x'"));
  EXPECT_TRUE(fails([&] { slope("short", giving({tensor_of({1})})); }, "gradient of float32 [1]"));
}

TEST(Gradients, TheyPassThroughSeveralCallsInEachStep) {
  const Module module = compile(R"(
def spread(atoms):
    return (atoms["positions"] * torch.ones(2, 1)).t()
def energy(x, *, gain=1.0):
    return gain * (x * x).sum()
def accumulate(x):
    (x * x).sum().backward()
)");
  float positions[] = {0, 1};
  const Tensor x = Tensor::from_memory(positions, DType::Float32, {2});
  const auto energy = [&] {
    const Tensor spread = module.run_method("spread", Value::dict({{"positions", x}})).to_tensor().contiguous();
    return module.run_method("energy", {spread}, {{"gain", 0.5}}).to_tensor();
  };
  for (int step = 0; step < 12; ++step) EXPECT_FALSE(energy().requires_grad());
  EXPECT_TRUE(fails([&] { grad(energy(), {x}); }, "does not require grad"));
  x.requires_grad_();
  for (; positions[0] < 12; ++positions[0]) EXPECT_EQ(floats_of(grad(energy(), {x})[0]), (Floats{2 * positions[0], 2}));
  EXPECT_FALSE(energy().detach().requires_grad());
  EXPECT_FALSE(x.grad());
  module.run_method("accumulate", x);
  EXPECT_EQ(floats_of(x.grad().value()), (Floats{24, 2}));
  EXPECT_FALSE(x.requires_grad_(false).requires_grad());
  EXPECT_TRUE(fails([] { Tensor::zeros(DType::Int64, {1}).requires_grad_(); }, "cannot require"));
}

TEST(Gradients, FromCWithKeywords) {
  rushlight_module* module = nullptr;
  rushlight_value* values[6] = {};
  auto& [x, gain, energy, slope, detached, none] = values;
  float number = 3;
  const char* name = "gain";
  rushlight_tensor_view view;
  ASSERT_FALSE(
      rushlight_compile("def forward(x, shift=0, gain=1): return gain * x * x + shift", &module) ||
      rushlight_tensor_from_memory(&number, RUSHLIGHT_DTYPE_FLOAT32, 0, nullptr, nullptr, nullptr, nullptr, &x) ||
      rushlight_tensor_set_requires_grad(x, 1) || rushlight_int(5, &gain) ||
      rushlight_module_run_with_keywords(module, nullptr, &x, 1, &name, &gain, 1, &energy) ||
      rushlight_grad(energy, nullptr, 0, &x, 1, &slope) || rushlight_tensor_get_view(slope, &view) ||
      rushlight_tensor_detach(energy, &detached) || rushlight_tensor_get_grad(x, &none))
      << rushlight_last_error();
  EXPECT_EQ(*static_cast<float*>(view.data), 30);
  EXPECT_EQ(rushlight_value_kind(none), RUSHLIGHT_NONE);
  EXPECT_EQ(rushlight_grad(detached, nullptr, 0, &x, 1, &slope), RUSHLIGHT_FAILED);
  EXPECT_EQ(rushlight_grad(gain, nullptr, 0, &x, 1, &slope), RUSHLIGHT_MISUSE);
  EXPECT_EQ(rushlight_module_run_with_keywords(module, nullptr, &x, 1, nullptr, &gain, 1, nullptr), RUSHLIGHT_MISUSE);
  EXPECT_EQ(rushlight_register_operator("c::f() -> ()", nullptr, nullptr, nullptr), RUSHLIGHT_MISUSE);
  std::ranges::for_each(values, rushlight_value_free);
  rushlight_module_free(module);
}

}  // namespace
}  // namespace rushlight
