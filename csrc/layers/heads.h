// This file sums over edges with a weight for each edge and head, as attention does.
//
// A matrix here either has a group of columns for each head, side by side, or is as wide as one
// group, which all heads then share.
#pragma once

#include <span>

#include "layers/aggregation.h"

namespace salient {

struct HeadWeights {
  int64_t heads = 0;
  std::span<const float> values;  // A row for each edge, and a column for each head.
  Ids order;  // This maps each edge to its row of `values`, or is empty if they are in order.
};

// Gives each row of `out` each head's weighted sum over its sources. Heads that share the columns
// of `out` are added up.
void sum_by_head(const Matrix& x, const Neighbors& neighbors, const HeadWeights& weights,
                 const MutableMatrix& out, int threads);

// Gives each edge and head the dot product of the source's row of `x` and the target's row of `y`.
// If `y` is the `grad_output` of `sum_by_head`, this is the gradient of the weights.
void dot_by_head(const Matrix& x, Ids sources, const Matrix& y, Ids targets, int64_t heads,
                 std::span<float> out, int threads);

}  // namespace salient
