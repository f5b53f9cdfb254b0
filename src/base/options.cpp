#include "base/options.h"

#include <filesystem>
#include <fstream>
#include <utility>

#include "base/error.h"

namespace rl {
namespace {

constexpr size_t kLongestFileName = 200;

thread_local const Options* options_of_call = nullptr;

}  // namespace

const Options& Options::current() { return options_of_call ? *options_of_call : from_environment(); }

void Options::dump(std::string_view file_name, std::string_view text) const {
  std::string name(file_name.substr(file_name.size() - std::min(file_name.size(), kLongestFileName)));
  for (char& letter : name) {
    if (!std::isalnum(static_cast<unsigned char>(letter)) && letter != '.' && letter != '-') letter = '_';
  }
  const std::filesystem::path folder = dump_folder;
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  std::ofstream file(folder / name);
  if (!(file << text)) fail("RUSHLIGHT_DUMP: cannot write {}", (folder / name).string());
}

OptionsScope::OptionsScope(const Options& options) : outer_(std::exchange(options_of_call, &options)) {}

OptionsScope::~OptionsScope() { options_of_call = outer_; }

}  // namespace rl
