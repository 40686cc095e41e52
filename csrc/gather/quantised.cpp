#include "gather/quantised.h"

#include <algorithm>

#include "halves.h"
#include "parallel.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace salient {
namespace {

constexpr int64_t kRowsPerTask = 1 << 14;

struct Columns {
  const float* shifts;
  const float* scales;
  int64_t width;
};

void restore_portably(Columns columns, const int8_t* codes, uint16_t* out, int64_t rows) {
  for (; rows > 0; --rows) {
    for (int64_t i = 0; i < columns.width; ++i) {
      *out++ = to_float16((static_cast<float>(*codes++) + columns.shifts[i]) * columns.scales[i]);
    }
  }
}

#ifdef __x86_64__
constexpr int64_t kLanes = 8;

// Rows must be at least kLanes wide. A row's last step overlaps the one before it.
[[gnu::target("avx2,f16c")]] void restore_with_f16c(Columns columns, const int8_t* codes,
                                                    uint16_t* out, int64_t rows) {
  for (; rows > 0; --rows, codes += columns.width, out += columns.width) {
    for (int64_t step = 0; step < columns.width; step += kLanes) {
      const int64_t i = std::min(step, columns.width - kLanes);
      const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(codes + i));
      __m256 values = _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes));
      values = _mm256_add_ps(values, _mm256_loadu_ps(columns.shifts + i));
      values = _mm256_mul_ps(values, _mm256_loadu_ps(columns.scales + i));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i),
                       _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    }
  }
}
#endif

}  // namespace

void restore_rows(std::span<const int8_t> codes, std::span<const float> shifts,
                  std::span<const float> scales, std::span<uint16_t> out, int threads) {
  const Columns columns{shifts.data(), scales.data(), std::ssize(shifts)};
  if (columns.width == 0) return;
  auto restore = restore_portably;
#ifdef __x86_64__
  // Every processor with AVX2 has F16C, which older compilers cannot ask for.
  if (columns.width >= kLanes && __builtin_cpu_supports("avx2")) restore = restore_with_f16c;
#endif
  parallel_blocks(std::ssize(codes) / columns.width, kRowsPerTask, threads,
                  [&](int64_t begin, int64_t end) {
                    const int64_t first = begin * columns.width;
                    restore(columns, codes.data() + first, out.data() + first, end - begin);
                  });
}

}  // namespace salient
