#include "backends/cuda/kernel.h"

#include <algorithm>

#include "base/words.h"

namespace rl::cuda {

bool Kernel::scans() const { return std::ranges::count(terms, Prim::Scan, &Term::prim) > 0; }

bool Kernel::varies_inside(int64_t access) const {
  const std::vector<Step>& steps = accesses[access].steps;
  return std::any_of(steps.begin() + loops.outer_rank, steps.end(), [](Step step) { return step != Step::Zero; });
}

Kernel Kernel::without_vectors() const {
  Kernel plain = *this;
  for (Access& access : plain.accesses) access.is_vector = false;
  return plain;
}

Digest Kernel::digest() const {
  std::vector<int64_t> words;
  for_each_word(*this, [&](int64_t word) { words.push_back(word); });
  return digest_of(words);
}

}  // namespace rl::cuda
