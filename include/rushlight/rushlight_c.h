#ifndef RUSHLIGHT_C_H
#define RUSHLIGHT_C_H

/* Runs TorchScript archives from C99, and from any language that can call C. Later versions only add functions and
 * constants. rushlight.h says more about what each function means.
 *
 * - A function that can fail returns a status, and leaves its results alone unless that is RUSHLIGHT_OK.
 * - Each handle that a function gives is the caller's to free, in any order. No function takes over a handle.
 * - No pointer may be NULL unless its comment says so, or it stands for an array of length 0. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using) */
typedef struct rushlight_module rushlight_module;
typedef struct rushlight_value rushlight_value;
typedef struct rushlight_cancellation rushlight_cancellation;
typedef struct rushlight_bound_call rushlight_bound_call;
/* What a library of kernels defines, under a name of its own. */
typedef struct rushlight_kernels rushlight_kernels;

/* Treat any other number as a failure too. */
typedef int32_t rushlight_status;
enum {
  RUSHLIGHT_OK = 0,
  RUSHLIGHT_FAILED = 1,      /* a file could not be read or written, or the model refused its arguments or raised */
  RUSHLIGHT_MISUSE = 2,      /* a NULL pointer, a value of the wrong kind, or a tensor that cannot be */
  RUSHLIGHT_UNSUPPORTED = 3, /* a valid model that Rushlight cannot run */
  RUSHLIGHT_OUT_OF_MEMORY = 4,
  RUSHLIGHT_CANCELLED = 5
};

typedef int32_t rushlight_kind;
enum {
  RUSHLIGHT_OTHER = 0, /* can be printed and passed back */
  RUSHLIGHT_NONE = 1,
  RUSHLIGHT_BOOL = 2,
  RUSHLIGHT_INT = 3,
  RUSHLIGHT_FLOAT = 4,
  RUSHLIGHT_STRING = 5,
  RUSHLIGHT_TENSOR = 6,
  RUSHLIGHT_LIST = 7,
  RUSHLIGHT_TUPLE = 8,
  RUSHLIGHT_DICT = 9,
  RUSHLIGHT_MODULE = 10
};

/* The numbers are PyTorch's. */
typedef int32_t rushlight_dtype;
enum {
  RUSHLIGHT_DTYPE_UINT8 = 0,
  RUSHLIGHT_DTYPE_INT8 = 1,
  RUSHLIGHT_DTYPE_INT16 = 2,
  RUSHLIGHT_DTYPE_INT32 = 3,
  RUSHLIGHT_DTYPE_INT64 = 4,
  RUSHLIGHT_DTYPE_FLOAT16 = 5,
  RUSHLIGHT_DTYPE_FLOAT32 = 6,
  RUSHLIGHT_DTYPE_FLOAT64 = 7,
  RUSHLIGHT_DTYPE_COMPLEX64 = 9,
  RUSHLIGHT_DTYPE_COMPLEX128 = 10,
  RUSHLIGHT_DTYPE_BOOL = 11,
  RUSHLIGHT_DTYPE_BFLOAT16 = 15
};

/* Its pointers are good while the value's handle lives. Strides count elements. */
typedef struct rushlight_tensor_view {
  void* data;
  const int64_t* shape;
  const int64_t* strides;
  int32_t rank;
  rushlight_dtype dtype;
} rushlight_tensor_view;

/* The functions behind a custom operator. They borrow the handles that they get, and Rushlight frees those that they
 * store. Each place for one starts as NULL, which stands for None. */
typedef rushlight_status (*rushlight_operator_function)(void* context, rushlight_value* const* arguments, size_t count,
                                                        rushlight_value** result);
/* It has a gradient for each output, and stores one for each argument. */
typedef rushlight_status (*rushlight_operator_backward)(void* context, rushlight_value* const* arguments, size_t count,
                                                        rushlight_value* const* outputs,
                                                        rushlight_value* const* gradients, size_t output_count,
                                                        rushlight_value** argument_gradients);
/* NOLINTEND(modernize-use-using) */

/* DLPack's own types. Include dlpack.h, before or after this file, only if you look inside them. */
struct DLManagedTensor;
struct DLManagedTensorVersioned;

const char* rushlight_version(void);
/* The latest failure on this thread: its cause with the model's lines, and the name of its Python exception. Both are
 * good until the next failure on this thread, and empty before the first. */
const char* rushlight_last_error(void);
const char* rushlight_last_error_type(void);

int32_t rushlight_get_num_threads(void);
rushlight_status rushlight_set_num_threads(int32_t count);
/* Has the process draw the random numbers that it would after torch.manual_seed. */
void rushlight_manual_seed(int64_t seed);

/* GPUs. A device is "cpu", "cuda" or such as "cuda:1". A call puts its work in its thread's stream, and does not wait
 * for it. The stream is a cudaStream_t or CUstream. A thread starts with NULL, and none of the flags. */
