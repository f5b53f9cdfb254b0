/* Calls a method of the module that two_methods.py traces, from C.
 *
 *   export PKG_CONFIG_PATH=$(python -m rushlight --pkg-config-dir)
 *   cc from_c.c $(pkg-config --cflags --libs rushlight) -o from_c
 *   ./from_c model.pt
 */

#include <rushlight/rushlight_c.h>
#include <stdio.h>
#include <stdlib.h>

static void check(rushlight_status status) {
  if (status == RUSHLIGHT_OK) return;
  fprintf(stderr, "from_c: %s\n", rushlight_last_error());
  exit(1);
}

int main(int count, char** words) {
  if (count != 2) {
    fputs("usage: from_c MODEL\n", stderr);
    return 2;
  }
  rushlight_module* model = NULL;
  check(rushlight_load(words[1], &model, NULL));

  float batch[] = {0, 1, 2, 3, 4, 5, 6, 7};
  const int64_t shape[] = {2, 4};
  rushlight_value* input = NULL;
  check(rushlight_tensor_from_memory(batch, RUSHLIGHT_DTYPE_FLOAT32, 2, shape, NULL, NULL, NULL, &input));

  rushlight_value* output = NULL;
  rushlight_tensor_view code;
  check(rushlight_module_run(model, "encode", &input, 1, &output));
  check(rushlight_tensor_get_view(output, &code));

  const float* numbers = code.data;
  printf("encode");
  for (int64_t row = 0; row < code.shape[0]; ++row) {
    for (int64_t column = 0; column < code.shape[1]; ++column) {
      printf(" %.6f", numbers[row * code.strides[0] + column * code.strides[1]]);
    }
  }
  printf("\n");

  rushlight_value_free(output);
  rushlight_value_free(input);
  rushlight_module_free(model);
  return 0;
}
