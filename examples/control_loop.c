/* Runs a policy a thousand times a second, from one static file that holds the runtime, the model and its kernels.
 *
 *   python control_loop.py policy.pt
 *   cmake -S . -B build -DPOLICY=$PWD/policy.pt -DRushlight_DIR="$(python -m rushlight --cmake-dir)"
 *   cmake --build build --target control_loop
 *   build/control_loop [STEPS] */

#define _POSIX_C_SOURCE 200809L

#include <rushlight/rushlight_c.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kReadings = 48, kJoints = 12, kPeriodNs = 1000000, kSecondNs = 1000000000, kMostWarmUps = 20 };

/* CMakeLists.txt builds these, and says where the model is. */
extern const rushlight_kernels policy_kernels;
extern const char policy_start[], policy_end[];
__asm__(".pushsection .rodata\npolicy_start: .incbin \"" POLICY_FILE "\"\npolicy_end:\n.popsection");

static float readings[kReadings];
static float torques[kJoints];

static void check(rushlight_status status) {
  if (status == RUSHLIGHT_OK) return;
  fprintf(stderr, "%s\n", rushlight_last_error());
  exit(1);
}

static rushlight_value* row_over(float* data, int64_t count) {
  const int64_t shape[] = {1, count};
  rushlight_value* row = NULL;
  check(rushlight_tensor_from_memory(data, RUSHLIGHT_DTYPE_FLOAT32, 2, shape, NULL, NULL, NULL, &row));
  return row;
}

/* In place of a robot: each joint is a damped spring, whose angle and speed are read. */
static void move_robot(void) {
  for (int joint = 0; joint < kJoints; ++joint) {
    float* angle = &readings[joint];
    float* speed = &readings[kJoints + joint];
    *speed += 0.001F * (20 * torques[joint] - 50 * *angle - 5 * *speed);
    *angle += 0.001F * *speed;
  }
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

int main(int count, char** words) {
  const long steps = count > 1 ? strtol(words[1], NULL, 10) : 5000;
  rushlight_module* policy = NULL;
  check(rushlight_set_num_threads(1));
  check(rushlight_use_kernels(&policy_kernels));
  check(rushlight_load_from_memory(policy_start, (size_t)(policy_end - policy_start), &policy, NULL));

  rushlight_value* input = row_over(readings, kReadings);
  rushlight_value* output = row_over(torques, kJoints);
  rushlight_bound_call* step = NULL;
  check(rushlight_bound_call_new(policy, "forward", &input, 1, &output, 1, &step));
  /* The first runs plan the call. They are real ones, so the policy's memory starts from the robot at rest. */
  int warm_ups = 0;
  for (; rushlight_bound_call_obstacle(step) && warm_ups < kMostWarmUps; ++warm_ups)
    check(rushlight_bound_call_run(step));
  if (rushlight_bound_call_obstacle(step)) {
    fprintf(stderr, "the policy cannot run in real time, since it %s\n", rushlight_bound_call_obstacle(step));
    return 1;
  }

  double longest = 0;
  struct timespec due;
  clock_gettime(CLOCK_MONOTONIC, &due);
  for (long done = 0; done < steps; ++done) {
    const double start = microseconds();
    check(rushlight_bound_call_run(step));
    const double taken = microseconds() - start;
    if (taken > longest) longest = taken;
    move_robot();
    due.tv_sec += (due.tv_nsec + kPeriodNs) / kSecondNs;
    due.tv_nsec = (due.tv_nsec + kPeriodNs) % kSecondNs;
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
  }
  printf("after %d runs to warm up, the first joint is at %f, and the longest step took %.0f us\n", warm_ups,
         readings[0], longest);

  rushlight_bound_call_free(step);
  rushlight_value_free(output);
  rushlight_value_free(input);
  rushlight_module_free(policy);
  return 0;
}
