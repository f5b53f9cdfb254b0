#include <gtest/gtest.h>
#include <unistd.h>

#include <bit>
#include <complex>
#include <cstdio>
#include <optional>
#include <thread>

#include "handmade.h"

namespace rushlight {
namespace {

using namespace std::string_literals;

constexpr const char* kSource = R"(class Counter(Module):
  total : float
  def forward(self: __torch__.Counter, x: Tensor) -> Tensor:
    return torch.t(torch.mul_(x, 2))
  def add(self: __torch__.Counter, amounts: List[float], label: str="sum") -> Dict[str, float]:
    for i in range(torch.len(amounts)):
      self.total = torch.add(self.total, amounts[i])
    return {label: self.total}
class Line(Module):
  __parameters__ = ["slope", ]
  __buffers__ = []
  slope : Optional[Tensor]
  training : bool
  counter : __torch__.Counter
  rate : Final[float] = 0.25
  def forward(self: __torch__.Line, x: Tensor) -> Tensor:
    return torch.matmul(x, unchecked_cast(Tensor, self.slope))
  def learn(self: __torch__.Line, x: Tensor, y: Tensor) -> Tensor:
    slope = unchecked_cast(Tensor, self.slope)
    loss = torch.mse_loss((self).forward(x, ), y)
    gradient = unchecked_cast(Tensor, torch.grad([loss], [slope])[0])
    _0 = torch.sub_(torch.detach(slope), torch.mul(gradient, 0.25))
    return torch.detach(loss)
)";

const std::string kCounter = "c__torch__\nCounter\n)\x81}X\5\0\0\0totalG\0\0\0\0\0\0\0\0sb"s;

Module load_pickled(const std::string& root) { return load_handmade(kSource, root); }

Module load_counter() { return load_pickled(kCounter); }

Tensor filled(const Shape& shape, float value) {
  Tensor tensor = Tensor::zeros(DType::Float32, shape);
  std::fill_n(static_cast<float*>(tensor.data()), tensor.numel(), value);
  return tensor;
}

float first_of(const Value& tensor) { return *static_cast<float*>(tensor.to_tensor().data()); }

// Its slope is a square of ones.
Module load_line(int64_t size) {
  Module line = load_pickled("c__torch__\nLine\n)\x81}X\5\0\0\0slopeNsX\10\0\0\0training\x88sX\7\0\0\0counter"s +
                             kCounter + "sb");
  line.setattr("slope", filled({size, size}, 1));
  return line;
}

Module reloaded(const Module& module, ExtraFiles& extra_files) {
  const std::string path = testing::TempDir() + "rushlight_" + std::to_string(getpid()) + ".pt";
  module.save(path, std::exchange(extra_files, {}));
  Module loaded = load(path, extra_files);
  std::remove(path.c_str());
  return loaded;
}

TEST(Api, ArgumentsGoByName) {
  const Module module = compile("def forward(a, b=1, c=2): return 100 * a + 10 * b + c");
  EXPECT_EQ(module.forward({3}, {{"c", 7}}).to_int(), 317);
  EXPECT_EQ(module({}, {{"b", 5}, {"a", 4}}).to_int(), 452);
  EXPECT_THROW(module.forward({3}, {{"d", 7}}), Error);
}

TEST(Api, RunsOnTheCallersMemory) {
  float data[] = {1, 2, 3, 4, 5, 6};
  const Tensor result = load_counter().forward({Tensor::from_memory(data, DType::Float32, {2, 3})}).to_tensor();
  EXPECT_EQ(data[5], 12);
  EXPECT_EQ(result.data(), data);
  EXPECT_EQ(result.shape(), (Shape{3, 2}));
  EXPECT_EQ(result.strides(), (Shape{1, 3}));
  const Tensor dense = result.contiguous();
  EXPECT_EQ(static_cast<float*>(dense.data())[1], 8);
}

TEST(Api, TakesComplexMemory) {
  std::complex<float> data[] = {{1, 2}, {3, 4}, {5, 6}, {7, 8}};
  const Tensor result = load_counter().forward({Tensor::from_memory(data, DType::Complex64, {2, 2})}).to_tensor();
  EXPECT_EQ(result.dtype(), DType::Complex64);
  EXPECT_EQ(result.strides(), (Shape{1, 2}));
  const Tensor dense = result.contiguous();
  EXPECT_EQ(static_cast<std::complex<float>*>(dense.data())[1], std::complex<float>(10, 12));
}

TEST(Api, KeepsTheOwnerWhileAViewLives) {
  auto memory = std::make_shared<double>(1.5);
  Value view = load_counter()({Tensor::from_memory(memory.get(), DType::Float64, {1, 1}, {}, memory)});
  EXPECT_EQ(memory.use_count(), 2);
  view = {};
  EXPECT_EQ(memory.use_count(), 1);
}

TEST(Api, ConvertsArgumentsAndKeepsState) {
  const Module counter = load_counter();
  EXPECT_EQ(counter.run_method("add", Value::tuple({1, 2})).repr(), "{'sum': 3.0}");
  const auto [label, total] = counter.run_method("add", Value::list({0.5}), "all").entries().at(0);
  EXPECT_EQ(label.to_string(), "all");
  EXPECT_EQ(total.to_double(), 3.5);
}

TEST(Api, ValuesKnowTheirKind) {
  using Kind = Value::Kind;
  std::vector<Kind> kinds;
  for (const Value& item : Value::list({{}, true, 1, 1.0, "a", Tensor::zeros(DType::Bool, {0})}).items()) {
    kinds.push_back(item.kind());
  }
  EXPECT_EQ(kinds, (std::vector{Kind::None, Kind::Bool, Kind::Int, Kind::Float, Kind::String, Kind::Tensor}));
}

TEST(Api, AttributesAreReachedThroughSubmodules) {
  const Module line = load_line(2);
  line.setattr("counter.total", 2);
  EXPECT_EQ(line.attr("counter.total").repr(), "2.0");
  EXPECT_EQ(line.run_method("counter.add", Value::list({1})).repr(), "{'sum': 3.0}");
  EXPECT_EQ(line.attr("counter").kind(), Value::Kind::Module);
  EXPECT_EQ(line.attr("counter").to_module().method_names(), (std::vector{"forward"s, "add"s}));
  EXPECT_EQ(line.attr("rate").to_double(), 0.25);
  EXPECT_TRUE(line.hasattr("slope"));
  for (const char* name : {"absent", "forward", "slope.total", "counter.", ""}) {
    EXPECT_FALSE(line.hasattr(name));
    EXPECT_THROW(line.attr(name), Error);
    EXPECT_THROW(line.setattr(name, 1), Error);
  }
  EXPECT_THROW(line.setattr("rate", 1.0), Error);
  EXPECT_THROW(line.setattr("counter.total", "much"), Error);
  EXPECT_THROW(line.run_method("absent.add"), Error);
  EXPECT_THROW(line.attr("rate").to_module(), Error);
}

TEST(Api, AWriteToAWeightIsSeenByWarmCalls) {
  const Module line = load_line(64).clone();
  const Tensor x = filled({8, 64}, 1);
  for (int call = 0; call < 4; ++call) EXPECT_EQ(first_of(line({x})), 64);
  const auto [name, slope] = line.named_parameters().at(0);
  EXPECT_EQ(name, "slope");
  auto* numbers = static_cast<float*>(slope.data());
  for (int call = 0; call < 4; ++call) {
    numbers[0] += 1;
    EXPECT_EQ(first_of(line({x})), 65 + call);
  }
  EXPECT_TRUE(line.named_buffers().empty());
}

TEST(Api, AMethodTrainsItsModuleAndSavingKeepsThat) {
  const Module line = load_line(1);
  const Module untrained = line.clone();
  // Each step halves the distance to a slope of 3.
  for (const float loss : {4.0F, 1.0F, 0.25F, 0.0625F}) {
    EXPECT_EQ(first_of(line.run_method("learn", filled({1, 1}, 1), filled({1, 1}, 3))), loss);
  }
  const ExtraFiles written{{"notes.bin", "a\0b"s}};
  ExtraFiles files = written;
  EXPECT_EQ(first_of(reloaded(line, files).attr("slope")), 2.875);
  EXPECT_EQ(files, written);
  EXPECT_EQ(first_of(untrained.attr("slope")), 1);
}

TEST(Api, FreezingCopiesAndHides) {
  const Module line = load_line(2);
  EXPECT_THROW(freeze(line), Error);
  line.eval();
  EXPECT_FALSE(line.is_training());
  EXPECT_THROW(freeze(line, {"absent"}), Error);
  const Module frozen = freeze(line);
  EXPECT_FALSE(frozen.hasattr("slope"));
  EXPECT_TRUE(freeze(line, {"slope"}).hasattr("slope"));
  EXPECT_THROW(frozen.train(), Error);
  line.setattr("slope", filled({2, 2}, 0));
  ExtraFiles files;
  for (const Module& module : {frozen, reloaded(frozen, files)}) EXPECT_EQ(first_of(module({filled({2}, 1)})), 2);
}

TEST(Api, CompilesSource) {
  const Module clone = compile(R"(
def factorial(n: int) -> int:
    return 1 if n < 2 else n * factorial(n - 1)
def forward(x, n=3):
    return torch.relu(x) * factorial(n) * math.sqrt(4)
)")
                           .clone();
  ExtraFiles files;
  for (const Module& unit : {clone, freeze(clone), reloaded(clone, files)}) {
    EXPECT_EQ(unit.run_method("factorial", 5).to_int(), 120);
    EXPECT_EQ(first_of(unit({filled({1}, 2)})), 24);
  }
  EXPECT_THROW(compile("def f(): return unknown"), Error);
}

TEST(Api, AModuleThatHoldsItselfIsFreedOnceOthersAreMade) {
  const Module line = load_line(2);
  const Module counter = line.attr("counter").to_module();
  line.setattr("counter", line);
  float element = 0;
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watched = owner;
  std::optional<Module> copy = line.clone();
  copy->setattr("slope", Tensor::from_memory(&element, DType::Float32, {1}, {}, std::move(owner)));
  const auto make_others = [&] {
    for (int i = 0; i < 200 && !watched.expired(); ++i) line.clone();
  };
  make_others();
  EXPECT_EQ(copy->attr("counter.slope").to_tensor().data(), &element);
  copy.reset();
  make_others();
  EXPECT_TRUE(watched.expired());
  line.setattr("counter", counter);
}

TEST(Api, OneModuleServesManyThreads) {
  const Module shared = load_line(64).clone();
  std::vector<std::jthread> threads;
  for (int number = 1; number <= 6; ++number) {
    threads.emplace_back([&shared, number] {
      const Module own = shared.clone();
      for (int call = 1; call <= 60; ++call) {
        EXPECT_EQ(first_of(shared({filled({1 + (call + number) % 3, 64}, number)})), 64 * number);
        EXPECT_THROW(shared({filled({3}, 0)}), Error);
        own.run_method("counter.add", Value::list({number}));
      }
      EXPECT_EQ(own.attr("counter.total").to_double(), 60 * number);
    });
  }
}

TEST(Api, TheThreadCountHoldsOnEveryThread) {
  const int before = get_num_threads();
  set_num_threads(3);
  std::jthread([] { EXPECT_EQ(get_num_threads(), 3); }).join();
  EXPECT_EQ(first_of(load_line(256)({filled({64, 256}, 1)})), 256);
  EXPECT_THROW(set_num_threads(0), Error);
  set_num_threads(before);
}

TEST(Api, ExplainsACall) {
  const Module unit = compile("def forward(x):\n    return torch.tanh(x) + 1");
  const std::vector<Launch> launches = explain([&] { unit({filled({100}, 0)}); });
  ASSERT_EQ(launches.size(), 1);
  EXPECT_EQ(launches[0].line, 2);
  EXPECT_EQ(launches[0].outputs, std::vector<Shape>{{100}});
  EXPECT_THROW(explain([&] { unit({}); }), Error);
  EXPECT_EQ(first_of(unit({filled({100}, 0)})), 1);
}

TEST(Api, ReportsWhyACallIsNotReplayed) {
  const Module unit = compile("def plain(x): return x + 1\ndef clamping(x):\n    return x.clamp(max=x.mean().item())");
  EXPECT_FALSE(profile([&] { unit.run_method("plain", filled({100}, 1)); }).replay_obstacle);
  const Report report = profile([&] { unit.run_method("clamping", filled({100}, 1)); });
  ASSERT_TRUE(report.replay_obstacle);
  EXPECT_EQ(report.replay_obstacle->line, 3);
  EXPECT_NE(report.text().find("since it reads a tensor's values"), std::string::npos);
  EXPECT_THROW(report.write_timeline("absent/call.json"), Error);
}

TEST(Api, DescribesASignature) {
  using Kind = MethodParameter::Kind;
  const std::vector<MethodParameter> parameters =
      compile("def forward(x, /, sizes: Optional[List[float]] = None, *rest, gain: int = 2, **more): pass").signature();
  std::vector<Kind> kinds;
  for (const MethodParameter& parameter : parameters) kinds.push_back(parameter.kind);
  ASSERT_EQ(kinds, (std::vector{Kind::PositionalOnly, Kind::PositionalOrKeyword, Kind::VarPositional, Kind::KeywordOnly,
                                Kind::VarKeyword}));
  EXPECT_EQ(parameters[0].type.kind, Type::Kind::Any);
  EXPECT_FALSE(parameters[0].default_value);
  EXPECT_EQ(parameters[1].name, "sizes");
  EXPECT_EQ(to_string(parameters[1].type), "Optional[List[float]]");
  EXPECT_TRUE(parameters[1].type.accepts(Value::tuple({1, 2.5})));
  EXPECT_FALSE(parameters[1].type.accepts(Value::list({"a"})));
  EXPECT_EQ(parameters[3].default_value->to_int(), 2);
  EXPECT_EQ(load_line(1).signature("counter.add")[1].default_value->to_string(), "sum");
  EXPECT_THROW(load_counter().signature("subtract"), Error);
  EXPECT_THROW(Type{Type::Kind::List}.accepts(1), Error);
}

TEST(Api, MakesANamedTuple) {
  const Value pair = Value::named_tuple("Pair", {{"x", 1}, {"y", 2}});
  EXPECT_EQ(pair.type_name(), "Pair");
  EXPECT_EQ(compile("def forward(pair): return pair.y").forward({pair}).to_int(), 2);
}

TEST(Api, WritesAndReadsNumPysFiles) {
  const std::string path = testing::TempDir() + "rushlight_arrays_" + std::to_string(getpid());
  save_npy(path, filled({2, 3}, 7));
  EXPECT_EQ(load_npy(path).shape(), (Shape{2, 3}));
  EXPECT_THROW(load_npz(path), Error);
  save_npz(path, {{"b", filled({2}, 1)}, {"a", filled({}, 2)}}, true);
  EXPECT_THROW(save_npz(path, {{"half", Tensor::zeros(DType::BFloat16, {1})}}), Error);
  EXPECT_EQ(load_npz(path).at(0).first, "b");
  EXPECT_EQ(first_of(load_npz(path, "a")), 2);
  EXPECT_THROW(load_npz(path, "c"), Error);
  std::remove(path.c_str());
  EXPECT_THROW(load_npy(path), Error);
}

TEST(Api, AHandlerTakesWhatIsPrinted) {
  const Module unit = compile("def forward(n): print('n is', n)");
  std::string printed;
  set_print_handler([&](const std::string& text) { printed += text; });
  unit({1});
  set_print_handler({});
  testing::internal::CaptureStdout();
  unit({2});
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "n is 2\n");
  EXPECT_EQ(printed, "n is 1\n");
}

TEST(Api, FailuresAreErrors) {
  float data[2] = {};
  EXPECT_THROW(Value(1.5).to_int(), Error);
  EXPECT_THROW(Value::dict({{Value::list({}), 1}}), Error);
  EXPECT_THROW(Tensor::zeros(DType::Int8, {-1}), Error);
  EXPECT_THROW(Tensor::zeros(std::bit_cast<DType>(uint8_t{12}), {1}), Error);
  EXPECT_THROW(Tensor::from_memory(nullptr, DType::Int8, {1}), Error);
  EXPECT_THROW(Tensor::from_memory(data, DType::Float32, {2}, {-1}), Error);
  EXPECT_THROW(Tensor::from_memory(data, DType::Float32, {2}, {1, 1}), Error);
  EXPECT_THROW(load(""), Error);
  EXPECT_THROW(load_counter().forward({}), Error);
  try {
    load_counter().run_method("subtract");
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.type(), "AttributeError");
    EXPECT_STREQ(error.what(), "the module has no method 'subtract'; it has forward, add");
  }
}

}  // namespace
}  // namespace rushlight
