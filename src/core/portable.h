#pragma once

/// Marks logic that is written once, and that the C++ compiler builds for the host and nvcc for a GPU.
/// `constexpr` functions are so without it.
#ifdef __CUDACC__
#define BATCHTREE_PORTABLE __device__ inline
/// Before a loop whose unrolling would only cost registers and time to compile.
#define BATCHTREE_ROLLED _Pragma("unroll 1")
#else
#define BATCHTREE_PORTABLE inline
#define BATCHTREE_ROLLED
#endif
