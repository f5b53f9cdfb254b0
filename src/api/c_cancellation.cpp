#include "api/c_border.h"

using namespace rushlight;
using namespace rushlight::c;

struct rushlight_cancellation {
  Cancellation cancellation;
};

rushlight_status rushlight_cancellation_new(double seconds, rushlight_cancellation** cancellation) {
  return attempt(RUSHLIGHT_MISUSE, [&] {
    required(cancellation);
    *cancellation = new rushlight_cancellation{Cancellation::after(std::chrono::duration<double>(seconds))};
  });
}

rushlight_status rushlight_cancellation_run(const rushlight_cancellation* cancellation,
                                            rushlight_status (*work)(void* context), void* context) {
  rushlight_status given = RUSHLIGHT_OK;
  const rushlight_status own = attempt(RUSHLIGHT_FAILED, [&] {
    const Cancellation::Scope scope(required(cancellation)->cancellation);
    given = required(work)(context);
  });
  return own != RUSHLIGHT_OK ? own : given;
}

void rushlight_cancellation_cancel(const rushlight_cancellation* cancellation) {
  if (cancellation) cancellation->cancellation.cancel();
}

void rushlight_cancellation_free(rushlight_cancellation* cancellation) { delete cancellation; }