enum {
  RUSHLIGHT_CUDA_TF32_PRODUCTS = 1,
  RUSHLIGHT_CUDA_NO_TF32_CONVOLUTIONS = 2,
  RUSHLIGHT_CUDA_DETERMINISTIC = 4,
  RUSHLIGHT_CUDA_NO_CAPTURES = 8 /* for a program in which another thread may call cudaDeviceSynchronize */
};
void rushlight_set_cuda_settings(void* stream, uint32_t flags);
rushlight_status rushlight_synchronize(const char* device);

/* Modules. Extra files are a dict from names to strings, and may be NULL. */
rushlight_status rushlight_load(const char* path, rushlight_module** module, rushlight_value** extra_files);
rushlight_status rushlight_load_on(const char* path, const char* device, rushlight_module** module,
                                   rushlight_value** extra_files);
rushlight_status rushlight_load_from_memory(const void* data, size_t size, rushlight_module** module,
                                            rushlight_value** extra_files);
rushlight_status rushlight_compile(const char* source, rushlight_module** module);
rushlight_status rushlight_module_clone(const rushlight_module* module, rushlight_module** clone);
/* A clone on the device. */
rushlight_status rushlight_module_to(const rushlight_module* module, const char* device, rushlight_module** moved);
rushlight_status rushlight_module_freeze(const rushlight_module* module, const char* const* preserved, size_t count,
                                         rushlight_module** frozen);
rushlight_status rushlight_module_save(const rushlight_module* module, const char* path,
                                       const rushlight_value* extra_files);
/* With NULL for the method, it runs forward together with the module's hooks. The result may be NULL. */
rushlight_status rushlight_module_run(const rushlight_module* module, const char* method,
                                      rushlight_value* const* arguments, size_t count, rushlight_value** result);
/* The same, followed by arguments that go by name. */
rushlight_status rushlight_module_run_with_keywords(const rushlight_module* module, const char* method,
                                                    rushlight_value* const* arguments, size_t count,
                                                    const char* const* names, rushlight_value* const* named,
                                                    size_t named_count, rushlight_value** result);
rushlight_status rushlight_module_attr(const rushlight_module* module, const char* name, rushlight_value** value);
rushlight_status rushlight_module_setattr(const rushlight_module* module, const char* name,
                                          const rushlight_value* value);
rushlight_status rushlight_module_train(const rushlight_module* module, int32_t on);
/* Both take NULL. */
void rushlight_module_free(rushlight_module* module);
void rushlight_value_free(rushlight_value* value);

/* Kernels that `rushlight build` has made: in a .so file, or in a library that the program is linked with. */
rushlight_status rushlight_load_kernels(const char* path);
rushlight_status rushlight_use_kernels(const rushlight_kernels* kernels);

/* A call for a loop with a deadline. Each run reads the arguments' memory, and writes the result's tensors to
 * `outputs`. Once it is warm, a run on one thread allocates nothing, takes no lock and makes no system call. */
rushlight_status rushlight_bound_call_new(const rushlight_module* module, const char* method,
                                          rushlight_value* const* arguments, size_t count,
                                          rushlight_value* const* outputs, size_t output_count,
                                          rushlight_bound_call** call);
rushlight_status rushlight_bound_call_run(rushlight_bound_call* call);
/* NULL if the last run was a warm one. Else why not, in words that follow "since it" and are good until the next run.
 */
const char* rushlight_bound_call_obstacle(const rushlight_bound_call* call);
/* It takes NULL. */
void rushlight_bound_call_free(rushlight_bound_call* call);

/* Custom operators. The backward and the context may be NULL. */
rushlight_status rushlight_register_operator(const char* schema, rushlight_operator_function function,
                                             rushlight_operator_backward backward, void* context);
/* For a function of yours to return. Gives RUSHLIGHT_FAILED, with the message as this thread's latest failure. */
rushlight_status rushlight_fail(const char* message);
rushlight_status rushlight_load_plugin(const char* path);
/* Rushlight does not define this. A plugin does, and registers its operators there. In C++ it may also throw. */
__attribute__((visibility("default"))) rushlight_status rushlight_plugin_init(void);

/* Stopping calls. The deadline lies `seconds` from now, and INFINITY sets none. */
rushlight_status rushlight_cancellation_new(double seconds, rushlight_cancellation** cancellation);
/* Gives what work(context) gives. The calls that it makes on this thread obey the cancellation. */
rushlight_status rushlight_cancellation_run(const rushlight_cancellation* cancellation,
                                            rushlight_status (*work)(void* context), void* context);
/* Safe on any thread, and in the handler of a signal. Both take NULL. */
void rushlight_cancellation_cancel(const rushlight_cancellation* cancellation);
void rushlight_cancellation_free(rushlight_cancellation* cancellation);

