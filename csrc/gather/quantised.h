#pragma once

#include <cstdint>
#include <span>

namespace salient {

// Writes float16((code + shift) * scale), computed in float32, for rows as wide as `shifts` and
// `scales`. `out` holds the bits of as many values as there are codes.
void restore_rows(std::span<const int8_t> codes, std::span<const float> shifts,
                  std::span<const float> scales, std::span<uint16_t> out, int threads);

}  // namespace salient
