// This file reads and writes rows of numbers in any of four encodings as floats.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "column.h"
#include "gather/gather.h"
#include "halves.h"

namespace salient {

enum class Encoding { kFloat32, kFloat16, kBfloat16, kInt8 };

// A matrix borrows its data. Each row is contiguous, but need not be aligned.
template <typename Byte>
struct BasicMatrix {
  Byte* data = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t stride = 0;  // The stride is in bytes.
  int64_t item_bytes = 0;
  Encoding encoding = Encoding::kFloat32;
  const float* scales = nullptr;  // For int8: each column's shift, then each column's scale.

  BasicMatrix columns(int64_t first, int64_t count) const {
    return {data + first * item_bytes, rows, count, stride, item_bytes, encoding};
  }

  // Checks that the row is in range, and calls take(column, value) along it.
  template <typename Take>
  void read(int64_t row, const Take& take) const {
    check_row(row, rows);
    const float *shifts = scales, *factors = scales == nullptr ? nullptr : scales + width;
    switch (encoding) {
      case Encoding::kFloat32:
        return each<float>(row, take);
      case Encoding::kFloat16:
        return each<uint16_t>(row, [&](int64_t i, uint16_t bits) { take(i, from_float16(bits)); });
      case Encoding::kBfloat16:
        return each<uint16_t>(row, [&](int64_t i, uint16_t bits) { take(i, from_bfloat16(bits)); });
      case Encoding::kInt8:  // Values are rounded to float16, as in `restore_rows`.
        return each<int8_t>(row, [&](int64_t i, int8_t code) {
          take(i, from_float16(to_float16((static_cast<float>(code) + shifts[i]) * factors[i])));
        });
    }
  }

  void write(int64_t row, const float* values) const {
    switch (encoding) {
      case Encoding::kFloat16:
        return fill(row, [&](int64_t i) { return to_float16(values[i]); });
      case Encoding::kBfloat16:
        return fill(row, [&](int64_t i) { return to_bfloat16(values[i]); });
      default:
        return fill(row, [&](int64_t i) { return values[i]; });
    }
  }

  // This is always inlined, since GCC drops calls to a function that only prefetches.
  [[gnu::always_inline]] void prefetch(int64_t row) const {
    if (!in_range(row, rows) || width == 0) return;
    const std::byte* start = data + row * stride;
    const int64_t bytes = std::min(width * item_bytes, kMostPrefetchedBytes);
    for (int64_t at = 0; at < bytes; at += kCacheLineBytes) __builtin_prefetch(start + at);
    __builtin_prefetch(start + bytes - 1);
  }

 private:
  static constexpr int64_t kCacheLineBytes = 64, kMostPrefetchedBytes = 1024;

  template <typename Stored, typename Take>
  void each(int64_t row, const Take& take) const {
    const std::byte* start = data + row * stride;
    for (int64_t i = 0, count = width; i < count; ++i) {
      Stored value;
      std::memcpy(&value, start + i * int64_t{sizeof value}, sizeof value);
      take(i, value);
    }
  }

  template <typename Give>
  void fill(int64_t row, const Give& give) const {
    auto* __restrict start = reinterpret_cast<decltype(give(0))*>(data + row * stride);
    for (int64_t i = 0, count = width; i < count; ++i) start[i] = give(i);
  }
};

using Matrix = BasicMatrix<const std::byte>;
using MutableMatrix = BasicMatrix<std::byte>;  // It must be aligned, and is never int8.

// This holds rows of floats to work in, each padded with zeros to whole cache lines.
class Scratch {
 public:
  Scratch(int64_t rows, int64_t width)
      : lines_per_row_((width + kFloatsPerLine - 1) / kFloatsPerLine),
        lines_(static_cast<size_t>(rows * lines_per_row_)) {}

  float* operator[](int64_t row) {
    return reinterpret_cast<float*>(lines_.data() + row * lines_per_row_);
  }

 private:
  static constexpr int64_t kFloatsPerLine = 16;
  struct alignas(64) Line {
    float values[kFloatsPerLine];
  };

  int64_t lines_per_row_;
  std::vector<Line> lines_;
};

// Returns the dot product of two rows of scratch. It adds in a fixed number of lanes, so that every
// instruction set adds in the same order.
inline float dot(const float* left, const float* right, int64_t size) {
  // The lanes make up two vectors, since with AVX2 a wider one would be kept in memory.
  constexpr int64_t kLanes = 8;
  using Lanes [[gnu::vector_size(kLanes * sizeof(float))]] = float;
  Lanes low = {}, high = {};
  const auto add_products = [&](int64_t first, Lanes& totals) {
    Lanes a, b;
    std::memcpy(&a, left + first, sizeof a);
    std::memcpy(&b, right + first, sizeof b);
    totals += a * b;
  };
  for (int64_t i = 0; i < size; i += 2 * kLanes) {  // Rows of scratch are padded with zeros.
    add_products(i, low);
    add_products(i + kLanes, high);
  }
  float total = 0;
  for (int i = 0; i < 4; ++i) total += (low[i] + low[i + 4]) + (high[i] + high[i + 4]);
  return total;
}

}  // namespace salient
