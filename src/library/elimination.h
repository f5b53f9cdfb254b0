#pragma once

#include "library/matrix.h"

// Gauss's elimination with row pivoting. LAPACK's takes ten times as long on the tiny matrices that come in batches.
namespace rl {

// Replaces `a`, which lies column by column with no gaps, by its factors. Step k exchanged row k with the one that
// pivots[k] counts from 1. Gives the first pivot that is zero, counted from 1, or else 0.
template <class Real>
int64_t factorize_lu(const MatrixOf<Real>& a, Real* pivots);
// Makes the exchanges of those steps, or undoes them.
template <class Real>
void exchange_rows(const MatrixOf<Real>& x, const Real* pivots, int64_t begin, int64_t end, bool undoes = false);
// b becomes the solution, for the square matrix that had these factors or for its transpose.
template <class Real>
void solve_with_lu(const MatrixOf<Real>& factors, const Real* pivots, bool transposes, const MatrixOf<Real>& b);
// `x` lies column by column with no gaps.
template <class Real>
void invert_with_lu(const MatrixOf<Real>& factors, const Real* pivots, const MatrixOf<Real>& x);

}  // namespace rl
