#pragma once

#include "archive/pickler.h"
#include "archive/zip_writer.h"
#include "export/portable.h"
#include "ir/function.h"

namespace rl {

// The reason, and then the line.
std::string describe(const Obstacle& obstacle);

// A module or a function, made ready to write. To be used inside run_call.
class SavedArchive {
 public:
  // Raises for a program that cannot do without the host.
  SavedArchive(const Value& program, const SchemaSource& schemas);

  void write(Sink& sink, const std::map<std::string, std::string>& extra_files) const;

  // Why PyTorch cannot load it, if it cannot.
  std::optional<Obstacle> obstacle;
  // A call of the host that lies in a branch, and that raises in the saved program.
  std::optional<Obstacle> left_out;

 private:
  ScriptBundle bundle_;
  Value own_program_;  // encoded, if the bundle does not say all
};

}  // namespace rl
