#pragma once

#include <string>
#include <vector>

// Running another program, with a place for its files.
namespace rl {

struct ProgramResult {
  bool succeeded;
  std::string output;  // with its errors
};

// The first word is looked for on the PATH. No shell sees the words.
ProgramResult run_program(std::vector<std::string> words);

// Only its user can enter it. It is removed with all that it holds.
struct TemporaryFolder {
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string path;
};

}  // namespace rl
