/* For test_real_time.py: runs a model on one [1, 48] row, and counts the allocations, locks and system calls of 100
 * warm runs. Its own malloc and locks come before the C library's, and a filter turns each system call into a signal.
 *
 *   count_calls MODEL bound|plain|control */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <rushlight/rushlight_c.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

extern const rushlight_kernels counted;
static volatile int allocations, locks, system_calls;

/* The names have no prototypes here, so each takes as many arguments as any needs. */
#define COUNTED(name, count)                                  \
  long counted_##name(long a, long b, long c) __asm__(#name); \
  long counted_##name(long a, long b, long c) {               \
    static long (*real)(long, long, long);                    \
    if (!real) *(void**)&real = dlsym(RTLD_NEXT, #name);      \
    ++(count);                                                \
    return real(a, b, c);                                     \
  }
COUNTED(malloc, allocations)
COUNTED(realloc, allocations)
COUNTED(aligned_alloc, allocations)
COUNTED(posix_memalign, allocations)
COUNTED(pthread_mutex_lock, locks)
COUNTED(pthread_mutex_trylock, locks)
COUNTED(pthread_rwlock_rdlock, locks)
COUNTED(pthread_rwlock_wrlock, locks)
COUNTED(pthread_spin_lock, locks)

static void on_system_call(int signal) { system_calls += signal == SIGSYS; }

static int trap_system_calls(void) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 5, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 4, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 0, 2),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, STDOUT_FILENO, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog program = {sizeof(filter) / sizeof(filter[0]), filter};
  signal(SIGSYS, on_system_call);
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int main(int count, char** words) {
  enum { kWarmUps = 10, kRuns = 100 };
  static float given[48], taken[12];
  const int64_t given_shape[] = {1, 48}, taken_shape[] = {1, 12};
  rushlight_module* model = NULL;
  rushlight_value *input = NULL, *output = NULL;
  rushlight_bound_call* call = NULL;
  if (count != 3) return 2;
  int failed =
      rushlight_set_num_threads(1) || rushlight_use_kernels(&counted) || rushlight_load(words[1], &model, NULL) ||
      rushlight_tensor_from_memory(given, RUSHLIGHT_DTYPE_FLOAT32, 2, given_shape, NULL, NULL, NULL, &input) ||
      rushlight_tensor_from_memory(taken, RUSHLIGHT_DTYPE_FLOAT32, 2, taken_shape, NULL, NULL, NULL, &output) ||
      rushlight_bound_call_new(model, NULL, &input, 1, &output, 1, &call);
  const int is_bound = strcmp(words[2], "plain") != 0;
  for (int run = 0; run < kWarmUps + kRuns && !failed; ++run) {
    if (run == kWarmUps) {
      failed = trap_system_calls();
      allocations = locks = 0;
      if (strcmp(words[2], "control") == 0) getppid();
    }
    given[run % 48] += 0.125F;
    failed |= is_bound ? rushlight_bound_call_run(call) : rushlight_module_run(model, NULL, &input, 1, NULL);
  }
  char text[1024];
  const char* obstacle = rushlight_bound_call_obstacle(call);
  const int size = snprintf(text, sizeof(text), "%d %d %d %.9g %s\n", allocations, locks, system_calls, taken[11],
                            failed     ? rushlight_last_error()
                            : obstacle ? obstacle
                                       : "warm");
  _exit(write(STDOUT_FILENO, text, size) != size || failed);
}
