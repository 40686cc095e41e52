#include "pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <new>

namespace salient {
namespace {

uintptr_t round_up(uintptr_t bytes) { return (bytes + kHugePageBytes - 1) & ~(kHugePageBytes - 1); }

#ifdef __linux__
constexpr int kMadviseCollapse = 25;  // Linux 6.1; older headers lack the name.
constexpr size_t kSmallPageBytes = 4096;

// Returns whether every page of the huge page at `address` is resident, anonymous and this
// process's alone.
bool is_private_and_resident(int pagemap, uintptr_t address) {
  constexpr uint64_t kResident = uint64_t{1} << 63;
  constexpr uint64_t kFileOrShared = uint64_t{1} << 61;
  constexpr uint64_t kExclusive = uint64_t{1} << 56;
  std::array<uint64_t, kHugePageBytes / kSmallPageBytes> entries;
  const auto offset = static_cast<off_t>(address / kSmallPageBytes * sizeof(uint64_t));
  if (pread(pagemap, entries.data(), sizeof entries, offset) != sizeof entries) return false;
  return std::ranges::all_of(entries, [](uint64_t entry) {
    return (entry & (kResident | kFileOrShared | kExclusive)) == (kResident | kExclusive);
  });
}
#endif

}  // namespace

Pages::Pages(size_t size) : size_(size) {
  if (size < kHugePageBytes) {
    data_ = static_cast<uint8_t*>(::operator new(size));
    return;
  }
  // Only aligned memory gets huge pages, so map one page too many and trim both ends.
  void* mapped = mmap(nullptr, round_up(size) + kHugePageBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t lead = round_up(address) - address;
  data_ = static_cast<uint8_t*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(data_ + round_up(size), kHugePageBytes - lead);
#ifdef MADV_HUGEPAGE
  madvise(data_, round_up(size), MADV_HUGEPAGE);
#endif
}

Pages::~Pages() {
  use(size_);
  if (size_ < kHugePageBytes) {
    ::operator delete(data_);
  } else {
    munmap(data_, round_up(size_));
  }
}

void Pages::withhold_from_forks() {
#ifdef MADV_WIPEONFORK
  if (size_ >= kHugePageBytes) madvise(data_, round_up(size_), MADV_WIPEONFORK);
#endif
}

void promote_to_huge_pages([[maybe_unused]] uintptr_t begin, [[maybe_unused]] uintptr_t end) {
#ifdef __linux__
  if (round_up(begin) + kHugePageBytes > end || sysconf(_SC_PAGESIZE) != kSmallPageBytes) return;
  const int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (pagemap < 0) return;
  for (uintptr_t page = round_up(begin); page + kHugePageBytes <= end; page += kHugePageBytes) {
    if (!is_private_and_resident(pagemap, page)) continue;
    // A refusal means an old kernel or no huge page to spare; asking again would only cost time.
    if (madvise(reinterpret_cast<void*>(page), kHugePageBytes, kMadviseCollapse) != 0) break;
  }
  close(pagemap);
#endif
}

}  // namespace salient
