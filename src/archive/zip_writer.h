#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/sink.h"

namespace rl {

// Writes records under one top folder, or under none if its name is empty.
class ZipWriter {
 public:
  ZipWriter(Sink& sink, std::string folder);
  ZipWriter(const ZipWriter&) = delete;
  ZipWriter& operator=(const ZipWriter&) = delete;
  ~ZipWriter();

  // A record that is not deflated starts on a 64-byte boundary, so that it can be used where it lies.
  void add(const std::string& name, std::string_view contents, bool deflated = false);
  // One record, whose contents lie in several places.
  void add_parts(const std::string& name, std::span<const std::string_view> parts, bool deflated);
  void finish();

 private:
  Sink& sink_;
  std::string folder_;
  uint64_t position_ = 0;
  uint64_t size_ = 0;
  void* zip_;
};

}  // namespace rl
