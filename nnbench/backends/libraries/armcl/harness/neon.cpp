// The engine for the processor. Its tensors lie in the agent's own buffers, between guard bands.
#include "graph.h"

#ifdef WITH_NEON
#include <arm_compute/runtime/NEON/NEFunctions.h>
#include <arm_compute/runtime/NEON/NEScheduler.h>
#include <arm_compute/runtime/Tensor.h>
#if __has_include(<arm_compute/runtime/NEON/functions/NEMatMul.h>)
#include <arm_compute/function_info/MatMulInfo.h>
#include <arm_compute/runtime/NEON/functions/NEMatMul.h>
#define HAS_MATMUL
#endif

#include <pthread.h>

#include <utility>

#include "arguments.h"

#define ACL(name) NE##name
#define MATMUL_SETTINGS(fast) , CpuMatMulSettings().fast_math(fast)
using Operand = ITensor;

static ConvolutionMethod method_of(const ITensorInfo* x, const ITensorInfo* w, const ITensorInfo* y,
                                   PadStrideInfo window, Size2D dilation, ActivationLayerInfo fused, bool fast) {
    return NEConvolutionLayer::get_convolution_method(x, w, y, window, WeightsInfo(), dilation, fused, fast);
}

#include "functions.h"

namespace {

struct NeonGraph : Functions {
    void add_tensor(const TensorInfo& info) override {
        auto tensor = std::make_unique<Tensor>();
        tensor->allocator()->init(info);
        tensors.push_back(std::move(tensor));
    }

    void allocate(size_t index, uint8_t* host) override {
        TensorAllocator* allocator = static_cast<Tensor&>(*tensors[index]).allocator();
        host ? allocator->import_memory(host).throw_if_error() : allocator->allocate();
    }
};

// Some releases start their threads as they load, and no thread survives the fork with which the agent begins.
void end_threads() {
    static bool ended;
    if (!std::exchange(ended, true)) NEScheduler::get().set_num_threads(1);
}

[[maybe_unused]] const int registered = pthread_atfork(end_threads, nullptr, nullptr);

}  // namespace

std::unique_ptr<Graph> neon_graph(unsigned threads) {
    if (NEScheduler::get().num_threads() != threads) NEScheduler::get().set_num_threads(threads);
    return std::make_unique<NeonGraph>();
}
#else
std::unique_ptr<Graph> neon_graph(unsigned) { throw Refusal{UNAVAILABLE, "the library was built without NEON"}; }
#endif
