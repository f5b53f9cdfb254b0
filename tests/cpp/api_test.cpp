#include <gtest/gtest.h>
#include <unistd.h>

#include <bit>
#include <complex>
#include <cstdio>
#include <fstream>

#include "rushlight/rushlight.h"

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
)";

std::string little_endian(size_t number, int width) {
  std::string bytes;
  for (int i = 0; i < width; ++i) bytes += static_cast<char>(number >> (8 * i));
  return bytes;
}

// Stored, and with no checksums.
std::string zip_of(const std::vector<std::pair<std::string, std::string>>& records) {
  std::string body;
  std::string directory;
  for (const auto& [name, data] : records) {
    const std::string size = little_endian(data.size(), 4);
    const std::string shared = std::string(14, '\0').append(size).append(size) + little_endian(name.size(), 4);
    directory.append("PK\1\2\0\0"s).append(shared).append(10, '\0').append(little_endian(body.size(), 4)).append(name);
    body.append("PK\3\4").append(shared).append(name).append(data);
  }
  const std::string count = little_endian(records.size(), 2);
  return body + directory + "PK\5\6\0\0\0\0"s + count + count + little_endian(directory.size(), 4) +
         little_endian(body.size(), 6);
}

Module load_counter() {
  const std::string path = testing::TempDir() + "rushlight_counter_" + std::to_string(getpid()) + ".pt";
  std::ofstream(path, std::ios::binary) << zip_of({
      {"m/version", "3"},
      {"m/code/__torch__.py", kSource},
      {"m/constants.pkl", ")."},
      {"m/data.pkl", "c__torch__\nCounter\n)\x81}X\5\0\0\0totalG\0\0\0\0\0\0\0\0sb."s},
  });
  Module module = load(path);
  std::remove(path.c_str());
  return module;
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
