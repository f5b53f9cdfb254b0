#include "cpu/cpu_backend.h"

#include "base/error.h"
#include "base/headroom.h"
#include "base/settings.h"
#include "base/text.h"
#include "cpu/disk_cache.h"
#include "cpu/linker.h"
#include "cpu/threads.h"
#include "kernels/generate.h"
#include "kernels/share_out.h"

namespace rl {
namespace {

constexpr size_t kSweepEvery = 1024;

// Naming code by its nest, and not by its kernel, keeps the disk cache right when a generator changes.
Digest content_digest(const Nest& nest) {
  static const std::string machine = Machine::host().fingerprint();
  return digest_of(machine + to_text(nest.digest()));
}

}  // namespace

Target CpuBackend::target() const {
  Target target = target_;
  if (const std::string name = target_name(); name == "avx512") {
    target = {64, 32, 1 << 20};
  } else if (name == "avx2") {
    target = {32, 16};
  } else if (name == "neon") {
    target = {16, 32};
  } else if (!name.empty()) {
    fail_as(kValueError, "RUSHLIGHT_TARGET is '{}', but must be avx2, avx512 or neon", name);
  }
  target.allows_winograd = allows_winograd();
  return target;
}

int CpuBackend::thread_count() const { return available_threads(); }

void CpuBackend::run(std::span<const Work> steps) { run_in_parallel(steps); }

std::shared_ptr<const CompiledKernel> CpuBackend::compile(const Nest& nest) {
  const Digest digest = content_digest(nest);
  const std::string name = "kernel_" + to_text(digest);
  if (dumping()) {
    dump(format("kernel_{}.loops", nest.digest()), to_text(nest));
    dump(format("kernel_{}.s", nest.digest()), compile_nest(nest, name, Machine::host(), Emit::Assembly));
  }
  if (auto linked = find_linked(name)) return linked;
  require_headroom(kBytesToCompile);
  std::optional<std::string> object = read_cached_object(digest);
  if (!object) {
    object = compile_nest(nest, name, Machine::host(), Emit::Object);
    ++compiled_;
    write_cached_object(digest, *object);
  }
  return link_object(name, *object);
}

std::vector<std::shared_ptr<const CompiledKernel>> CpuBackend::compile(std::span<const Kernel> kernels) {
  std::vector<std::shared_ptr<const CompiledKernel>> results(kernels.size());
  std::vector<Digest> digests;
  std::unordered_map<Digest, size_t> first_use;
  std::vector<size_t> missing;
  const bool reuse = !dumping();
  std::unique_lock lock(mutex_);
  for (size_t i = 0; i < kernels.size(); ++i) {
    if (!first_use.try_emplace(digests.emplace_back(kernels[i].digest()), i).second) continue;
    if (const auto known = known_.find(digests[i]); reuse && known != known_.end()) results[i] = known->second.lock();
    if (!results[i]) missing.push_back(i);
  }
  lock.unlock();
  share_out(*this, missing.size(), [&](size_t i) {
    Nest nest;
    generate(kernels[missing[i]], nest);
    results[missing[i]] = compile(nest);
  });
  lock.lock();
  for (const size_t i : missing) {
    known_[digests[i]] = results[i];
    if (known_.size() % kSweepEvery == 0) {
      std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
    }
  }
  for (size_t i = 0; i < kernels.size(); ++i) results[i] = results[first_use[digests[i]]];
  return results;
}

}  // namespace rl
