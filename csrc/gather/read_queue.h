#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace salient {

// A queue keeps several reads under way together, since a disk is many times faster at those than
// at one after another. Where the kernel offers no such queue, each read is made as it is started.
class ReadQueue {
 public:
  struct Read {
    int64_t offset;
    int64_t size;
    std::byte* buffer;
    uint64_t tag;
  };
  struct Outcome {
    uint64_t tag;
    int64_t result;  // The number of bytes, or a negated errno.
  };

  // At most `depth` reads may be under way. With 1, there is no queue to set up.
  ReadQueue(int file, int depth) : file_(file), depth_(depth) {}
  ReadQueue(const ReadQueue&) = delete;
  ~ReadQueue();

  void start(const std::vector<Read>& reads);

  // Waits until at least one read has ended. There must be one that has not been reported.
  std::vector<Outcome> wait();

  bool was_refused() const { return owner_ != 0 && context_ == 0; }

 private:
  size_t submit(const std::vector<Read>& reads);
  int64_t read_now(const Read& read) const;

  const int file_;
  [[maybe_unused]] const int depth_;
  [[maybe_unused]] unsigned long context_ = 0;
  [[maybe_unused]] pid_t owner_ = 0;  // A forked process does not inherit the context.
  std::vector<Outcome> ended_;
};

}  // namespace salient
