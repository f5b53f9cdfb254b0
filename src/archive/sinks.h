#pragma once

#include "archive/zip_writer.h"

namespace rl {

class MemorySink final : public Sink {
 public:
  bool write_at(uint64_t position, std::string_view more) override;
  [[noreturn]] void blame() override;

  std::string bytes;
};

// Replaces a file all at once, when `commit` is called. Until then the old one stays whole. The new file takes the old
// one's permissions, and a symbolic link is followed.
class FileSink final : public Sink {
 public:
  explicit FileSink(std::string path);
  FileSink(const FileSink&) = delete;
  FileSink& operator=(const FileSink&) = delete;
  ~FileSink() override;

  bool write_at(uint64_t position, std::string_view bytes) override;
  [[noreturn]] void blame() override;
  void commit();

 private:
  std::string path_;
  std::string target_;
  std::string temporary_;  // empty for a pipe or a device, which gets `held_` at the end
  MemorySink held_;
  int file_ = -1;
  int error_ = 0;
};

}  // namespace rl
