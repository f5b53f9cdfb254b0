/* For test_plugins.py: loads a plugin and a model, and prints the matrix that the model gives for a fixed input. */
#include <rushlight/rushlight_c.h>
#include <stdio.h>

int main(int count, char** words) {
  float batch[] = {0, 1, 2, 3, 4, 5, 6, 7};
  const int64_t shape[] = {2, 4};
  rushlight_module* model = NULL;
  rushlight_value* input = NULL;
  rushlight_value* output = NULL;
  rushlight_tensor_view view;
  if (count != 3) return 2;
  if (rushlight_load_plugin(words[1]) || rushlight_load(words[2], &model, NULL) ||
      rushlight_tensor_from_memory(batch, RUSHLIGHT_DTYPE_FLOAT32, 2, shape, NULL, NULL, NULL, &input) ||
      rushlight_module_run(model, "forward", &input, 1, &output) || rushlight_tensor_get_view(output, &view)) {
    fprintf(stderr, "%s\n", rushlight_last_error());
    return 1;
  }
  for (int64_t row = 0; row < view.shape[0]; ++row) {
    for (int64_t column = 0; column < view.shape[1]; ++column) {
      printf("%.9g\n", ((float*)view.data)[row * view.strides[0] + column * view.strides[1]]);
    }
  }
  rushlight_value_free(output);
  rushlight_value_free(input);
  rushlight_module_free(model);
  return 0;
}
