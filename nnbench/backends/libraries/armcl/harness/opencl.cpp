// The engine for OpenCL. The library opens the driver itself, at run time.
#ifdef WITH_OPENCL
#include <arm_compute/core/CL/CLHelpers.h>
#include <arm_compute/core/CL/OpenCL.h>
#include <arm_compute/runtime/CL/CLFunctions.h>
#include <arm_compute/runtime/CL/CLScheduler.h>
#include <arm_compute/runtime/CL/CLTensor.h>
#include <arm_compute/runtime/CL/CLTuner.h>
#if __has_include(<arm_compute/runtime/CL/functions/CLMatMul.h>)
#include <arm_compute/function_info/MatMulInfo.h>
#include <arm_compute/runtime/CL/functions/CLMatMul.h>
#define HAS_MATMUL
#endif

#include <cstring>

#include "arguments.h"

#define ACL(name) CL##name
#define MATMUL_SETTINGS(fast)
using Operand = ICLTensor;

static ConvolutionMethod method_of(const ITensorInfo* x, const ITensorInfo* w, const ITensorInfo* y,
                                   PadStrideInfo window, Size2D dilation, ActivationLayerInfo fused, bool fast) {
    const GPUTarget target = CLScheduler::get().target();
    return CLConvolutionLayer::get_convolution_method(x, w, y, window, WeightsInfo(), fused, target, dilation, fast);
}

#include "functions.h"

namespace {

struct OpenClGraph : Functions {
    void add_tensor(const TensorInfo& info) override {
        auto tensor = std::make_unique<CLTensor>();
        tensor->allocator()->init(info);
        tensors.push_back(std::move(tensor));
    }

    void allocate(size_t index, uint8_t*) override { static_cast<CLTensor&>(*tensors[index]).allocator()->allocate(); }

    void copy(size_t index, uint8_t* host, bool to_device) override {
        auto& tensor = static_cast<CLTensor&>(*tensors[index]);
        tensor.map(true);
        uint8_t* mapped = tensor.buffer();
        std::memcpy(to_device ? mapped : host, to_device ? host : mapped, tensor.info()->total_size());
        tensor.unmap();
        wait();
    }

    void wait() override { CLScheduler::get().sync(); }
};

// Without a tuner of ours, the releases that have rules for Bifrost and Midgard apply them.
void open_device(bool tune) {
    if (!opencl_is_available()) throw Refusal{UNAVAILABLE, "the device has no libOpenCL.so"};
    try {
        if (!CLScheduler::get().is_initialised()) CLScheduler::get().default_init();
    } catch (const std::exception& error) {
        throw Refusal{UNAVAILABLE, std::string("the library cannot open an OpenCL device: ") + error.what()};
    }
    static CLTuner tuner;
    if (tune) CLScheduler::get().set_tuner(&tuner);
}

}  // namespace

std::unique_ptr<Graph> opencl_graph(bool tune) {
    open_device(tune);
    return std::make_unique<OpenClGraph>();
}

void describe_opencl() {
    open_device(false);
    const cl::Device device = CLScheduler::get().context().getInfo<CL_CONTEXT_DEVICES>().at(0);
    put_text(device.getInfo<CL_DEVICE_NAME>().c_str());
    put_text(device.getInfo<CL_DRIVER_VERSION>().c_str());
    put_integer(!(device.getInfo<CL_DEVICE_TYPE>() & CL_DEVICE_TYPE_CPU));
}
#else
#include "graph.h"

static const Refusal ABSENT{UNAVAILABLE, "the library was built without OpenCL"};

std::unique_ptr<Graph> opencl_graph(bool) { throw ABSENT; }
void describe_opencl() { throw ABSENT; }
#endif
