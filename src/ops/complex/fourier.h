#pragma once

#include "graph/tensor.h"

// Discrete Fourier transforms of rows, with no scaling. Any length costs O(n log n).
namespace rl {

// Whether fourier() also takes [matrices, length, columns, 2], and goes down those columns.
bool suits_columns(int64_t length, int64_t columns);
// Pairs [rows, length, 2], to the same.
Tensor fourier(const Tensor& pairs, bool is_inverse);
// Real signals [rows, length], to the half of their spectra that says everything: [rows, length / 2 + 1, 2].
Tensor to_half_spectrum(const Tensor& signals);
// The inverse transform of the whole spectra that such halves stand for.
Tensor from_half_spectrum(const Tensor& pairs, int64_t length);
// For [count, 2] pairs of a real signal's spectrum: whether each is an imaginary part that must be zero.
Tensor is_always_zero(int64_t count, int64_t length);

}  // namespace rl
