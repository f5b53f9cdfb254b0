#include "vm/rehearsal.h"

namespace rl {

Rehearsal::Rehearsal(std::function<bool(const Storage&)> is_unready) : is_unready_(std::move(is_unready)) {
  recorder_.mode.executor = this;
  recorder_.mode.observer = this;
  recorder_.mode.unlocked = nullptr;
  Context::current().host = this;
}

Rehearsal::~Rehearsal() {
  try {
    recorder_.flush();
  } catch (...) {  // NOLINT(bugprone-empty-catch): it only drops what an operator that raised has left
  }
  recorder_.mode = outer_mode_;
  Context::current().host = outer_host_;
}

void Rehearsal::refuse() { fail("an operator cannot be rehearsed"); }

void Rehearsal::on_run(const Job& job, Device /*device*/, std::span<Storage* const> slots,
                       std::span<Storage* const> outputs, std::span<const DataCheck> checks) {
  if (!checks.empty()) refuse();
  PostponedJob& made = jobs.emplace_back(job.graph);
  for (Storage* storage : slots) made.slots.emplace_back(storage);
  for (Storage* storage : outputs) made.outputs.emplace_back(storage);
}

void Rehearsal::on_data(const Storage& storage) {
  const auto touches = [&](const PostponedJob& job) {
    const auto is_it = [&](const Ref<Storage>& other) { return other.get() == &storage; };
    return std::ranges::any_of(job.slots, is_it) || std::ranges::any_of(job.outputs, is_it);
  };
  if (storage.constant_id != 0) return;
  if (storage.pending_in || recorder_.has_pending_writes() || is_unready_(storage) ||
      std::ranges::any_of(jobs, touches)) {
    refuse();
  }
}

}  // namespace rl
