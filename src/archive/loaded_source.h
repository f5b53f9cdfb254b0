#pragma once

#include <memory>
#include <set>
#include <utility>

#include "base/source.h"

namespace rl {

// The source of code that came from a file. That code is not trusted with the host's objects.
struct LoadedSource final : Source {
  using Names = std::shared_ptr<const std::set<std::string>>;

  // While it lives, the files that this thread loads are trusted with those custom operators of the host's.
  class Grant {
   public:
    explicit Grant(Names operators) : outer_(std::exchange(current(), std::move(operators))) {}
    Grant(const Grant&) = delete;
    Grant& operator=(const Grant&) = delete;
    ~Grant() { current() = outer_; }

    static Names& current();

   private:
    Names outer_;
  };

  using Source::Source;

  Names granted = Grant::current();
};

// Whether the code there may call a custom operator of the host's whatever its schema is.
bool is_trusted_with(const Site& site, const std::string& op);

}  // namespace rl
