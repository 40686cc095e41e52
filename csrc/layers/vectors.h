// This file compiles one plain loop for several instruction sets, and chooses one at run time.
#pragma once

#include <atomic>

namespace salient {

// No vector may be wider than this. Tests lower it, to see that every path gives the same bits.
inline std::atomic<int> most_vector_bits = 512;

#ifdef __x86_64__
template <typename Work>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"),
  gnu::flatten]] void with_avx512(const Work& work) {
  work();
}

template <typename Work>
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(const Work& work) {
  work();
}
#endif

// Calls work(), with all that it calls inlined and vectorised for this processor.
template <typename Work>
void vectorised(const Work& work) {
#ifdef __x86_64__
  if (most_vector_bits >= 512 && __builtin_cpu_supports("avx512bw")) return with_avx512(work);
  if (most_vector_bits >= 256 && __builtin_cpu_supports("avx2")) return with_avx2(work);
#endif
  work();
}

}  // namespace salient
