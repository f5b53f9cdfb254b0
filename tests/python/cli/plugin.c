/* The operators of test_plugins.py, for float32. */
#include <rushlight/rushlight_c.h>

static int64_t count_of(const rushlight_tensor_view* view) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < view->rank; ++axis) count *= view->shape[axis];
  return count;
}

static rushlight_status floats(const rushlight_value* tensor, rushlight_tensor_view* view) {
  const rushlight_status status = rushlight_tensor_get_view(tensor, view);
  return status || view->dtype == RUSHLIGHT_DTYPE_FLOAT32 ? status : rushlight_fail("it takes float32");
}

/* gain * x^power, times `factors` if there are any. */
static rushlight_status powers(const rushlight_value* tensor, double gain, int power, const rushlight_value* factors,
                               rushlight_value** result) {
  rushlight_tensor_view x;
  rushlight_tensor_view y;
  rushlight_tensor_view by;
  if (floats(tensor, &x) || (factors && floats(factors, &by)) ||
      rushlight_tensor_zeros(x.dtype, x.rank, x.shape, result) || floats(*result, &y)) {
    return RUSHLIGHT_FAILED;
  }
  for (int64_t i = 0; i < count_of(&x); ++i) {
    double value = factors ? gain * ((float*)by.data)[i] : gain;
    for (int k = 0; k < power; ++k) value *= ((float*)x.data)[i];
    ((float*)y.data)[i] = (float)value;
  }
  return RUSHLIGHT_OK;
}

static rushlight_status cube(void* context, rushlight_value* const* arguments, size_t count, rushlight_value** result) {
  double gain = 0;
  return rushlight_value_to_float(arguments[1], &gain) || powers(arguments[0], gain, 3, NULL, result);
}

static rushlight_status cube_backward(void* context, rushlight_value* const* arguments, size_t count,
                                      rushlight_value* const* outputs, rushlight_value* const* gradients,
                                      size_t output_count, rushlight_value** found) {
  double gain = 0;
  return rushlight_value_to_float(arguments[1], &gain) || powers(arguments[0], 3 * gain, 2, gradients[0], found);
}

/* target *= x, which gives the target if there is a context. */
static rushlight_status scale(void* context, rushlight_value* const* arguments, size_t count,
                              rushlight_value** result) {
  rushlight_tensor_view target;
  rushlight_tensor_view x;
  if (floats(arguments[0], &target) || floats(arguments[1], &x)) return RUSHLIGHT_FAILED;
  if (count_of(&target) != count_of(&x)) return rushlight_fail("the sizes differ");
  for (int64_t i = 0; i < count_of(&x); ++i) ((float*)target.data)[i] *= ((float*)x.data)[i];
  if (context) *result = arguments[0];
  return RUSHLIGHT_OK;
}

static rushlight_status scale_backward(void* context, rushlight_value* const* arguments, size_t count,
                                       rushlight_value* const* outputs, rushlight_value* const* gradients,
                                       size_t output_count, rushlight_value** found) {
  if (output_count != 1) return rushlight_fail("there is one output");
  return powers(arguments[1], 1, 1, gradients[0], &found[0]) || powers(arguments[0], 1, 1, gradients[0], &found[1]);
}

rushlight_status rushlight_plugin_init(void) {
  static int gives_target;
  return rushlight_register_operator("kit::cube(Tensor x, float gain=1.0) -> Tensor", cube, cube_backward, NULL) ||
         rushlight_register_operator("kit::scale(Tensor(a!) target, Tensor x) -> ()", scale, scale_backward, NULL) ||
         rushlight_register_operator("kit::scale_(Tensor(a!) target, Tensor x) -> Tensor(a!)", scale, scale_backward,
                                     &gives_target);
}
