#include "gather/read_queue.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#ifdef __linux__
#include <linux/aio_abi.h>
#include <sys/syscall.h>
#endif

namespace salient {

ReadQueue::~ReadQueue() {
#ifdef __linux__
  if (context_ != 0 && owner_ == getpid()) syscall(SYS_io_destroy, context_);
#endif
}

void ReadQueue::start(const std::vector<Read>& reads) {
  for (size_t i = submit(reads); i < reads.size(); ++i) {
    ended_.push_back({reads[i].tag, read_now(reads[i])});
  }
}

std::vector<ReadQueue::Outcome> ReadQueue::wait() {
#ifdef __linux__
  std::vector<io_event> events(static_cast<size_t>(depth_));
  while (ended_.empty()) {
    const long count = syscall(SYS_io_getevents, context_, 1L, std::ssize(events), events.data(),
                               static_cast<timespec*>(nullptr));
    if (count < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category());
    for (auto event = events.begin(); event - events.begin() < count; ++event) {
      ended_.push_back({event->data, event->res});
    }
  }
#endif
  return std::exchange(ended_, {});
}

// Hands the first reads to the kernel, as many as it takes, and returns their number. This is
// Linux's older interface, since containers commonly forbid io_uring.
size_t ReadQueue::submit([[maybe_unused]] const std::vector<Read>& reads) {
#ifdef __linux__
  if (depth_ > 1 && owner_ != getpid()) {
    owner_ = getpid();
    context_ = 0;
    syscall(SYS_io_setup, static_cast<long>(depth_), &context_);  // A refusal leaves it 0.
  }
  if (context_ == 0 || reads.empty()) return 0;
  std::vector<iocb> requests(reads.size());
  std::vector<iocb*> addresses;
  for (size_t i = 0; i < reads.size(); ++i) {
    requests[i].aio_data = reads[i].tag;
    requests[i].aio_lio_opcode = IOCB_CMD_PREAD;
    requests[i].aio_fildes = static_cast<uint32_t>(file_);
    requests[i].aio_buf = reinterpret_cast<uintptr_t>(reads[i].buffer);
    requests[i].aio_nbytes = static_cast<uint64_t>(reads[i].size);
    requests[i].aio_offset = reads[i].offset;
    addresses.push_back(&requests[i]);
  }
  const long count = syscall(SYS_io_submit, context_, std::ssize(addresses), addresses.data());
  return count < 0 ? 0 : static_cast<size_t>(count);
#else
  return 0;
#endif
}

int64_t ReadQueue::read_now(const Read& read) const {
  for (;;) {
    const ssize_t result = pread(file_, read.buffer, static_cast<size_t>(read.size), read.offset);
    if (result >= 0) return result;
    if (errno != EINTR) return -errno;
  }
}

}  // namespace salient
