// This is the only file that calls CUDA, and so the only one that needs a GPU to be tested.
#include <cudaTypedefs.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <string>

#include "backends/cuda/driver.h"
#include "backends/cuda/elementwise.h"
#include "backends/cuda/row_element.h"
#include "backends/cuda/tile_kernel.h"
#include "batchtree/core/error.h"

namespace batchtree::cuda {
namespace {

constexpr int kThreadsPerBlock = 256;
constexpr std::int64_t kMostBlocks = 4096;

template <class Elements>
__device__ void run_share(const Elements& job) {
  const std::int64_t threads = std::int64_t{gridDim.x} * blockDim.x;
  for (std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < job.elements; i += threads)
    run_element(job, i);
}

__device__ void run_share(const BatchJob& batch) { run_share(batch.fields[blockIdx.y]); }

// Without the qualifier each thread would copy the job in order to index it.
template <class Work>
__global__ void __launch_bounds__(kThreadsPerBlock) kernel(const __grid_constant__ Work job) {
  run_share(job);
}

unsigned blocks_for(std::int64_t elements) {
  return static_cast<unsigned>(std::min((elements + kThreadsPerBlock - 1) / kThreadsPerBlock, kMostBlocks));
}

template <class Elements>
dim3 grid_for(const Elements& job) {
  return {blocks_for(job.elements)};
}

dim3 grid_for(const BatchJob& batch) {
  std::int64_t most = 0;
  for (int i = 0; i < batch.count; ++i) most = std::max(most, batch.fields[i].elements);
  return {blocks_for(most), static_cast<unsigned>(batch.count)};
}

template <class Work>
cudaError_t start(const Work& job, cudaStream_t stream) {
  void* arguments = const_cast<Work*>(&job);
  return cudaLaunchKernel(kernel<Work>, grid_for(job), kThreadsPerBlock, &arguments, 0, stream);
}

cudaError_t start(const TiledBatchJob& job, cudaStream_t stream) {
  void* arguments = const_cast<TiledBatchJob*>(&job);
  return cudaLaunchKernel(tile_kernel(), job.tiles(), TilesJob::kThreads, &arguments, 0, stream);
}

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  // A program that shares this runtime must not find our error as its own.
  cudaGetLastError();
  throw DeviceError(std::string("CUDA could not ") + doing + ": " + cudaGetErrorString(status));
}

template <class Function>
Function from_driver(const char* name) {
  constexpr unsigned kVersion = 4000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, kVersion, cudaEnableDefault), "load its driver");
  if (function == nullptr) throw DeviceError(std::string("CUDA's driver has no ") + name);
  return reinterpret_cast<Function>(function);
}

/// Makes a device current while it lives. It restores the thread's context and not its device, since setting
/// device 0 on a thread that had none would take memory on a GPU that this process may never use.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    static const auto get_context = from_driver<PFN_cuCtxGetCurrent_v4000>("cuCtxGetCurrent");
    static const auto set_context = from_driver<PFN_cuCtxSetCurrent_v4000>("cuCtxSetCurrent");
    set_context_ = set_context;
    // If it fails, so does the next call, with a message.
    get_context(&previous_);
    check(cudaSetDevice(device), "select the device");
    // A loader's threads must not spoil a graph that another thread is capturing.
    check(cudaThreadExchangeStreamCaptureMode(&mode_), "set the capture mode");
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    cudaThreadExchangeStreamCaptureMode(&mode_);
    set_context_(previous_);
  }

 private:
  PFN_cuCtxSetCurrent_v4000 set_context_;
  CUcontext previous_ = nullptr;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

cudaStream_t native(Stream stream) { return reinterpret_cast<cudaStream_t>(stream); }
cudaEvent_t native(Event event) { return static_cast<cudaEvent_t>(event); }

class RuntimeDriver final : public Driver {
 public:
  int device_count() const override {
    int count = 0;
    check(cudaGetDeviceCount(&count), "find a GPU and its driver");
    return count;
  }

  void load_kernels(int device) const override {
    const OnDevice guard(device);
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, tile_kernel()), "load this build's kernels");
  }

  std::byte* allocate(int device, Memory kind, std::int64_t nbytes) const override {
    const OnDevice guard(device);
    void* data = nullptr;
    const cudaError_t status = kind == Memory::device ? cudaMalloc(&data, nbytes)
                                                      : cudaHostAlloc(&data, nbytes, cudaHostAllocPortable);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check(status, "allocate memory");
    return static_cast<std::byte*>(data);
  }

  void release(int device, Memory kind, std::byte* data) const override {
    const OnDevice guard(device);
    check(kind == Memory::device ? cudaFree(data) : cudaFreeHost(data), "free memory");
  }

  Stream create_stream(int device) const override {
    const OnDevice guard(device);
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    return reinterpret_cast<Stream>(stream);
  }

  Event create_event(int device) const override {
    const OnDevice guard(device);
    cudaEvent_t event = nullptr;
    // With blocking sync, a thread that waits for the event sleeps and leaves its core to the training loop.
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync),
          "create an event");
    return event;
  }

  void destroy_event(int device, Event event) const override {
    const OnDevice guard(device);
    check(cudaEventDestroy(native(event)), "destroy an event");
  }

  void copy(int device, Stream stream, void* to, const void* from, std::int64_t nbytes) const override {
    const OnDevice guard(device);
    check(cudaMemcpyAsync(to, from, nbytes, cudaMemcpyDefault, native(stream)), "copy memory");
  }

  void clear(int device, Stream stream, void* data, std::int64_t nbytes) const override {
    const OnDevice guard(device);
    check(cudaMemsetAsync(data, 0, nbytes, native(stream)), "clear memory");
  }

  void launch(int device, Stream stream, const Job& job) const override {
    const OnDevice guard(device);
    check(std::visit([&](const auto& work) { return start(work, native(stream)); }, job), "launch a kernel");
  }

  void record(int device, Stream stream, Event event) const override {
    const OnDevice guard(device);
    check(cudaEventRecord(native(event), native(stream)), "record an event");
  }

  void wait(int device, Stream stream, Event event) const override {
    const OnDevice guard(device);
    check(cudaStreamWaitEvent(native(stream), native(event), cudaEventWaitDefault), "make a stream wait");
  }

  bool has_passed(int device, Event event) const override {
    const OnDevice guard(device);
    const cudaError_t status = cudaEventQuery(native(event));
    if (status == cudaErrorNotReady) {
      cudaGetLastError();
      return false;
    }
    check(status, "query an event");
    return true;
  }

  void finish_event(int device, Event event) const override {
    const OnDevice guard(device);
    check(cudaEventSynchronize(native(event)), "wait for an event");
  }

  void finish_stream(int device, Stream stream) const override {
    const OnDevice guard(device);
    check(cudaStreamSynchronize(native(stream)), "wait for a stream");
  }

  void finish_device(int device) const override {
    const OnDevice guard(device);
    check(cudaDeviceSynchronize(), "wait for the device");
  }
};

}  // namespace

const Driver& runtime_driver() {
  // It is never destroyed, since tensors may outlive statics.
  static const Driver* const driver = new RuntimeDriver;
  return *driver;
}

}  // namespace batchtree::cuda
