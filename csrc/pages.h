#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace salient {

inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// This owns an uninitialised block of memory. A large block comes straight from the system, on huge
// pages where the system allows, and goes straight back to it.
class Pages {
 public:
  Pages() = default;
  explicit Pages(size_t size);
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(used_, other.used_);
    return *this;
  }
  ~Pages();

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

  // Makes a forked process get zeros in place of a large block, where the system allows.
  void withhold_from_forks();

  // Makes it an error, under AddressSanitizer, to touch any but the first `bytes`.
  void use([[maybe_unused]] size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
    if (bytes < used_) ASAN_POISON_MEMORY_REGION(data_ + bytes, size_ - bytes);
    if (bytes > used_) ASAN_UNPOISON_MEMORY_REGION(data_ + used_, bytes - used_);
    used_ = bytes;
#endif
  }

 private:
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
  size_t used_ = size_;
};

// Asks the system to move the whole huge pages within [begin, end) onto huge pages. Addresses and
// contents stay as they are. Memory that is untouched, file-backed or shared with another process
// is left alone, because moving it would make this process larger. Does nothing outside Linux.
void promote_to_huge_pages(uintptr_t begin, uintptr_t end);

}  // namespace salient
