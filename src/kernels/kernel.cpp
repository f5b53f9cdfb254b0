#include "kernels/kernel.h"

namespace rl {

Digest Kernel::digest() const {
  std::vector<int64_t> words{static_cast<int64_t>(form),
                             lanes,
                             outer_rank,
                             inner_rank,
                             batch_rank,
                             tile_rows,
                             tile_vectors,
                             prefetches,
                             std::ssize(accesses),
                             std::ssize(terms)};
  for (const Access& access : accesses) {
    words.insert(words.end(), {static_cast<int64_t>(access.step), access.varies_inside});
  }
  for (const Term& term : terms) {
    words.insert(words.end(), {static_cast<int64_t>(term.prim), static_cast<int64_t>(term.dtype), term.index});
    words.insert(words.end(), std::begin(term.operands), std::end(term.operands));
  }
  for (const Store& store : stores) words.insert(words.end(), {store.term, store.access});
  return digest_of(words);
}

}  // namespace rl
