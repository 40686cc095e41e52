#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <system_error>
#include <utility>

namespace salient {

// This maps a file into memory, read-only or else copy-on-write. Unlike Python's mmap it keeps no
// descriptor, so a store may have more arrays than a process may have open files.
class FileMapping {
 public:
  FileMapping(int file, size_t size, bool writable, [[maybe_unused]] bool huge_pages)
      : size_(size) {
    // Without MAP_NORESERVE, Linux refuses a private mapping larger than the machine's memory.
    data_ = mmap(nullptr, size, writable ? PROT_READ | PROT_WRITE : PROT_READ,
                 writable ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED, file, 0);
    if (data_ == MAP_FAILED) throw std::system_error(errno, std::generic_category());
#ifdef MADV_HUGEPAGE
    if (huge_pages) madvise(data_, size, MADV_HUGEPAGE);
#endif
  }
  FileMapping(FileMapping&& other) noexcept
      : data_(std::exchange(other.data_, MAP_FAILED)), size_(other.size_) {}
  ~FileMapping() {
    if (data_ != MAP_FAILED) munmap(data_, size_);
  }

  uint8_t* data() const { return static_cast<uint8_t*>(data_); }
  size_t size() const { return size_; }

 private:
  void* data_;
  size_t size_;
};

}  // namespace salient
