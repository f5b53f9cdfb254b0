#pragma once

#include <mutex>
#include <optional>
#include <random>

#include "runtime/object.h"

namespace rl {

// A source of seeds for random operators, where there is no PyTorch. After the same seed it
// gives the numbers that a torch.Generator does, so a program samples alike from Python and from C++.
class Generator final : public Object {
 public:
  static constexpr int64_t kFirstSeed = 67280421310721;

  // None stands for that of the process, which the system seeds until the program does. Raises for another type.
  static Generator& of(const Value& value);

  explicit Generator(std::optional<int64_t> seed) {
    if (seed) restart(*seed);
  }

  std::string type_name() const override { return "Generator"; }
  Ref<Callable> find_method(Symbol name) override;
  void restart(int64_t seed);
  int64_t draw();

 private:
  std::mutex mutex_;
  std::optional<int64_t> seed_;
  std::mt19937 bits_;
};

}  // namespace rl
