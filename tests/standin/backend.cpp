// A CUDA backend for a CPU build of torch. It plugs in where libtorch_cuda does, and leaves every
// question about streams and events to order.py.

#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>
#include <map>
#include <mutex>
using namespace c10;

enum { RECORD, BLOCK, QUERY, WAIT_EVENT, WAIT_STREAM, WAIT_DEVICE, ELAPSED };
static int64_t (*python)(int, int64_t, int64_t);
static int64_t ask(int what, int64_t a, int64_t b = 0) {
  int64_t answer = python(what, a, b);
  TORCH_CHECK(answer >= 0, "CUDA error: operation not permitted when stream is capturing");
  return answer;
}
static int64_t key(const Stream& stream) { return 1000 * stream.device_index() + stream.id(); }
static thread_local DeviceIndex current = 0;
static thread_local StreamId streams[2];
static DeviceIndex index_of(Device device) { return device.has_index() ? device.index() : current; }
static Stream stream_of(Device device, StreamId id) {
  return Stream(Stream::UNSAFE, Device(kCUDA, index_of(device)), id);
}

struct Guard final : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return 2; }
  Device getDevice() const override { return Device(kCUDA, current); }
  void uncheckedSetDevice(Device d) const noexcept override { current = index_of(d); }
  void setDevice(Device d) const override {
    TORCH_CHECK(d.index() < 2, "CUDA error: invalid device ordinal");
    current = index_of(d);
  }
  Device exchangeDevice(Device d) const override {
    return Device(kCUDA, std::exchange(current, index_of(d)));
  }
  Stream getStream(Device d) const override { return stream_of(d, streams[index_of(d)]); }
  Stream getDefaultStream(Device d) const override { return stream_of(d, 0); }
  Stream getNewStream(Device d, int priority) const override {  // 32 for each priority, in turn.
    static std::atomic<int> made[4];
    int pool = std::clamp(-priority, 0, 3);
    return stream_of(d, 1 + 32 * pool + made[pool]++ % 32);
  }
  Stream getStreamFromGlobalPool(Device d, bool high) const override {
    return getNewStream(d, -high);
  }
  Stream exchangeStream(Stream s) const override {
    return stream_of(s.device(), std::exchange(streams[s.device_index()], s.id()));
  }
  void record(void** event, const Stream& s, DeviceIndex, EventFlag flag) const override {
    *event = (void*)ask(RECORD, key(s), flag == EventFlag::BACKEND_DEFAULT);
  }
  void block(void* event, const Stream& s) const override {
    if (event) ask(BLOCK, (int64_t)event, key(s));
  }
  bool queryEvent(void* event) const override { return !event || ask(QUERY, (int64_t)event); }
  bool queryStream(const Stream& s) const override { return ask(QUERY, ask(RECORD, key(s))); }
  void synchronizeEvent(void* event) const override {
    if (event) ask(WAIT_EVENT, (int64_t)event);
  }
  void synchronizeStream(const Stream& s) const override { ask(WAIT_STREAM, key(s)); }
  void synchronizeDevice(DeviceIndex d) const override { ask(WAIT_DEVICE, d < 0 ? current : d); }
  double elapsedTime(void* a, void* b, DeviceIndex) const override {
    return ask(ELAPSED, (int64_t)a, (int64_t)b) / 1e6;
  }
};
C10_REGISTER_GUARD_IMPL(CUDA, Guard)

static auto& pinned = *new std::map<size_t, size_t>;  // From each range's end to its start.
static auto& pinning = *new std::mutex;
extern "C" {
void set_python(decltype(python) function) { python = function; }
int64_t current_stream(int device) { return 1000 * device + streams[device]; }
bool is_pinned(size_t start, size_t size) {
  std::lock_guard lock(pinning);
  auto next = pinned.upper_bound(start);
  return next != pinned.end() && next->second < start + size;
}
void pin(size_t start, size_t size) {
  std::lock_guard lock(pinning);
  pinned[start + size] = start;
}
bool unpin(size_t start) {
  std::lock_guard lock(pinning);
  auto next = pinned.upper_bound(start);
  return next != pinned.end() && next->second == start && (pinned.erase(next), true);
}
}

struct PinnedAllocator final : Allocator {
  DataPtr allocate(size_t size) override {
    void* data = size ? aligned_alloc(512, (size + 511) / 512 * 512) : nullptr;
    if (data) pin((size_t)data, size);
    return {data, data,
            [](void* p) {
              unpin((size_t)p);
              free(p);
            },
            Device(kCPU)};
  }
  void copy_data(void* to, const void* from, size_t size) const override { memcpy(to, from, size); }
};

namespace at {
struct CUDAHooks final : CUDAHooksInterface {
  CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return 2; }
  int getNumGPUs() const override { return 2; }
  std::string showConfig() const override { return ""; }
  DeviceIndex getCurrentDevice() const override { return current; }
  bool isPinnedPtr(const void* data) const override { return is_pinned((size_t)data, 1); }
  Allocator* getPinnedMemoryAllocator() const override {
    static PinnedAllocator one;
    return &one;
  }
};
REGISTER_CUDA_HOOKS(CUDAHooks);
}  // namespace at

TORCH_LIBRARY(strict_cuda, library) {
  library.def("over", [](const at::Tensor& host, int64_t device) {
    DataPtr data(host.storage().mutable_data(), Device(kCUDA, device));
    Storage storage(Storage::use_byte_size_t(), host.storage().nbytes(), std::move(data));
    auto out = at::detail::make_tensor<TensorImpl>(std::move(storage),
                                                   DispatchKeySet(DispatchKey::CUDA), host.dtype());
    out.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides(),
                                                     host.storage_offset());
    return out;
  });
}
