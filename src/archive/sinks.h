#pragma once

#include "archive/zip_writer.h"

namespace rl {

class MemorySink final : public Sink {
 public:
  bool write_at(uint64_t position, std::string_view more) override;
  [[noreturn]] void blame() override;

  std::string bytes;
};

}  // namespace rl
