#include "backends/cpu/kernels/kernel.h"

#include <algorithm>
#include <numeric>

#include "base/inlining.h"
#include "base/words.h"

namespace rl {

int Kernel::panel_width() const {
  return is<DotForm>() ? std::lcm(tiling().vectors, 2 * lanes) : tiling().vectors * lanes;
}

int Kernel::task_rows() const {
  if (transposes_blocks()) return lanes;
  return is<AcrossForm>() && as<AcrossForm>().takes_strips ? AcrossForm::kStripRows : 1;
}

bool Kernel::goes_by_lanes() const {
  const auto is_scattered = [](const Access& access) { return access.step == Step::Any; };
  return std::ranges::count(terms, Prim::Gather, &Term::prim) > 0 ||
         std::any_of(accesses.begin() + (contracts() ? 2 : 0), accesses.end(), is_scattered);
}

bool Kernel::scans() const { return std::ranges::count(terms, Prim::Scan, &Term::prim) > 0; }

bool Kernel::is_light() const { return std::ranges::none_of(terms, &Term::is_heavy) && !goes_by_lanes(); }

int Kernel::wide_lanes() const {
  constexpr int kVectorsTogether = 4;
  constexpr int kMostFunctions = 4;
  if (std::ranges::count_if(terms, &Term::is_function) > kMostFunctions || goes_by_lanes() || scans()) return lanes;
  return kVectorsTogether * lanes;
}

RL_FLATTEN Digest Kernel::digest() const {
  thread_local std::vector<int64_t> reused;
  std::vector<int64_t>& words = reused;
  words.clear();
  for_each_word(*this, [&](int64_t word) { words.push_back(word); });
  return digest_of(words);
}

}  // namespace rl