/* Making values. A string is copied, and may hold any bytes. */
rushlight_status rushlight_none(rushlight_value** value);
rushlight_status rushlight_bool(int32_t truth, rushlight_value** value);
rushlight_status rushlight_int(int64_t number, rushlight_value** value);
rushlight_status rushlight_float(double number, rushlight_value** value);
rushlight_status rushlight_string(const char* text, size_t size, rushlight_value** value);
rushlight_status rushlight_list(rushlight_value* const* items, size_t count, rushlight_value** value);
rushlight_status rushlight_tuple(rushlight_value* const* items, size_t count, rushlight_value** value);
rushlight_status rushlight_dict(rushlight_value* const* keys, rushlight_value* const* items, size_t count,
                                rushlight_value** value);

/* Reading values. The kind of NULL is RUSHLIGHT_OTHER. */
rushlight_kind rushlight_value_kind(const rushlight_value* value);
rushlight_status rushlight_value_to_bool(const rushlight_value* value, int32_t* truth);
rushlight_status rushlight_value_to_int(const rushlight_value* value, int64_t* number);
rushlight_status rushlight_value_to_float(const rushlight_value* value, double* number);
/* The text ends with a zero byte, and is good while the handle lives. The size may be NULL. */
rushlight_status rushlight_value_to_string(const rushlight_value* value, const char** text, size_t* size);
/* Of a list, a tuple or a dict. The next two take that count, and fill their arrays with new handles. */
rushlight_status rushlight_value_length(const rushlight_value* value, size_t* count);
rushlight_status rushlight_value_items(const rushlight_value* value, rushlight_value** items, size_t count);
rushlight_status rushlight_value_entries(const rushlight_value* value, rushlight_value** keys, rushlight_value** items,
                                         size_t count);
/* A string that shows the value as Python would. */
rushlight_status rushlight_value_repr(const rushlight_value* value, rushlight_value** text);

/* Contiguous, on the CPU, and filled with zeros. */
rushlight_status rushlight_tensor_zeros(rushlight_dtype dtype, int32_t rank, const int64_t* shape,
                                        rushlight_value** tensor);
/* A tensor over the caller's memory, with no copy; contiguous if the strides are NULL. A model may write to it, keep it
 * or return a view of it. If this succeeds, release(context) is called, on any thread, once nothing needs the memory.
 * Both may be NULL. */
rushlight_status rushlight_tensor_from_memory(void* data, rushlight_dtype dtype, int32_t rank, const int64_t* shape,
                                              const int64_t* strides, void (*release)(void* context), void* context,
                                              rushlight_value** tensor);
/* The same for memory on a device. On a GPU, work that needs the memory may still be in the stream at its release. */
rushlight_status rushlight_tensor_from_device_memory(const char* device, void* data, rushlight_dtype dtype,
                                                     int32_t rank, const int64_t* shape, const int64_t* strides,
                                                     void (*release)(void* context), void* context,
                                                     rushlight_value** tensor);
/* The same memory if the tensor is there, or else a copy. One to the CPU waits for the GPU. */
rushlight_status rushlight_tensor_to(const rushlight_value* tensor, const char* device, rushlight_value** moved);
/* The index of the GPU that holds its data, or -1 for the CPU. */
rushlight_status rushlight_tensor_get_device(const rushlight_value* tensor, int32_t* index);
/* The same memory if the tensor is contiguous, or else a copy that is. */
rushlight_status rushlight_tensor_contiguous(const rushlight_value* tensor, rushlight_value** contiguous);
rushlight_status rushlight_tensor_get_view(const rushlight_value* tensor, rushlight_tensor_view* view);

/* Gradients. A call that is given a tensor which requires grad records how its results depend on that. */
rushlight_status rushlight_tensor_set_requires_grad(const rushlight_value* tensor, int32_t on);
rushlight_status rushlight_tensor_detach(const rushlight_value* tensor, rushlight_value** detached);
/* What a model's own calls of backward() have added up for it, or None. */
rushlight_status rushlight_tensor_get_grad(const rushlight_value* tensor, rushlight_value** gradient);
/* Fills `gradients` with that of the sum of `output` for each input. The weights of the sum may be NULL, for ones. */
rushlight_status rushlight_grad(const rushlight_value* output, const rushlight_value* weights, int32_t retain_graph,
                                rushlight_value* const* inputs, size_t count, rushlight_value** gradients);

/* DLPack, with no copy. On success, `from` takes over the DLPack tensor, and calls its deleter once nothing needs it.
 * The caller calls the deleter of what `to` gives. The legacy forms are for versions of DLPack before 1.0. */
rushlight_status rushlight_tensor_from_dlpack(struct DLManagedTensorVersioned* managed, rushlight_value** tensor);
rushlight_status rushlight_tensor_to_dlpack(const rushlight_value* tensor, struct DLManagedTensorVersioned** managed);
rushlight_status rushlight_tensor_from_legacy_dlpack(struct DLManagedTensor* managed, rushlight_value** tensor);
rushlight_status rushlight_tensor_to_legacy_dlpack(const rushlight_value* tensor, struct DLManagedTensor** managed);

#ifdef __cplusplus
}
#endif

#endif
