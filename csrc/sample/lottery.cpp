#include "sample/lottery.h"

#include <algorithm>
#include <bit>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace salient {

#ifdef __x86_64__
namespace {

constexpr int64_t kLanes = 8, kBlock = 32;
using Lanes [[gnu::vector_size(32)]] = uint32_t;
using SignedLanes [[gnu::vector_size(32)]] = int32_t;

}  // namespace

// Reads whole blocks, and so up to kBlock sources past the candidates.
[[gnu::target("avx2")]] int64_t Lottery::shortlist_with_avx2(const std::byte* sources,
                                                             Range candidates, uint32_t limit,
                                                             int64_t* out) const {
  int64_t count = 0;
  for (int64_t first = candidates.begin; first < candidates.end; first += 2 * kBlock) {
    const int64_t size = std::min(2 * kBlock, candidates.end - first);
    uint64_t listed = 0, rising = 0;
    for (int64_t i = 0; i < (size > kBlock ? 2 * kBlock : kBlock); i += kLanes) {
      SignedLanes these, next;
      std::memcpy(&these, sources + (first + i) * 4, sizeof these);
      std::memcpy(&next, sources + (first + i + 1) * 4, sizeof next);
      auto leads = reinterpret_cast<Lanes>(these);
      scramble(leads, salt_);
      listed |= static_cast<uint64_t>(_mm256_movemask_ps(reinterpret_cast<__m256>(leads <= limit)))
                << i;
      rising |= static_cast<uint64_t>(_mm256_movemask_ps(reinterpret_cast<__m256>(these < next)))
                << i;
    }
    const uint64_t within = ~uint64_t{0} >> (64 - size);
    if (~rising & (first + size == candidates.end ? within >> 1 : within)) return 0;
    for (listed &= within; listed != 0; listed &= listed - 1) {
      out[count++] = first + std::countr_zero(listed);
    }
  }
  return count;
}
#endif

int64_t Lottery::shortlist(Ids sources, Range candidates, uint32_t limit, int64_t* out) const {
#ifdef __x86_64__
  const std::byte* packed = sources.packed_narrow();
  if (packed && candidates.end + kBlock <= sources.size() && __builtin_cpu_supports("avx2")) {
    return shortlist_with_avx2(packed, candidates, limit, out);
  }
#endif
  return shortlist<Range>(sources, candidates, limit, out);
}

}  // namespace salient
