#pragma once

#include "archive/load.h"
#include "archive/zip.h"

namespace rl::exported {

struct Weight {
  Value tensor;
  bool is_parameter = false;
};
using Weights = std::map<std::string, Weight>;

// What we cannot hold raises, unless there is `unsupported` to note it in. Then a Refusal stands for it.
// From a JSON table, whose storages are records of raw bytes in the same folder.
Weights read_weight_table(const Zip& zip, const std::string& record, const LoadOptions& options,
                          std::set<std::string>* unsupported);
// From a dict that torch.save has written, as up to PyTorch 2.8.
Weights read_pickled_weights(const Zip& zip, const std::string& record, const LoadOptions& options,
                             std::set<std::string>* unsupported);

}  // namespace rl::exported
