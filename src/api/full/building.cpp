// Builds a library of kernels. For each target, the examples run here on an engine that plans as that target will, and
// that notes each kernel which a plan needs. Those and their general variants are then compiled for the target.
#include "api/full/building.h"

#include <filesystem>
#include <map>

#include "api/access.h"
#include "api/engine.h"
#include "api/library.h"
#include "backends/cpu/general_kernels.h"
#include "backends/cpu/kernels/generate.h"
#include "backends/cpu/threads.h"
#include "base/os/file_sink.h"
#include "codegen/jit.h"
#include "codegen/library_file.h"

namespace rl {
namespace {

// By digest, in an order that makes the same file each time.
using Nests = std::map<std::pair<uint64_t, uint64_t>, Nest>;

struct Needs {
  Nests nests;
  std::atomic<bool> convolves{false};
};

class Collector final : public Engine {
 public:
  Collector(const Target& target, Needs& needs) : Engine(planning_all(target)), needs_(&needs) {
    backend.on_needed = [this, target](std::span<const Kernel> kernels) {
      for (const Kernel& kernel : kernels) {
        add(kernel);
        for (const Kernel& variant : variants_to_build(kernel, target)) add(variant);
      }
    };
  }

  void run(const Job& job) override {
    if (std::ranges::count(job.graph.nodes, Prim::Conv, &Node::prim) > 0) needs_->convolves = true;
    Engine::run(job);
  }

  // For a loop over numbers.
  std::shared_ptr<const CompiledKernel> compile(const Nest& nest, const Options& options) override {
    add(nest.digest(), [&](Nest& kept) { kept = nest; });
    return Engine::compile(nest, options);
  }

 private:
  // A tiny graph would go without a plan the first time, and want one later.
  static Target planning_all(Target target) {
    target.costs.tiny_work = -1;
    return target;
  }

  void add(const Kernel& kernel) {
    add(kernel.digest(), [&](Nest& nest) { generate(kernel, nest); });
  }

  void add(const Digest& digest, const std::function<void(Nest&)>& fill) {
    const std::lock_guard lock(mutex_);
    if (const auto [place, is_new] = needs_->nests.try_emplace({digest.low, digest.high}); is_new) fill(place->second);
  }

  std::mutex mutex_;
  Needs* needs_;  // which lasts as long as the examples run
};

std::vector<Processor> processors_for(const std::vector<std::string>& targets) {
  std::vector<Processor> processors;
  const Target own = own_target();
  for (const std::string& name : targets.empty() ? std::vector<std::string>{"native"} : targets) {
    const Processor processor = name == "native" ? Processor::own(&own) : Processor::named(name);
    if (std::ranges::count(processors, processor) == 0) processors.push_back(processor);
    if (processor.architecture() != processors[0].architecture()) {
      fail_as(kValueError, "one library cannot be for both {} and {}: build one for each", processors[0].name, name);
    }
  }
  return processors;
}

// As a C program names the table: "libpolicy-kernels.a" has policy_kernels.
std::string symbol_for(const std::filesystem::path& path, const std::string& chosen) {
  const auto is_foreign = [](unsigned char letter) {
    return letter > 0x7F || (!std::isalnum(letter) && letter != '_');
  };
  std::string symbol = chosen;
  if (symbol.empty()) {
    symbol = path.stem();
    if (symbol.starts_with("lib") && symbol.size() > 3) symbol.erase(0, 3);
    std::ranges::replace_if(symbol, is_foreign, '_');
    if (std::isdigit(static_cast<unsigned char>(symbol[0]))) symbol.insert(0, "kernels_");
  }
  if (std::ranges::any_of(symbol, is_foreign) || std::isdigit(static_cast<unsigned char>(symbol[0])) ||
      symbol == kKernelTable) {
    fail_as(kValueError, "'{}' cannot be the name of the kernels in C", symbol);
  }
  return symbol;
}

void run_examples(const Target& target, int thread_count, const std::function<void()>& examples, Needs& needs) {
  // Never destroyed, since the examples' modules may keep records of calls on it. Its plans go with their weights.
  static std::mutex mutex;
  static auto& collectors = *new std::vector<std::unique_ptr<Collector>>;
  std::unique_lock lock(mutex);
  Collector& collector = *collectors.emplace_back(std::make_unique<Collector>(target, needs));
  lock.unlock();
  const EngineScope scope(collector);
  const ThreadCountScope threads(thread_count);
  examples();
}

Nests collect(const Target& target, const std::vector<int>& thread_counts, const std::function<void()>& examples) {
  Needs needs;
  for (const int count : thread_counts) run_examples(target, count, examples, needs);
  for (const Target& leaning : leanings_of(target, needs.convolves)) {
    run_examples(leaning, thread_counts.back(), examples, needs);
  }
  return std::move(needs.nests);
}

class Library {
 public:
  explicit Library(const rushlight::BuildOptions& options) : options_(options) {}

