#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>

#include "column.h"
#include "index/csc.h"
#include "layers/dropout.h"
#include "layers/matrix.h"

namespace salient {

// Target t has the sources from bounds[t] up to bounds[t + 1]. Without bounds, none has any.
struct Neighbors {
  Ids sources;
  Ids bounds;

  Range edges_into(int64_t target) const {
    if (bounds.empty()) return {0, 0};
    const Range range{bounds[target], bounds[target + 1]};
    if (range.begin < 0 || range.end < range.begin || range.end > sources.size()) [[unlikely]] {
      throw std::invalid_argument("A target's edges lie outside the list of edges.");
    }
    return range;
  }

  // Prefetches the source's row of an edge that comes a little after `edge`.
  [[gnu::always_inline]] void prefetch(const Matrix& x, int64_t edge) const {
    constexpr int64_t kLookahead = 12;
    if (edge + kLookahead < sources.size()) x.prefetch(sources[edge + kLookahead]);
  }
};

// An activation is a ReLU, which is leaky if it has a slope, followed by dropout.
struct Activation {
  float slope = 0;
  Dropout dropout;
  Ids row_ids;  // Each row's number in the dropout mask. Empty if that is its position.

  uint32_t key_of(int64_t row) const {
    if (row_ids.empty()) return dropout.key_of(row);
    check_row(row, row_ids.size());
    return dropout.key_of(row_ids[row]);
  }
};

struct Aggregation {
  Matrix x;
  Neighbors neighbors;
  std::span<const float> weights;  // There is a weight for each edge, or none at all.
  bool is_mean = false;
  Matrix added;  // Its row t, if it has one, is added to target t's result.
  // Applies to the rows of `x` and `added` as they are read. Given a gate, each result is instead
  // multiplied by its derivative at that row of the gate, which is the backward pass.
  std::optional<Activation> activation;
  std::optional<Matrix> gate;
};

// Gives each row of `out` the sum over its sources, in float32 and in the order of the edges. So
// the result depends on neither the processor nor the number of threads.
void aggregate(const Aggregation& job, const MutableMatrix& out, int threads);

}  // namespace salient
