#pragma once

#include "library/matrix.h"

// Gauss's elimination with row pivoting. LAPACK's takes ten times as long on the tiny matrices that come in batches.
namespace rl {

// Replaces `a`, which lies column by column with no gaps, by its factors. Step k exchanged row k with the one that
// pivots[k] counts from 1. Gives the first pivot that is zero, counted from 1, or else 0.
int64_t factorize_lu(const Matrix& a, double* pivots);
// Makes the exchanges of those steps, or undoes them.
void exchange_rows(const Matrix& x, const double* pivots, int64_t begin, int64_t end, bool undoes = false);
// b becomes the solution, for the square matrix that had these factors or for its transpose.
void solve_with_lu(const Matrix& factors, const double* pivots, bool transposes, const Matrix& b);

}  // namespace rl
