#include "api/printing.h"

#include <atomic>
#include <mutex>

#include "rushlight/rushlight.h"

namespace rushlight {
namespace {

class PrintingHost final : public rl::Host {
 public:
  // Never destroyed, since other threads may be in a call while the process exits.
  static PrintingHost& instance() {
    static auto& host = *new PrintingHost;
    return host;
  }

  bool has_handler() const { return has_handler_.load(std::memory_order_relaxed); }

  void set_handler(PrintHandler handler) {
    auto shared = handler ? std::make_shared<const PrintHandler>(std::move(handler)) : nullptr;
    const std::lock_guard lock(mutex_);
    has_handler_ = shared != nullptr;
    handler_.swap(shared);
  }

  void print(std::string_view text) override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<const PrintHandler> handler = handler_;
    lock.unlock();
    handler ? (*handler)(std::string(text)) : Host::print(text);
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<const PrintHandler> handler_;
  std::atomic<bool> has_handler_{false};  // spares each call the lock
};

}  // namespace

rl::Host* detail::printing_host() {
  PrintingHost& host = PrintingHost::instance();
  return host.has_handler() ? &host : nullptr;
}

void set_print_handler(PrintHandler handler) { PrintingHost::instance().set_handler(std::move(handler)); }

}  // namespace rushlight
