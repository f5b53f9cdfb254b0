#pragma once

#include <functional>
#include <memory>

// A constant storage holds a token for as long as its data is constant, so that what was derived from it can go too.
namespace rl {

std::shared_ptr<const void> make_constant_life();

// While it lives, it is given the address of each token that ends, on the thread that ends it.
class ConstantWatch {
 public:
  explicit ConstantWatch(std::function<void(const void* life)> on_end);
  ConstantWatch(const ConstantWatch&) = delete;
  ConstantWatch& operator=(const ConstantWatch&) = delete;
  ~ConstantWatch();

 private:
  std::function<void(const void*)> on_end_;
};

}  // namespace rl
