#include "vm/hot_loop.h"

#include <bit>

#include "graph/recorder.h"
#include "nest/compiled.h"
#include "nest/vector_math.h"
#include "runtime/host.h"
#include "runtime/operator.h"
#include "runtime/protocol.h"
#include "runtime/references.h"
#include "runtime/watcher.h"
#include "vm/loop_program.h"

namespace rl {
namespace {

using Word = LoopProgram::Word;

int64_t word_of(const Value& value) {
  return value.is_float() ? std::bit_cast<int64_t>(value.as_float()) : value.is_integral() ? value.as_int() : 0;
}

Value value_of(int64_t word, Value::Kind kind) {
  if (kind == Value::Kind::Float) return std::bit_cast<double>(word);
  return kind == Value::Kind::Bool ? Value(word != 0) : Value(word);
}

bool fits(const LoopProgram::Input& input, const Value& value) {
  if (plain_kind(value) != input.kind) return false;
  return input.callee.is_none() ||
         (input.callee.is(value) && value.object_as<Callable>()->definition() == input.definition);
}

// The functions that the machine code calls. No exception may unwind through that code.
struct Callbacks {
  static void poll(Callbacks* self) noexcept {
    try {
      checkpoint();
      // Another thread, or a signal's handler, may have changed a global.
      for (size_t i = 0; i < self->program.inputs.size(); ++i) {
        const LoopProgram::Input& input = self->program.inputs[i];
        if (!input.global) continue;
        const Value value = peek_at_global(*input.global);
        self->words[Word::kMustStop] |= !fits(input, value) || word_of(value) != self->words[Word::kFirstInput + i];
      }
    } catch (...) {
      self->interruption = std::current_exception();
      self->words[Word::kMustStop] = 1;
    }
  }

  static void call_operator(Callbacks* self, int64_t index, int64_t* words) noexcept {
    const LoopProgram::Call& call = self->program.calls[index];
    try {
      self->operands.clear();
      for (size_t i = 0; i < call.operands.size(); ++i) self->operands.push_back(value_of(words[i], call.operands[i]));
      const Value result = call.op->call({self->operands});
      words[0] = word_of(result);
      self->words[Word::kMustStop] = plain_kind(result) != call.result;
    } catch (...) {
      self->words[Word::kMustStop] = 1;
    }
  }

  const LoopProgram& program;
  std::vector<int64_t>& words;
  std::vector<Value> operands = {};
  std::exception_ptr interruption = nullptr;
};

}  // namespace

struct HotLoop::Version {
  // Fills `words` with the inputs. False if their types differ from those that this version was compiled for.
  bool read_inputs(const State& state, std::vector<int64_t>& words) const {
    words.assign(Word::kFirstInput, 0);
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      const LoopProgram::Input& input = program.inputs[i];
      const Value value = input.global     ? peek_at_global(*input.global)
                          : input.var >= 0 ? state.registers[input.var]
                                           : state.carried[i];
      if (!fits(input, value)) return false;
      words.push_back(word_of(value));
    }
    return true;
  }

  LoopProgram program;
  std::shared_ptr<const CompiledKernel> code;
};

uint32_t& interpreted_rounds() {
  thread_local uint32_t rounds = 0;
  return rounds;
}

HotLoop::~HotLoop() {
  for (const std::atomic<const Version*>& version : versions_) delete version.load();
}

void HotLoop::list_references(References& references) const {
  for (const Version* version : versions_) {
    if (!version) continue;
    for (const LoopProgram::Input& input : version->program.inputs) references.add(input.callee);
  }
}

void HotLoop::warm(uint32_t rounds) {
  if (const int64_t heat = heat_.load(std::memory_order_relaxed); heat < kHot) {
    heat_.store(heat + rounds, std::memory_order_relaxed);
  }
}

const HotLoop::Version* HotLoop::version_for(const State& state, std::vector<int64_t>& words) {
  const RunMode& mode = Recorder::current().mode;
  auto* compiler = dynamic_cast<NestCompiler*>(mode.executor);
  for (std::atomic<const Version*>& place : versions_) {
    const Version* version = place.load(std::memory_order_acquire);
    if (!version && compiler) {
      auto fresh =
          std::make_unique<Version>(translate_loop(state.function, state.loop, state.registers, state.carried));
      const Nest nest = std::move(fresh->program.nest);
      if (!nest.statements.empty()) {
        mode.run_unlocked([&] { fresh->code = compiler->compile(nest, Options::current()); });
      }
      if (place.compare_exchange_strong(version, fresh.get())) version = fresh.release();
    }
    if (version && version->read_inputs(state, words)) return version;
  }
  return nullptr;
}

bool HotLoop::run(const State& state) {
  if (state.range && state.range->size() > INT64_MAX) return false;
  std::vector<int64_t> words;
  const Version* version = [&] {
    const Watcher::Pause pause;
    return version_for(state, words);
  }();
  if (!version || !version->code) {
    // Back off exponentially, but do try again: the loop's types may still settle.
    const int64_t setback = std::min(2 * setback_.load(std::memory_order_relaxed), int64_t{1} << 40);
    setback_.store(setback, std::memory_order_relaxed);
    heat_.store(kHot - setback, std::memory_order_relaxed);
    return false;
  }
  Watcher::spoil_current();
  Callbacks callbacks{version->program, words};
  words[Word::kLibrary] = reinterpret_cast<int64_t>(&library_math);
  words[Word::kPoll] = reinterpret_cast<int64_t>(&Callbacks::poll);
  words[Word::kOperator] = reinterpret_cast<int64_t>(&Callbacks::call_operator);
  words[Word::kContext] = reinterpret_cast<int64_t>(&callbacks);
  if (state.range) {
    words[Word::kPosition] = static_cast<int64_t>(state.position);
    words[Word::kRangeStart] = state.range->start;
    words[Word::kRangeStep] = state.range->step;
    words[Word::kRangeSize] = static_cast<int64_t>(state.range->size());
  }
  const auto address = reinterpret_cast<int64_t>(words.data());
  version->code->entry(&address, 0, 0);
  if (callbacks.interruption) std::rethrow_exception(callbacks.interruption);
  state.position = words[Word::kPosition];
  for (size_t i = 0; i < state.carried.size(); ++i) {
    Value& value = state.carried[i];
    if (value.is_number() && !value.member()) value = value_of(words[Word::kFirstInput + i], value.kind());
  }
  return words[Word::kHasEnded] != 0;
}

}  // namespace rl
