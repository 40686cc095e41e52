#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

#include "column.h"
#include "message.h"

namespace salient {

inline void check_row(int64_t id, int64_t num_rows) {
  if (in_range(id, num_rows)) [[likely]]
    return;
  throw std::invalid_argument(
      message("Row ", id, " was asked for, but ids must lie in [0, ", num_rows, ")."));
}

// This borrows an array of any type, shape and strides, whose slices along one axis are its rows.
// Rows are copied as bytes. Any number of threads may gather at once.
class StridedRows {
 public:
  struct Axis {
    int64_t size;
    int64_t stride;  // In bytes.
  };

  StridedRows(const std::byte* data, int64_t item_bytes, std::span<const Axis> axes,
              size_t row_axis);

  int64_t row_bytes() const { return std::ssize(planes_) * std::ssize(runs_) * run_bytes_; }

  // Writes the array that has rows `ids` and is otherwise the same, in C order, to `out`.
  // Throws if an id is out of range.
  void gather(Ids ids, std::byte* out, int threads);

 private:
  template <size_t kRunBytes>
  void copy_rows(const std::byte* plane, Ids ids, int64_t begin, int64_t end, std::byte* out) const;
  void promote_pages(int64_t bytes);

  const std::byte* data_;
  Axis rows_;
  std::vector<int64_t> planes_;  // An offset for each index along the axes before the rows'.
  std::vector<int64_t> runs_;    // An offset for each contiguous piece of a row within a plane.
  int64_t run_bytes_;
  std::atomic<int64_t> promoted_bytes_ = 0;
};

// Copies the rows `ids` of one matrix of bytes to the rows `positions` of another. Throws if an id
// or a position is out of range.
void move_rows(std::span<const std::byte> source, Ids ids, std::span<std::byte> out, Ids positions,
               int64_t row_bytes, int threads);

}  // namespace salient
