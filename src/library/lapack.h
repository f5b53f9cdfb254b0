#pragma once

#include <cstddef>
#include <cstdint>

// The routines that we take from LAPACK. Fortran passes every argument by address, and the length of each text last.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

void dpotrf_(const char* triangle, const int32_t& n, double* a, const int32_t& a_step, int32_t& status, size_t);
void dgeqrf_(const int32_t& m, const int32_t& n, double* a, const int32_t& a_step, double* reflectors, double* work,
             const int32_t& work_size, int32_t& status);
void dorgqr_(const int32_t& m, const int32_t& n, const int32_t& k, double* a, const int32_t& a_step,
             const double* reflectors, double* work, const int32_t& work_size, int32_t& status);
void dgesdd_(const char* job, const int32_t& m, const int32_t& n, double* a, const int32_t& a_step, double* values,
             double* u, const int32_t& u_step, double* vh, const int32_t& vh_step, double* work,
             const int32_t& work_size, int32_t* integers, int32_t& status, size_t);
void dsyevd_(const char* job, const char* triangle, const int32_t& n, double* a, const int32_t& a_step, double* values,
             double* work, const int32_t& work_size, int32_t* integers, const int32_t& integer_count, int32_t& status,
             size_t, size_t);
void dgeev_(const char* left_job, const char* right_job, const int32_t& n, double* a, const int32_t& a_step,
            double* real_parts, double* imaginary_parts, double* left, const int32_t& left_step, double* right,
            const int32_t& right_step, double* work, const int32_t& work_size, int32_t& status, size_t, size_t);
void dgelsy_(const int32_t& m, const int32_t& n, const int32_t& sides, double* a, const int32_t& a_step, double* b,
             const int32_t& b_step, int32_t* pivots, const double& least_ratio, int32_t& rank, double* work,
             const int32_t& work_size, int32_t& status);

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
