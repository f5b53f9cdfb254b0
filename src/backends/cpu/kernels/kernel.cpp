#include "backends/cpu/kernels/kernel.h"

#include <algorithm>

namespace rl {

bool Kernel::scatters() const {
  const auto is_scattered = [](const Access& access) { return access.step == Step::Any; };
  return std::ranges::count(terms, Prim::Gather, &Term::prim) > 0 ||
         std::any_of(accesses.begin() + (contracts() ? 2 : 0), accesses.end(), is_scattered);
}

bool Kernel::is_light() const { return std::ranges::none_of(terms, &Term::is_heavy) && !scatters(); }

int Kernel::wide_lanes() const {
  constexpr int kVectorsTogether = 4;
  constexpr int kMostFunctions = 4;
  if (std::ranges::count_if(terms, &Term::is_function) > kMostFunctions || scatters()) return lanes;
  return kVectorsTogether * lanes;
}

Digest Kernel::digest() const {
  std::vector<int64_t> words{static_cast<int64_t>(form),
                             lanes,
                             outer_rank,
                             inner_rank,
                             batch_rank,
                             tile_rows,
                             tile_vectors,
                             margins,
                             window,
                             unrolls_rows,
                             transposes_blocks,
                             takes_strips,
                             slide,
                             keeps_rows,
                             has_short_tile,
                             prefetches,
                             ends_in_registers,
                             adds_chunks,
                             is_ragged,
                             checks_tiles,
                             std::ssize(accesses),
                             std::ssize(terms)};
  for (const Access& access : accesses) {
    words.insert(words.end(), {static_cast<int64_t>(access.step), access.varies_inside, access.varies_by_row});
  }
  for (const Term& term : terms) {
    words.insert(words.end(), {static_cast<int64_t>(term.prim), static_cast<int64_t>(term.dtype), term.index});
    words.insert(words.end(), std::begin(term.operands), std::end(term.operands));
  }
  for (const Store& store : stores) words.insert(words.end(), {store.term, store.access});
  return digest_of(words);
}

}  // namespace rl
