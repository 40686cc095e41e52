#pragma once

#include <algorithm>
#include <cstdint>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "buffer.h"
#include "column.h"
#include "message.h"
#include "sample/node_table.h"

namespace salient {

// This is a bad_alloc so that Python sees a MemoryError.
class BatchTooLarge : public std::bad_alloc {
 public:
  explicit BatchTooLarge(int64_t limit)
      : text_(message("A batch would have more than ", limit,
                      " edges and seeds, the limit for this machine's memory: lower batch_size or "
                      "num_neighbors.")) {}
  const char* what() const noexcept override { return text_.c_str(); }

 private:
  std::string text_;
};

// This says where some edges are written. Each of the three arrays has an entry for every edge.
struct EdgeDestination {
  MutableIds sources;
  MutableIds targets;
  MutableIds ids;
};

// This holds the edges of one type in a batch, ordered by hop and then by target row.
struct EdgeSet {
  Buffer<Row> sources;
  Buffer<Row> targets;
  Buffer<int64_t> ids;
  std::vector<int64_t> hop_sizes;  // An induced batch has only the total here.

  void clear() {
    sources.clear();
    targets.clear();
    ids.clear();
    hop_sizes.clear();
  }

  // Sorts the edges of each target by their sources, as a sparse matrix has them.
  void sort_by_source(int64_t first) {
    std::vector<std::pair<Row, int64_t>> sorted;
    for (int64_t end = first; first < sources.size(); first = end) {
      while (end < sources.size() && targets[end] == targets[first]) ++end;
      if (std::is_sorted(&sources[first], sources.data() + end)) continue;
      sorted.clear();
      for (int64_t i = first; i < end; ++i) sorted.emplace_back(sources[i], ids[i]);
      std::ranges::sort(sorted);
      for (int64_t i = first; const auto& [source, id] : sorted) {
        sources[i] = source;
        ids[i++] = id;
      }
    }
  }

  void write(int64_t first, int64_t count, const EdgeDestination& out) const {
    if (out.sources.size() != count || out.targets.size() != count || out.ids.size() != count) {
      throw std::invalid_argument("an output does not match the sample");
    }
    out.sources.fill([&](int64_t i) { return sources[first + i]; });
    out.targets.fill([&](int64_t i) { return targets[first + i]; });
    out.ids.fill([&](int64_t i) { return ids[first + i]; });
  }
};

}  // namespace salient
