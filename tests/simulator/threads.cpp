// Runs a kernel. Each thread goes on until it must wait for others. Blocks and threads are taken last first, so that a
// kernel that counts on their order goes wrong.
#include <algorithm>
#include <cstring>

#include "ptx.h"

namespace simulator {
namespace {

constexpr unsigned kWarp = 32;

class Block {
 public:
  Block(const Kernel& kernel, unsigned threads, std::span<const uint64_t> parameters)
      : kernel_(kernel), threads_(threads, {kernel.registers}) {
    for (unsigned index = 0; index < threads; ++index) {
      threads_[index].registers[Kernel::kThread] = index;
      std::ranges::copy(parameters, threads_[index].registers.begin() + Kernel::kSpecials);
    }
  }

  void run(unsigned index) {
    if (kernel_.shared_bytes > 0) shared_.emplace(kernel_.shared_bytes);
    for (Thread& thread : threads_) {
      thread.registers[Kernel::kBlock] = index;
      thread.place = 0;
    }
    for (gpu_.begin_block(threads_.size());; gpu_.begin_phase(threads_.size())) {
      for (size_t warp = (threads_.size() + kWarp - 1) / kWarp; warp-- > 0;) {
        run_warp(std::span(threads_).subspan(warp * kWarp, std::min<size_t>(kWarp, threads_.size() - warp * kWarp)));
      }
      if (!meet_at(threads_, op_bar)) return;
    }
  }

 private:
  struct Thread {
    std::vector<uint64_t> registers;
    size_t place = 0;
  };

  const Instruction& next_of(const Thread& thread) const { return kernel_.instructions[thread.place]; }

  // If any waits at such an instruction, all must, and they are let past it.
  const Instruction* meet_at(std::span<Thread> group, Operation operation) {
    if (std::ranges::none_of(group, [&](const Thread& thread) { return next_of(thread).operation == operation; })) {
      return nullptr;
    }
    const size_t place = group[0].place;
    for (Thread& thread : group) require(thread.place++ == place, "not every thread reaches a barrier or a shuffle");
    return &kernel_.instructions[place];
  }

  void run_warp(std::span<Thread> warp) {
    while (true) {
      for (size_t lane = warp.size(); lane-- > 0;) advance(warp[lane]);
      const Instruction* shuffle = meet_at(warp, op_shfl);
      if (!shuffle) return;
      const std::vector<int>& at = shuffle->operands;
      require(warp.size() == kWarp && warp[0].registers[at[3]] == kWarp - 1 &&
                  static_cast<int32_t>(warp[0].registers[at[4]]) == -1,
              "a shuffle is of a whole warp");
      uint64_t offered[kWarp];
      for (unsigned lane = 0; lane < kWarp; ++lane) offered[lane] = warp[lane].registers[at[1]];
      for (Thread& thread : warp) thread.registers[at[0]] = offered[thread.registers[at[2]] % kWarp];
    }
  }

  void advance(Thread& thread) {
    uint64_t* const r = thread.registers.data();
    gpu_.actor = gpu_.phase + r[Kernel::kThread];
    try {
      while (true) {
        const Instruction& instruction = next_of(thread);
        const bool is_skipped = instruction.guard >= 0 && (r[instruction.guard] & 1) == instruction.is_negated;
        const Operation operation = instruction.operation;
        if (!is_skipped && (operation == op_ret || operation == op_bar || operation == op_shfl)) return;
        if (!is_skipped && operation != op_bra) execute(instruction, r);
        thread.place = !is_skipped && operation == op_bra ? instruction.offset : thread.place + 1;
      }
    } catch (const Fault& fault) {
      fail("{}, in thread {} of block {} of {}, at: {}", fault.what(), r[Kernel::kThread], r[Kernel::kBlock],
           kernel_.name, next_of(thread).text);
    }
  }

  void execute(const Instruction& instruction, uint64_t* r) {
    const int* const at = instruction.operands.data();
    const int count = std::max(instruction.list_length, 1);
    const size_t width = instruction.type.bits / 8;
    switch (instruction.operation) {
      case op_ld: {
        const std::byte* from = instruction.is_parameter
                                    ? reinterpret_cast<std::byte*>(r + at[count]) + instruction.offset
                                    : touch(instruction, r[at[count]], count * width, Access::Read);
        for (int i = 0; i < count; ++i) r[at[i]] = load(from + i * width, instruction.type);
        return;
      }
      case op_st: {
        std::byte* to =
            touch(instruction, r[at[0]], count * width, instruction.is_volatile ? Access::Atomic : Access::Write);
        for (int i = 0; i < count; ++i) std::memcpy(to + i * width, r + at[1 + i], width);
        return;
      }
      case op_atom: {
        static const Instruction add{.operation = op_add};
        std::byte* place = touch(instruction, r[at[1]], width, Access::Atomic);
        const uint64_t old = load(place, instruction.type);
        Instruction sum = add;
        sum.type = instruction.type;
        const uint64_t now = !instruction.is_exchange                      ? compute(sum, old, r[at[2]], 0, 0)
                             : old == extended(r[at[2]], instruction.type) ? r[at[3]]
                                                                           : old;
        std::memcpy(place, &now, width);
        r[at[0]] = old;
        return;
      }
      case op_cvta:
      case op_mov: return move(instruction, r);
      default: r[at[0]] = compute(instruction, r[at[1]], r[at[2]], r[at[3]], r[at[4]]);
    }
  }

  // With a list, it packs or unpacks.
  static void move(const Instruction& instruction, uint64_t* r) {
    const std::vector<int>& at = instruction.operands;
    const int count = std::max(instruction.list_length, 1);
    const Type part{'b', instruction.type.bits / count};
    uint64_t packed = instruction.list_is_first ? r[at[count]] : 0;
    for (int i = 0; i < count; ++i) {
      if (instruction.list_is_first) {
        r[at[i]] = extended(packed >> (i * part.bits), part);
      } else {
        packed |= extended(r[at[1 + i]], part) << (i * part.bits);
      }
    }
    if (!instruction.list_is_first) r[at[0]] = packed;
  }

  static uint64_t load(const std::byte* from, Type type) {
    uint64_t value = 0;
    std::memcpy(&value, from, type.bits / 8);
    return extended(value, type);
  }

  std::byte* touch(const Instruction& instruction, uint64_t address, size_t size, Access access) {
    address += instruction.offset;
    require(address % size == 0, "a misaligned address");
    if (size == 16) ++vector_accesses_;
    return instruction.is_shared ? shared_->touch(address, size, access) : gpu_.touch(address, size, access);
  }

  Gpu& gpu_ = Gpu::get();
  int64_t& vector_accesses_ = gpu_.numbers["vector_accesses"];
  const Kernel& kernel_;
  std::vector<Thread> threads_;
  std::optional<Memory> shared_;
};

}  // namespace

void run(const Kernel& kernel, unsigned blocks, unsigned threads, std::span<const uint64_t> parameters) {
  ++Gpu::get().numbers["kernels"];
  Block block(kernel, threads, parameters);
  while (blocks-- > 0) block.run(blocks);
}

}  // namespace simulator
