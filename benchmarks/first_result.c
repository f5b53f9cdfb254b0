/* For deployment.py: starts, runs Silero VAD on one chunk, and leaves. */
#include <rushlight/rushlight_c.h>
#include <stdio.h>
#include <unistd.h>

extern const rushlight_kernels silero;

int main(int count, char** words) {
  enum { kSamples = 512, kRate = 16000 };
  static float chunk[kSamples];
  const int64_t shape[] = {1, kSamples};
  rushlight_module* model = NULL;
  rushlight_value *arguments[2], *speech = NULL;
  const int failed =
      count != 2 || rushlight_use_kernels(&silero) || rushlight_load(words[1], &model, NULL) ||
      rushlight_tensor_from_memory(chunk, RUSHLIGHT_DTYPE_FLOAT32, 2, shape, NULL, NULL, NULL, &arguments[0]) ||
      rushlight_int(kRate, &arguments[1]) || rushlight_module_run(model, NULL, arguments, 2, &speech);
  if (failed) fprintf(stderr, "%s\n", rushlight_last_error());
  _exit(failed);
}
