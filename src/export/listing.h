#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/source.h"

namespace rl {

// A suite of statements in the making. Any suite of the tree can still be added to.
class Listing {
 public:
  void add(std::string statement) { entries_.push_back({std::move(statement), nullptr}); }
  void add(std::string header, std::unique_ptr<Listing> body) {
    entries_.push_back({std::move(header), std::move(body)});
  }
  Listing& open(std::string header);
  // Moves another's statements to the end of this.
  void take(Listing& other);
  void drop_last_if(std::string_view statement);
  size_t size() const { return entries_.size(); }
  // Adds the place that each line comes from to `sites`, or without that, to the line as a comment.
  std::string text(int depth, std::vector<Ref<const Site>>* sites = nullptr) const;

 private:
  struct Entry {
    std::string line;
    std::unique_ptr<Listing> body;
    Ref<const Site> site = CallFrame::user_site();
  };

  std::vector<Entry> entries_;
};

}  // namespace rl
