#include "vm/history.h"

#include <mutex>

#include "vm/reach.h"

namespace rl {
namespace {

// So many take a few megabytes. A process that generates more starts again.
constexpr size_t kMostFunctions = 1 << 17;

struct History {
  std::mutex mutex;
  std::unordered_set<size_t> keys;
};

History& history() {
  static auto& instance = *new History;
  return instance;
}

size_t key_of(const Function& function) { return std::hash<std::string>()(Reach::key_of(function)); }

std::vector<const Function*> functions_named_in(const Function& function) {
  std::vector<const Function*> named;
  for_each_instruction(function.body, [&](const Instruction& instruction) {
    auto* callable = instruction.op == Op::Constant ? instruction.constant.object_as<Callable>() : nullptr;
    if (const Function* definition = callable ? callable->definition() : nullptr) named.push_back(definition);
  });
  return named;
}

}  // namespace

void note_has_run(const Function& function, const Function& optimized) {
  const std::vector<const Function*> called = functions_named_in(optimized);
  std::unordered_set<const Function*> seen(called.begin(), called.end());
  for (std::vector<const Function*> pending{&function}; !pending.empty();) {
    const Function& next = *pending.back();
    pending.pop_back();
    for (const Function* callee : functions_named_in(next)) {
      if (seen.insert(callee).second) pending.push_back(callee);
    }
    // A file's code may claim any place in its source.
    if (!next.site || next.site->span.begin > std::min<size_t>(next.site->span.end, next.site->source->text.size())) {
      continue;
    }
    const size_t key = key_of(next);
    const std::lock_guard lock(history().mutex);
    if (history().keys.size() >= kMostFunctions) history().keys.clear();
    history().keys.insert(key);
  }
}

bool has_run(const Function& function) {
  const size_t key = key_of(function);
  const std::lock_guard lock(history().mutex);
  return history().keys.contains(key);
}

}  // namespace rl
