#include "api/engine.h"

#include <atomic>
#include <shared_mutex>
#include <thread>

#include "api/library.h"
#include "backends/cpu/thread_count.h"
#include "base/os/process.h"
#include "runtime/host.h"

namespace rl {
namespace {

// A fork waits for the plans that other threads are making or running, so that the child inherits no held lock.
class ForkGate {
 public:
  static void install() {
    // The last handler to be registered runs first. That of LLVM's OpenMP, which conda uses, takes a lock that a
    // running plan needs in order to end.
    initialize_openmp();
    on_fork(close, open, [] {
      mutex = new std::shared_mutex;
      waiting_forks = 0;
    });
  }

  // The mutex favours its readers, so threads whose calls overlap would keep a fork out for ever.
  static std::shared_lock<std::shared_mutex> pass() {
    while (waiting_forks.load(std::memory_order_relaxed) > 0) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return std::shared_lock(*mutex);
  }

 private:
  static void close() {
    ++waiting_forks;
    mutex->lock();
  }
  static void open() {
    mutex->unlock();
    --waiting_forks;
  }

  static inline std::shared_mutex first_mutex;
  static inline std::shared_mutex* mutex = &first_mutex;
  static inline std::atomic<int> waiting_forks{0};
};

thread_local Engine* replacement = nullptr;

void warn_of_interpreting(const CpuBackend& backend) {
  Host().warn(backend.stock()
                  ? "some kernels for this call have not been built, so they are interpreted, which is slow. To "
                    "cover it, give `rushlight build` one more example, with these sizes and this branch"
                  : "no kernels have been loaded, so they are interpreted, which is slow. Make them with "
                    "`rushlight build`, and load them before the first call");
}

}  // namespace

Engine::Engine(const Target& target) : backend(target, kernel_compiler()) {
  [[maybe_unused]] static const bool is_installed = (ForkGate::install(), true);
  backend.on_interpreted = [this] { warn_of_interpreting(backend); };
}

void Engine::run(const Job& job) {
  const auto lock = ForkGate::pass();
  planner_.run(job);
}

std::shared_ptr<const CompiledKernel> Engine::compile(const Nest& nest, const Options& options) {
  const auto lock = ForkGate::pass();
  return backend.compile(nest, options);
}

Engine& main_engine() {
  // Never destroyed, since other threads may be running kernels while the process exits.
  static auto& instance = *new Engine(own_target());
  return instance;
}

Executor& engine() { return replacement ? *replacement : main_engine(); }

EngineScope::EngineScope(Engine& engine) : outer_(std::exchange(replacement, &engine)) {}

EngineScope::~EngineScope() { replacement = outer_; }

void use_kernels(const void* table) { main_engine().backend.add_to_stock(table); }

void load_kernels(const std::string& path) {
  if (const auto built_for = architecture_of_file(path); built_for && built_for != own_architecture()) {
    fail_as(kValueError, "the kernels in '{}' are for {}, and this processor is {}", path, *built_for,
            own_architecture());
  }
  if (path.ends_with(".a")) fail_as(kValueError, "'{}' is for linking with a program: only a .so can be loaded", path);
  // With no slash, the system would search its own folders.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  const SharedLibrary library({file.c_str()}, nullptr);
  if (!library.failure.empty()) fail_as("OSError", "cannot load the kernels: {}", library.failure);
  const void* const table = library.find(kKernelTable);
  if (!table) fail_as(kValueError, "'{}' has no kernels: `rushlight build` makes such a file", path);
  try {
    use_kernels(table);
  } catch (const Error& error) {
    fail_as(error.type, "cannot use '{}': {}", path, error.message);
  }
}

}  // namespace rl
