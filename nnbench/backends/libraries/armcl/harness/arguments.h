// The library's descriptors, read from a message.
#pragma once

#include <arm_compute/core/KernelDescriptors.h>
#include <arm_compute/core/Types.h>
#if __has_include(<arm_compute/function_info/GEMMInfo.h>)
#include <arm_compute/function_info/ActivationLayerInfo.h>
#include <arm_compute/function_info/FullyConnectedLayerInfo.h>
#include <arm_compute/function_info/GEMMInfo.h>
#endif

#include <climits>
#include <map>
#include <type_traits>

#include "graph.h"

using namespace arm_compute;

// The headers state no version. This evaluates an expression of `it` in the releases where it compiles.
#define IF_PRESENT(object, expression) if_present([&](auto& it) -> decltype(void(expression)) { expression; }, object)
#define ENUMERATOR(name) std::decay_t<decltype(it)>::name

template <class Use, class Object>
void if_present(Use use, Object& object) {
    if constexpr (std::is_invocable_v<Use, Object&>) use(object);
}

inline bool take_flag() { return take_integer(0, 1); }
inline unsigned take_size() { return take_integer(0, INT_MAX); }
inline int take_signed() { return take_integer(INT_MIN, INT_MAX); }
inline float take_float() { return take_real(); }

template <class Value>
Value take_named(const std::map<std::string, Value>& known) {
    const std::string name = take_text();
    const auto found = known.find(name);
    if (found == known.end()) throw Refusal{UNSUPPORTED, "this release of the library has no " + name};
    return found->second;
}

// The fastest axis comes first.
template <class Axes>
Axes take_axes() {
    Axes axes;
    for (size_t axis = 0, rank = take_integer(1, MAX_DIMS); axis < rank; axis++) axes.set(axis, take_size());
    return axes;
}

inline TensorInfo take_tensor_info() {
    TensorInfo info;
    info.set_num_channels(1);
    info.set_data_type(take_named<DataType>({
        {"F32", DataType::F32},
        {"F16", DataType::F16},
        {"S32", DataType::S32},
        {"QASYMM8", DataType::QASYMM8},
        {"QASYMM8_SIGNED", DataType::QASYMM8_SIGNED},
        {"QSYMM8_PER_CHANNEL", DataType::QSYMM8_PER_CHANNEL},
    }));
    info.set_tensor_shape(take_axes<TensorShape>());
    info.set_data_layout(take_flag() ? DataLayout::NHWC : DataLayout::NCHW);
    const bool constant = take_flag();
    IF_PRESENT(info, it.set_are_values_constant(constant));
    const int offset = take_signed();
    std::vector<float> scales(take_integer(0, 1 << 20));
    for (float& scale : scales) scale = take_float();
    if (info.data_type() == DataType::QSYMM8_PER_CHANNEL) {
        info.set_quantization_info(QuantizationInfo(scales));
    } else if (!scales.empty()) {
        info.set_quantization_info(QuantizationInfo(scales[0], offset));
    }
    return info;
}

inline Size2D take_extent() {
    const unsigned height = take_size(), width = take_size();
    return Size2D(width, height);
}

inline PadStrideInfo take_pad_stride() {
    const Size2D stride = take_extent(), before = take_extent(), after = take_extent();
    const auto rounding = take_flag() ? DimensionRoundingType::CEIL : DimensionRoundingType::FLOOR;
    return PadStrideInfo(stride.width, stride.height, before.width, after.width, before.height, after.height, rounding);
}

inline ActivationLayerInfo take_activation() {
    using Function = ActivationLayerInfo::ActivationFunction;
    std::map<std::string, Function> known = {
        {"IDENTITY", Function::IDENTITY},
        {"RELU", Function::RELU},
        {"LU_BOUNDED_RELU", Function::LU_BOUNDED_RELU},
        {"LEAKY_RELU", Function::LEAKY_RELU},
        {"LOGISTIC", Function::LOGISTIC},
        {"TANH", Function::TANH},
        {"SQRT", Function::SQRT},
        {"HARD_SWISH", Function::HARD_SWISH},
    };
    Function function = Function::IDENTITY;
    IF_PRESENT(function, known.emplace("SWISH", ENUMERATOR(SWISH)));
    IF_PRESENT(function, known.emplace("GELU", ENUMERATOR(GELU)));
    function = take_named(known);
    const float a = take_float(), b = take_float();
    return function == Function::IDENTITY ? ActivationLayerInfo() : ActivationLayerInfo(function, a, b);
}

inline std::string name_of(ConvolutionMethod method) {
    std::map<ConvolutionMethod, std::string> names = {
        {ConvolutionMethod::GEMM, "gemm"},
        {ConvolutionMethod::DIRECT, "direct"},
        {ConvolutionMethod::WINOGRAD, "winograd"},
        {ConvolutionMethod::FFT, "fft"},
    };
    IF_PRESENT(method, names.emplace(ENUMERATOR(GEMM_CONV2D), "gemm_conv2d"));
    IF_PRESENT(method, names.emplace(ENUMERATOR(INDIRECT), "indirect"));
    return names.count(method) ? names[method] : "method " + std::to_string(int(method));
}
