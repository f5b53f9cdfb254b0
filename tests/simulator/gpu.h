#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

// A simulated GPU, for tests. It has the interfaces of NVIDIA's driver, runtime, cuBLASLt and cuDNN, so that neither
// Rushlight nor PyTorch knows it from a real one. Its addresses are unreadable to the host.
//
// Work runs as soon as it is put in a stream, but each byte remembers who last wrote and read it. So it is a fault to
// touch a byte out of bounds, before it is written, or with nothing to order the access after another's.
namespace simulator {

struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  throw Fault(fmt::format(text, std::forward<Arguments>(arguments)...));
}

inline void require(bool holds, const char* rule) {
  if (!holds) fail("{}", rule);
}

// Who makes an access. A thread gets a new one, from a count that only rises, each time that it passes a barrier.
using Actor = uint32_t;

// For each stream, the actor below which all its work is known to have finished.
using Clock = std::map<const void*, Actor>;

using Work = std::function<void()>;

struct Stream {
  Clock clock;
  std::optional<std::vector<Work>> captured;
};

enum class Access : uint8_t { Read, Copy, Write, Atomic };  // Copy is a read that may meet unwritten bytes

// Bytes, with their last writer and reader. Fresh pages are zero, which stands for nobody.
class Memory {
 public:
  explicit Memory(size_t size);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  // Checks the access of the present actor, and gives the bytes.
  std::byte* touch(uint64_t offset, size_t count, Access access);

  size_t size;

 private:
  size_t room_;
  std::byte* bytes_;
  Actor* writers_;
  Actor* readers_;
};

class Gpu {
 public:
  static Gpu& get();

  // 0 if it is full.
  uint64_t allocate(size_t size);
  void free(uint64_t address);
  // The host's memory, which kernels may store to.
  std::byte* allocate_mapped(size_t size) { return mapped_.emplace_back(size).data(); }
  bool holds(uint64_t address) const { return address - start_ < kAddresses; }
  std::byte* touch(uint64_t address, size_t count, Access access);

  Stream& stream(const void* handle) { return streams_[handle]; }
  // Runs the work, or keeps it if the stream is being captured.
  void enqueue(const void* handle, Work work);
  void copy(void* to, const void* from, size_t count, const void* handle);
  // What has been put in the stream so far.
  Clock record(const void* handle);
  static void join(Clock& clock, const Clock& other);
  void wait(const Clock& clock);
  void wait_for_all();

  // For a kernel. Each gives the threads of a block new actors, of which the first is `phase`.
  void begin_block(unsigned threads);
  void begin_phase(unsigned threads);
  // Raises unless an earlier access is ordered before the present actor's.
  void check_order(Actor earlier, bool was_shared, const char* what) const;
  bool is_beside(Actor earlier) const {
    return earlier >= phase ? earlier != actor : earlier >= launch_ && earlier < block_;
  }

  Actor actor = 0;
  Actor phase = 0;
  std::recursive_mutex mutex;
  // Settings and counts, which tests reach by name. A variable such as SIMULATOR_gpus gives a setting.
  std::map<std::string, int64_t> numbers{{"driver_version", 13000},
                                         {"cudnn_version", 91900},
                                         {"gpus", 2},
                                         {"capability", 90},
                                         {"capacity", int64_t{8} << 30}};
  std::string last_fault;

 private:
  static constexpr uint64_t kAddresses = uint64_t{1} << 38;

  Gpu();

  uint64_t start_;
  uint64_t unused_;
  std::map<uint64_t, Memory> blocks_;
  std::map<size_t, std::vector<uint64_t>> freed_;  // by size, to be used again as a caching allocator would
  std::vector<std::vector<std::byte>> mapped_;
  std::map<const void*, Stream> streams_;
  Clock host_;
  std::map<Actor, const void*> owners_;  // the stream of the actors from each on
  const Clock* running_ = nullptr;
  Actor next_ = 1;
  Actor launch_ = 0;
  Actor block_ = 0;
  Actor horizon_ = 0;  // all the work of other streams below it has finished
};

// The body of one function of a library. A fault gives the status `failure`, and is counted.
template <class Status, class Body>
Status serve(Status failure, const Body& body) {
  Gpu& gpu = Gpu::get();
  const std::lock_guard lock(gpu.mutex);
  try {
    if constexpr (std::is_void_v<decltype(body(gpu))>) {
      body(gpu);
      return Status{};
    } else {
      return body(gpu);
    }
  } catch (const Fault& fault) {
    gpu.last_fault = fault.what();
    ++gpu.numbers["faults"];
    return failure;
  }
}

// An event of the driver's or the runtime's.
struct Event {
  void record(Gpu& gpu, const void* stream);
  float milliseconds_until(const Event& end) const;

  Clock clock;
  double seconds = 0;
};

// Raises unless this thread has made a context current.
void require_context();
void use_runtimes_context();

}  // namespace simulator
