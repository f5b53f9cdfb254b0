#include "base/os/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.h"

namespace rl {

ProgramResult run_program(std::vector<std::string> words) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return {false, std::generic_category().message(errno)};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string output;
  char bytes[4096];
  for (ssize_t count = 0; (count = TEMP_FAILURE_RETRY(read(ends[0], bytes, sizeof(bytes)))) > 0;) {
    output.append(bytes, count);
  }
  close(ends[0]);
  if (error != 0) return {false, std::generic_category().message(error)};
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  return {status == 0, output};
}

TemporaryFolder::TemporaryFolder() {
  std::error_code error;
  path = std::filesystem::temp_directory_path(error) / "rushlight-XXXXXX";
  if (!error && !mkdtemp(path.data())) error.assign(errno, std::generic_category());
  if (error) fail_as("OSError", "cannot make a temporary folder: {}", error.message());
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace rl