  void add(const Processor& processor, const Nests& nests) {
    const Machine machine = processor.machine();
    const std::string fingerprint = fingerprint_of(machine);
    KernelList& list = lists_.emplace_back(KernelList{processor, {}});
    std::vector<std::pair<const Nest*, CodeName>> fresh;
    for (const auto& [digest, nest] : nests) {
      const CodeName name(nest, fingerprint);
      list.digests.push_back({digest.first, digest.second});
      if (std::ranges::count(functions_, name.symbol) == 0) fresh.emplace_back(&nest, name);
      functions_.push_back(name.symbol);
    }
    const Options& options = Options::current();
    const size_t first = objects_.size();
    objects_.resize(first + fresh.size());
    // In rounds, so that progress is told on the caller's thread.
    const size_t round = 4 * static_cast<size_t>(available_threads());
    for (size_t done = 0; done < fresh.size();) {
      const size_t count = std::min(round, fresh.size() - done);
      share_out(count, [&](size_t i) {
        const auto& [nest, name] = fresh[done + i];
        objects_[first + done + i] = {cached_code(*nest, name.symbol, name.digest, machine, Emit::Object, options),
                                      {name.symbol}};
      });
      done += count;
      if (options_.progress) options_.progress(processor.name, done, fresh.size());
    }
  }

  std::vector<ObjectFile> finish(const std::string& symbol) {
    const std::vector<std::string> names{symbol, kKernelTable};
    objects_.push_back({compile_table(names, index_of(lists_), functions_, lists_[0].processor.machine()), names});
    return std::move(objects_);
  }

 private:
  const rushlight::BuildOptions& options_;
  std::vector<KernelList> lists_;
  std::vector<std::string> functions_;  // of all the lists
  std::vector<ObjectFile> objects_;
};

}  // namespace

void build_kernels(const std::string& path, const std::function<void()>& examples,
                   const rushlight::BuildOptions& options) {
  const std::filesystem::path file = path;
  const bool is_shared = file.extension() == ".so";
  if (!is_shared && file.extension() != ".a") {
    fail_as(kValueError, "kernels go in a .so or a .a file, not in '{}'", path);
  }
  if (!Options::current().target.empty()) fail_as(kValueError, "unset RUSHLIGHT_TARGET to build kernels");
  const std::vector<Processor> processors = processors_for(options.targets);
  const std::string symbol = symbol_for(file, options.symbol);
  const std::string linker = is_shared ? find_linker(processors[0].machine()) : "";
  std::vector<int> thread_counts = options.threads;
  if (thread_counts.empty()) thread_counts = {1, available_threads()};
  thread_counts.erase(std::ranges::unique(thread_counts).begin(), thread_counts.end());
  std::ranges::for_each(thread_counts, check_thread_count);
  FileSink sink(path);

  Library library(options);
  for (const Processor& processor : processors) {
    if (options.progress) options.progress(processor.name, 0, 0);
    const Nests nests = collect(processor.target(), thread_counts, examples);
    if (nests.empty()) fail_as(kValueError, "the examples need no kernels: they must call a model on the CPU");
    library.add(processor, nests);
  }
  const std::vector<ObjectFile> objects = library.finish(symbol);
  sink.append(is_shared ? shared_library(objects, linker, file.filename()) : static_library(objects));
  sink.commit();
}

}  // namespace rl

void rushlight::build_kernels(const std::string& path, const std::function<void()>& examples,
                              const BuildOptions& options) {
  detail::guarded([&] { rl::build_kernels(path, examples, options); });
}
