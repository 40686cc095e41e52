#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "column.h"
#include "gather/read_queue.h"
#include "pages.h"

namespace salient {

// Extents are pieces of a file, each with its destination in an output.
struct Extents {
  Ids begins;  // Neither these nor the pieces' ends may descend.
  Ids sizes;
  Ids destinations;
};

struct ReadCounts {
  int64_t bytes = 0;
  int64_t reads = 0;
};

// Reads many small pieces of a file with few large reads, which are aligned as direct I/O requires.
// It keeps scratch space, so it serves one thread at a time. The file is borrowed.
class ExtentReader {
 public:
  // `depth` reads are under way at once, and each takes in gaps of up to `most_gap` bytes. Their
  // offsets, sizes and buffers are multiples of `block`, a power of two.
  ExtentReader(int file, int depth, int64_t most_gap, int64_t block);

  bool was_refused_a_queue() const { return queue_.was_refused(); }

  // Throws std::system_error if a read fails, and std::out_of_range if the file is too short.
  ReadCounts read(const Extents& extents, std::span<std::byte> out);

 private:
  // A span is one read, with the extents that it covers in whole or in part.
  struct Span {
    int64_t begin;   // This is aligned to a block.
    int64_t end;     // The needed bytes end here.
    int64_t filled;  // This many bytes have arrived.
    int64_t first;
    int64_t last;  // This is one past the last extent.
  };

  int64_t block_start(int64_t offset) const { return offset / block_ * block_; }
  std::vector<Span> merge(const Extents& extents) const;
  ReadQueue::Read rest_of(const Span& span, uint64_t slot);
  void copy_out(const Extents& extents, const Span& span, uint64_t slot, std::span<std::byte> out);
  std::byte* buffer(uint64_t slot);

  const int depth_;
  const int64_t most_gap_;
  const int64_t block_;
  Pages buffers_;
  ReadQueue queue_;  // It follows the buffers, so that its reads end before they are freed.
};

}  // namespace salient
