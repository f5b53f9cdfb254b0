// The C++ and C interfaces on the simulated GPU of tests/simulator.
#ifdef RUSHLIGHT_SIMULATOR

#include <dlfcn.h>
#include <gtest/gtest.h>

#include "api/dlpack.h"
#include "rushlight/rushlight.h"
#include "rushlight/rushlight_c.h"

namespace rushlight {
namespace {

#define OK(call) ASSERT_EQ(call, RUSHLIGHT_OK) << rushlight_last_error()

constexpr const char* kSource = R"(
def forward(x):
    return (x @ x.t()).relu() + torch.ones(1, device=x.device)
def double(x):
    return x.mul_(2)
def pick(x, i: int):
    return x[torch.tensor([i], device=x.device)]
def grow(x, n: int):
    return x.flatten()[:1].expand(n) + 1
)";

template <class Signature>
Signature* simulated(const char* name) {
  static void* const library = dlopen(RUSHLIGHT_SIMULATOR, RTLD_NOW | RTLD_GLOBAL);
  return reinterpret_cast<Signature*>(dlsym(library, name));
}

int64_t& number(const char* name) { return *simulated<int64_t*(const char*)>("simulator_number")(name); }

std::vector<float> floats_of(const Value& value) {
  const Tensor dense = value.to_tensor().to("cpu").contiguous();
  const auto* first = static_cast<const float*>(dense.data());
  return {first, first + dense.numel()};
}

class Gpu : public testing::Test {
 protected:
  void SetUp() override { number("faults") = 0; }
  void TearDown() override {
    set_cuda_settings({});
    EXPECT_EQ(number("faults"), 0) << simulated<const char*()>("simulator_last_fault")();
  }

