#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "base/sink.h"

namespace rl {

// The one way in which a user's file is written. The bytes gather in a file with no name, and nothing is done to the
// path until `commit`, so a write that fails or is killed leaves the old file whole and nothing beside it.
//
// `commit` renames the new file over the old one, with the old one's owner, mode and extended attributes. It copies the
// bytes into the old file where a rename would be noticed or cannot be done: for a file with hard links, one that
// somebody has open for writing, a descriptor's path, a folder that cannot be written, a pipe or a device.
class FileSink final : public Sink {
 public:
  explicit FileSink(std::string path);
  FileSink(const FileSink&) = delete;
  FileSink& operator=(const FileSink&) = delete;
  ~FileSink() override;

  bool write_at(uint64_t position, std::string_view bytes) override;
  [[noreturn]] void blame() override;
  // Raises if it fails.
  void append(std::string_view bytes);
  // It may wait for the reader of a pipe. When a signal interrupts that, it calls `on_signal`, which may raise.
  void commit(const std::function<void()>& on_signal = [] {});

 private:
  class Descriptor {
   public:
    Descriptor(int number = -1) : number_(number) {}
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(Descriptor&& other) noexcept { return std::swap(number_, other.number_), *this; }
    ~Descriptor();

    operator int() const { return number_; }
    bool is_open() const { return number_ >= 0; }

   private:
    int number_;
  };

  void require(bool succeeded);
  void follow_links();
  void stage_beside_target(bool is_new);
  bool rename_over_target();
  void overwrite(int file);
  void stream(int file, const std::function<void()>& on_signal);

  std::string path_;
  std::filesystem::path target_;  // where its symbolic links lead
  bool names_descriptor_ = false;
  Descriptor staged_;
  bool is_beside_target_ = false;  // otherwise the staged file is in memory
  std::string temporary_;          // the staged file's name, while it has one
  uint64_t size_ = 0;
  int error_ = 0;
};

}  // namespace rl
