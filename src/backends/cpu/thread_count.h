#pragma once

namespace rl {

// What OMP_NUM_THREADS or torch.set_num_threads has set. Otherwise their default, within the process's CPU quota.
int thread_count_of_process();

// OpenMP sets itself up on its first use, and may register handlers for a fork then.
void initialize_openmp();

}  // namespace rl