  std::vector<float> values{1, 2, 3, -4};
  const Tensor on_cpu = Tensor::from_memory(values.data(), DType::Float32, {2, 2});
  const Module model = compile(kSource);
  const std::vector<float> expected{6, 1, 1, 26};
};

TEST_F(Gpu, DevicesHaveNames) {
  EXPECT_EQ(to_string(Device("cuda")), "cuda:0");
  EXPECT_EQ(Device("cuda:1"), Device::cuda(1));
  EXPECT_EQ(Device("cpu"), Device());
  for (const char* name : {"mps", "cuda:-1", "gpu", ""}) EXPECT_THROW(Device{name}, Error) << name;
}

TEST_F(Gpu, ResultsAreOnTheDeviceOfTheArguments) {
  for (const Device device : {Device::cuda(), Device::cpu(), Device::cuda(1), Device::cuda(1), Device::cuda()}) {
    const Value result = model({on_cpu.to(device)});
    EXPECT_EQ(result.to_tensor().device(), device);
    EXPECT_EQ(floats_of(result), expected);
  }
  EXPECT_EQ(floats_of(on_cpu.to("cuda:0").to("cuda:1")), values);
  EXPECT_EQ(floats_of(Tensor::zeros(DType::Float32, {2}, "cuda")), std::vector<float>(2));
}

TEST_F(Gpu, ACallUsesTheCallersMemoryAndStreamAndDoesNotWait) {
  void* memory = nullptr;
  void* stream = nullptr;
  simulated<int(void**, size_t)>("cudaMalloc")(&memory, 16);
  simulated<int(void**, unsigned)>("cuStreamCreate")(&stream, 1);
  const auto copy = simulated<int(void*, const void*, size_t, void*)>("simulator_copy");
  copy(memory, values.data(), 16, stream);
  set_cuda_settings({.stream = stream});
  const Tensor borrowed = Tensor::from_memory(Device::cuda(), memory, DType::Float32, {4});
  const int64_t waits = number("waits");
  for (int i = 0; i < 4; ++i) EXPECT_EQ(model.run_method("double", borrowed).to_tensor().data(), memory);
  EXPECT_EQ(number("waits"), waits);
  synchronize("cuda");
  copy(values.data(), memory, 16, nullptr);
  EXPECT_EQ(values, (std::vector<float>{16, 32, 48, -64}));
}

TEST_F(Gpu, ACallersGraphOutlivesTheModule) {
  void* stream = nullptr;
  void* graph = nullptr;
  void* executable = nullptr;
  simulated<int(void**, unsigned, int)>("cudaStreamCreateWithPriority")(&stream, 1, 0);
  set_cuda_settings({.stream = stream});
  const Tensor input = Tensor::zeros(DType::Float32, {2, 2}, "cuda");
  simulated<int(void*, int)>("cuStreamBeginCapture_v2")(stream, 0);
  const Value result = compile("def forward(x): return x.sum(0).sum() * x.relu()")({input});
  ASSERT_EQ(simulated<int(void*, void**)>("cuStreamEndCapture")(stream, &graph), 0);
  simulated<int(void**, void*, uint64_t)>("cuGraphInstantiateWithFlags")(&executable, graph, 0);
  simulated<int(void*, const void*, size_t, void*)>("simulator_copy")(input.data(), values.data(), 16, stream);
  ASSERT_EQ(simulated<int(void*, void*)>("cuGraphLaunch")(executable, stream), 0);
  EXPECT_EQ(floats_of(result), (std::vector<float>{2, 4, 6, 0}));
}

TEST_F(Gpu, MemoryIsNotHandedOnWhileAnotherStreamUsesIt) {
  void* streams[2] = {};
  for (void*& stream : streams) simulated<int(void**, unsigned, int)>("cudaStreamCreateWithPriority")(&stream, 1, 0);
  for (int round = 0; round < 6; ++round) {
    set_cuda_settings({.stream = streams[0]});
    const Tensor input = on_cpu.to("cuda");
    synchronize("cuda");
    set_cuda_settings({.stream = streams[1]});
    EXPECT_EQ(model({input}).to_tensor().numel(), 4);
  }
}

TEST_F(Gpu, AFailedIndexCheckAndAFullGpuLeaveItUsable) {
  const Tensor x = on_cpu.to("cuda");
  for (const auto& [method, argument, type, words] :
       {std::tuple("pick", int64_t{2}, "IndexError", "out of"),
        std::tuple("grow", int64_t{1} << 40, "MemoryError", "the GPU is out of memory")}) {
    try {
      model.run_method(method, x, argument);
      ADD_FAILURE() << method;
    } catch (const Error& error) {
      EXPECT_STREQ(error.type(), type);
      EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
    }
    EXPECT_EQ(floats_of(model({x})), expected);
  }
}

TEST_F(Gpu, AModuleIsLoadedOntoItAndMoved) {
  const std::string path = RUSHLIGHT_ARCHIVES "/2/portable.pt";
  const Module original = load(path);
  Module moved = original;
  moved.to("cuda:1");
  const NamedTensors weights = original.named_parameters();
  ASSERT_FALSE(weights.empty());
  for (const Module& module : {moved, load(path, Device::cuda(1)), moved.clone()}) {
    for (const auto& [name, weight] : weights) {
      EXPECT_EQ(weight.device(), Device::cpu());
      EXPECT_EQ(module.attr(name).to_tensor().device(), Device::cuda(1));
      EXPECT_EQ(floats_of(module.attr(name)), floats_of(weight));
    }
  }
}

TEST_F(Gpu, CPassesItsTensorsThroughDlpack) {
  const int64_t shape[] = {2, 2};
  rushlight_module* module = nullptr;
  rushlight_value* handles[5] = {};
  auto& [given, moved, borrowed, result, back] = handles;
  OK(rushlight_compile(kSource, &module));
  OK(rushlight_tensor_from_memory(values.data(), RUSHLIGHT_DTYPE_FLOAT32, 2, shape, nullptr, nullptr, nullptr, &given));
  OK(rushlight_tensor_to(given, "cuda:1", &moved));
  DLManagedTensorVersioned* managed = nullptr;
  OK(rushlight_tensor_to_dlpack(moved, &managed));
  const rl::dlpack::Array& array = reinterpret_cast<rl::dlpack::Versioned*>(managed)->array;
  EXPECT_EQ(std::pair(array.device_type, array.device_id), std::pair(2, 1));
  OK(rushlight_tensor_from_dlpack(managed, &borrowed));
  OK(rushlight_module_run(module, nullptr, &borrowed, 1, &result));
  int32_t index = -1;
  OK(rushlight_tensor_get_device(result, &index));
  EXPECT_EQ(index, 1);
  OK(rushlight_synchronize("cuda:1"));
  OK(rushlight_tensor_to(result, "cpu", &back));
  rushlight_tensor_view view{};
  OK(rushlight_tensor_get_view(back, &view));
  EXPECT_EQ(std::vector(static_cast<float*>(view.data), static_cast<float*>(view.data) + 4), expected);
  EXPECT_NE(rushlight_synchronize("cuda:9"), RUSHLIGHT_OK);
  for (rushlight_value* handle : handles) rushlight_value_free(handle);
  rushlight_module_free(module);
}

}  // namespace
}  // namespace rushlight

#endif
