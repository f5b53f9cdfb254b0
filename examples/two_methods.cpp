// Calls both methods of the module that two_methods.py traces.
//
//   python two_methods.py model.pt
//   two_methods model.pt

#include <rushlight/rushlight.h>

#include <cstdio>

namespace {

void print(const char* name, const rushlight::Value& result) {
  const rushlight::Tensor tensor = result.to_tensor().contiguous();
  const auto* numbers = static_cast<const float*>(tensor.data());
  std::printf("%s", name);
  for (int64_t i = 0; i < tensor.numel(); ++i) std::printf(" %.6f", numbers[i]);
  std::printf("\n");
}

}  // namespace

int main(int count, char** words) {
  if (count != 2) {
    std::fputs("usage: two_methods MODEL\n", stderr);
    return 2;
  }
  try {
    const rushlight::Module model = rushlight::load(words[1]);
    float batch[] = {0, 1, 2, 3, 4, 5, 6, 7};
    const auto input = rushlight::Tensor::from_memory(batch, rushlight::DType::Float32, {2, 4});
    const rushlight::Value code = model.run_method("encode", input);
    print("encode", code);
    print("decode", model.run_method("decode", code));
  } catch (const rushlight::Error& error) {
    std::fprintf(stderr, "two_methods: %s\n", error.what());
    return 1;
  }
}
