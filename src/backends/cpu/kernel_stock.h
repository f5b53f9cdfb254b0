#pragma once

#include <unordered_map>
#include <vector>

#include "backends/cpu/processor.h"
#include "base/hash.h"
#include "nest/compiled.h"

// Kernels that were built ahead of time. Their library has one table: the address of an index, and then the address of
// each function that the index lists, for each processor in turn.
//
//   rushlight 0.1.0+5f1c9a7e03b2      whose generators made them; all versions begin so
//   x86-64-v3 524288 4 2              a Processor, and how many digests follow
//   8d03...  17e2...
namespace rl {

// The name by which a shared library's table is found.
inline constexpr const char* kKernelTable = "rushlight_kernel_table";

struct KernelList {
  Processor processor;
  std::vector<Digest> digests;  // of Kernels, and of the nests of loops over numbers
};

std::string index_of(std::span<const KernelList> lists);

// All that the process has been given. They are for one processor, since plans are made for one target.
class KernelStock {
 public:
  // With the best list of the table that runs here. Raises if there is none, or none that goes with the `earlier` ones.
  KernelStock(const KernelStock* earlier, const void* table);

  // Null if it has none.
  TaskFunction find(const Digest& digest) const;

  Processor processor;
  Target target;
  int generation;  // one more than that of the earlier one

 private:
  std::unordered_map<Digest, TaskFunction> functions_;
};

}  // namespace rl
