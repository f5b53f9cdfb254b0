#pragma once

#include <cstddef>
#include <cstdint>

// The routines that we take from LAPACK. Fortran passes every argument by address, and the length of each text last.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define RL_LAPACK(letter, Real)                                                                                     \
  void letter##potrf_(const char* triangle, const int32_t& n, Real* a, const int32_t& a_step, int32_t& status,      \
                      size_t);                                                                                      \
  void letter##geqrf_(const int32_t& m, const int32_t& n, Real* a, const int32_t& a_step, Real* reflectors,         \
                      Real* work, const int32_t& work_size, int32_t& status);                                       \
  void letter##orgqr_(const int32_t& m, const int32_t& n, const int32_t& k, Real* a, const int32_t& a_step,         \
                      const Real* reflectors, Real* work, const int32_t& work_size, int32_t& status);               \
  void letter##gesdd_(const char* job, const int32_t& m, const int32_t& n, Real* a, const int32_t& a_step,          \
                      Real* values, Real* u, const int32_t& u_step, Real* vh, const int32_t& vh_step, Real* work,   \
                      const int32_t& work_size, int32_t* integers, int32_t& status, size_t);                        \
  void letter##syevd_(const char* job, const char* triangle, const int32_t& n, Real* a, const int32_t& a_step,      \
                      Real* values, Real* work, const int32_t& work_size, int32_t* integers,                        \
                      const int32_t& integer_count, int32_t& status, size_t, size_t);                               \
  void letter##geev_(const char* left_job, const char* right_job, const int32_t& n, Real* a, const int32_t& a_step, \
                     Real* real_parts, Real* imaginary_parts, Real* left, const int32_t& left_step, Real* right,    \
                     const int32_t& right_step, Real* work, const int32_t& work_size, int32_t& status, size_t,      \
                     size_t);
// NOLINTEND(bugprone-macro-parentheses)
RL_LAPACK(s, float)
RL_LAPACK(d, double)
#undef RL_LAPACK

void dgelsy_(const int32_t& m, const int32_t& n, const int32_t& sides, double* a, const int32_t& a_step, double* b,
             const int32_t& b_step, int32_t* pivots, const double& least_ratio, int32_t& rank, double* work,
             const int32_t& work_size, int32_t& status);

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
