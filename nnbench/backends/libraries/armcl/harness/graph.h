// The tensors and configured functions of one case, on either of the library's two engines.
#pragma once

#include <arm_compute/core/ITensor.h>
#include <arm_compute/core/TensorInfo.h>
#include <arm_compute/runtime/IFunction.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "wire.h"

struct Refusal {
    Outcome outcome;
    std::string reason;
};

struct Graph {
    std::vector<std::unique_ptr<arm_compute::ITensor>> tensors;
    std::vector<std::unique_ptr<arm_compute::IFunction>> functions;
    std::vector<arm_compute::IFunction*> schedule;

    virtual ~Graph() = default;
    virtual void add_tensor(const arm_compute::TensorInfo& info) = 0;
    // Takes the function's arguments from the message. Returns the method that it uses, if it has several.
    virtual std::string add_function(const std::string& name) = 0;
    // `host` is null for a tensor that only the functions see.
    virtual void allocate(size_t tensor, uint8_t* host) = 0;
    // Between a tensor and its host memory, where the two are not the same.
    virtual void copy(size_t, uint8_t*, bool) {}
    virtual void wait() {}

    size_t take_index() const { return take_integer(0, int64_t(tensors.size()) - 1); }
};

std::unique_ptr<Graph> neon_graph(unsigned threads);
std::unique_ptr<Graph> opencl_graph(bool tune);
// Puts the device's name, its driver's version and whether it is a GPU.
void describe_opencl();
