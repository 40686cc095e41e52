// This file converts float16 and bfloat16. Narrowing rounds to nearest, ties to even. Nothing
// branches, so that loops over these functions vectorise.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace salient {

inline constexpr uint32_t kExponentGap = (127 - 15) << 23;

inline uint16_t to_float16(float value) {
  constexpr uint32_t kInfinity = 0x7c00, kNotANumber = 0x7e00;
  const float size = std::abs(value);
  const auto bits = std::bit_cast<uint32_t>(size);
  // The last place of the float 0.5 equals that of a subnormal float16, so adding 0.5 rounds.
  const uint32_t subnormal = std::bit_cast<uint32_t>(size + 0.5f) - std::bit_cast<uint32_t>(0.5f);
  const uint32_t normal = (bits - kExponentGap + 0xfff + ((bits >> 13) & 1)) >> 13;
  uint32_t half = size < 0x1p-14f ? subnormal : normal;
  half = size < 0x1p16f ? half : kInfinity;
  half = size == size ? half : kNotANumber;
  return static_cast<uint16_t>(half | ((std::bit_cast<uint32_t>(value) >> 16) & 0x8000));
}

inline float from_float16(uint16_t half) {
  const uint32_t size = half & 0x7fffu;
  const auto subnormal =
      std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(size)) * 0x1p-24f);
  const uint32_t normal = (size << 13) + (size < 0x7c00 ? kExponentGap : 2 * kExponentGap);
  return std::bit_cast<float>((size < 0x400 ? subnormal : normal) | ((half & 0x8000u) << 16));
}

inline uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return static_cast<uint16_t>(value == value ? rounded : 0x7fc0);
}

inline float from_bfloat16(uint16_t half) { return std::bit_cast<float>(uint32_t{half} << 16); }

}  // namespace salient
