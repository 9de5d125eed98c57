#pragma once

/// Marks logic that is written once, and that the C++ compiler builds for the host and nvcc for a GPU.
/// `constexpr` functions need no mark.
#ifdef __CUDACC__
#define BATCHTREE_PORTABLE __device__ inline
/// Put this before a loop whose unrolling would only cost registers and compile time.
#define BATCHTREE_ROLLED _Pragma("unroll 1")
#else
#define BATCHTREE_PORTABLE inline
#define BATCHTREE_ROLLED
#endif
