// CudaKernels' recorder, which makes CUDA graphs.
#include <ATen/cuda/CUDAGraph.h>

#include "common/kernels/cuda/cuda_kernels.h"

namespace hone {
namespace {

// The current stream must not be the default one.
class GraphRecorder : public Recorder {
 public:
  std::function<void()> Record(const std::function<void()>& work) override {
    const auto graph = std::make_shared<at::cuda::CUDAGraph>();
    // A trainer in the same process goes on calling CUDA meanwhile.
    graph->capture_begin(pool_, cudaStreamCaptureModeThreadLocal);
    work();
    graph->capture_end();
    last_ = graph;
    return [graph] { graph->replay(); };
  }

 private:
  const c10::cuda::MempoolId_t pool_ = at::cuda::graph_pool_handle();
  std::shared_ptr<at::cuda::CUDAGraph> last_;  // a pool cannot be used again once it has no graph
};

}  // namespace

std::unique_ptr<Recorder> CudaKernels::NewRecorder() const {
  return std::make_unique<GraphRecorder>();
}

}  // namespace hone
