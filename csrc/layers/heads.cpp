#include "layers/heads.h"

#include <algorithm>

#include "layers/vectors.h"
#include "parallel.h"

namespace salient {
namespace {

constexpr int64_t kTargetsPerTask = 256, kEdgesPerTask = 4096;

// Returns the width of one head's columns.
int64_t head_width(int64_t heads, int64_t first, int64_t second) {
  const int64_t width = heads > 0 ? std::max(first, second) / heads : 0;
  const auto fits = [&](int64_t columns) { return columns == width || columns == heads * width; };
  if (heads <= 0 || !fits(first) || !fits(second)) {
    throw std::invalid_argument("The widths of the matrices do not match the number of heads.");
  }
  return width;
}

void read_row(const Matrix& from, int64_t row, float* __restrict to) {
  from.read(row, [=](int64_t i, float value) { to[i] = value; });
}

void add_scaled(const float* __restrict values, float weight, float* __restrict sums,
                int64_t size) {
  for (int64_t i = 0; i < size; ++i) sums[i] += weight * values[i];
}

// Reads each head's columns of a row, or the shared ones once, into rows of scratch.
void read_heads(const Matrix& from, int64_t row, int64_t width, Scratch& to) {
  for (int64_t head = 0; head * width < from.width; ++head) {
    read_row(from.columns(head * width, width), row, to[head]);
  }
}

}  // namespace

void sum_by_head(const Matrix& x, const Neighbors& neighbors, const HeadWeights& weights,
                 const MutableMatrix& out, int threads) {
  const int64_t heads = weights.heads, edges = neighbors.sources.size();
  const int64_t width = head_width(heads, x.width, out.width);
  const bool fits = neighbors.bounds.size() == out.rows + 1 &&
                    std::ssize(weights.values) == edges * heads &&
                    (weights.order.empty() || weights.order.size() == edges);
  if (!fits) throw std::invalid_argument("The weights or the bounds do not match the edges.");
  const int64_t x_step = x.width == width ? 0 : width, out_step = out.width == width ? 0 : width;
  parallel_blocks(out.rows, kTargetsPerTask, threads, [&](int64_t begin, int64_t end) {
    Scratch scratch(2, heads * width);
    float *const sums = scratch[0], *const values = scratch[1];
    vectorised([&] {
      for (int64_t target = begin; target < end; ++target) {
        std::fill_n(sums, out.width, 0.0f);
        const Range range = neighbors.edges_into(target);
        for (int64_t edge = range.begin; edge < range.end; ++edge) {
          neighbors.prefetch(x, edge);
          read_row(x, neighbors.sources[edge], values);
          const int64_t row = weights.order.empty() ? edge : weights.order[edge];
          check_row(row, edges);
          for (int64_t head = 0; head < heads; ++head) {
            const float weight = weights.values.data()[row * heads + head];
            add_scaled(values + head * x_step, weight, sums + head * out_step, width);
          }
        }
        out.write(target, sums);
      }
    });
  });
}

void dot_by_head(const Matrix& x, Ids sources, const Matrix& y, Ids targets, int64_t heads,
                 std::span<float> out, int threads) {
  const int64_t width = head_width(heads, x.width, y.width);
  if (targets.size() != sources.size() || std::ssize(out) != sources.size() * heads) {
    throw std::invalid_argument("The targets or the result do not match the sources.");
  }
  const Neighbors ahead{sources, {}};
  parallel_blocks(sources.size(), kEdgesPerTask, threads, [&](int64_t begin, int64_t end) {
    Scratch left(heads, width), right(heads, width);
    vectorised([&] {
      for (int64_t edge = begin; edge < end; ++edge) {
        ahead.prefetch(x, edge);
        read_heads(x, sources[edge], width, left);
        if (edge == begin || targets[edge] != targets[edge - 1]) {
          read_heads(y, targets[edge], width, right);
        }
        for (int64_t head = 0; head < heads; ++head) {
          out.data()[edge * heads + head] =
              dot(left[x.width == width ? 0 : head], right[y.width == width ? 0 : head], width);
        }
      }
    });
  });
}

}  // namespace salient
