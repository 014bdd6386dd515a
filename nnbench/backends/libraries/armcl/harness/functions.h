// Validates and configures the library's functions. NEON's and OpenCL's differ in little but a prefix, so each
// engine includes this file, having defined `ACL(name)`, `Operand`, `method_of` and `MATMUL_SETTINGS(fast)`.
#pragma once

#include "arguments.h"

#define QUOTED(text) #text
#define NAME_OF(function) QUOTED(function)
#define ADD(function, ...) add<ACL(function)>(NAME_OF(ACL(function)), __VA_ARGS__)

namespace {

using Operands = std::vector<const Operand*>;

// What `validate` takes in place of each argument of `configure`.
template <class Other>
const Other& described(const Other& other) { return other; }
ITensorInfo* described(Operand* tensor) { return tensor ? tensor->info() : nullptr; }

struct Infos : std::vector<ITensorInfo*> {
    operator std::vector<const ITensorInfo*>() const { return {begin(), end()}; }
};

Infos described(const Operands& tensors) {
    Infos infos;
    for (const Operand* each : tensors) infos.push_back(each->info());
    return infos;
}

template <class Tensor>
struct InputGate : LSTMParams<Tensor> {
    InputGate(const Tensor* w, const Tensor* r, const Tensor* bias) { this->set_cifg_params(w, r, nullptr, bias); }
};

InputGate<ITensorInfo> described(const InputGate<Operand>& gate) {
    return {gate.input_to_input_weights()->info(), gate.recurrent_to_input_weights()->info(),
            gate.input_gate_bias()->info()};
}

template <class... Arguments, class Result>
constexpr size_t arity(Result (*)(Arguments...)) { return sizeof...(Arguments); }

struct Functions : Graph {
    std::string add_function(const std::string& name) override {
        if (name == "conv") return conv();
        const std::map<std::string, void (Functions::*)()> known = {
            {"depthwise", &Functions::depthwise}, {"dense", &Functions::dense},
            {"gemm", &Functions::gemm},           {"gemm_lowp", &Functions::gemm_lowp},
            {"matmul", &Functions::matmul},       {"pool", &Functions::pool},
            {"softmax", &Functions::softmax},     {"scale", &Functions::scale},
            {"lstm", &Functions::lstm},           {"activation", &Functions::activation},
            {"binary", &Functions::binary},       {"reshape", &Functions::reshape},
            {"permute", &Functions::permute},     {"slice", &Functions::slice},
            {"stack", &Functions::stack},         {"copy", &Functions::duplicate},
        };
        (this->*known.at(name))();
        return "";
    }

private:
    // An index of -1 is a tensor that is left out.
    Operand* take() {
        const int64_t index = take_integer(-1, int64_t(tensors.size()) - 1);
        return index < 0 ? nullptr : static_cast<Operand*>(tensors[index].get());
    }

    template <class Function, class... Arguments>
    void add(const std::string& name, Arguments&&... arguments) {
        Status status;
        try {
            status = Function::validate(described(arguments)...);
        } catch (const std::runtime_error& error) {
            status = Status(ErrorCode::RUNTIME_ERROR, error.what());
        }
        if (!status) throw Refusal{UNSUPPORTED, name + " refuses it: " + status.error_description()};
        auto function = std::make_unique<Function>();
        try {
            function->configure(arguments...);
        } catch (const std::exception& error) {
            throw Refusal{COMPILE_ERROR, name + " validates it, and then cannot be configured: " + error.what()};
        }
        functions.push_back(std::move(function));
    }

    std::string conv() {
        Operand *x = take(), *w = take(), *bias = take(), *y = take();
        const auto window = take_pad_stride();
        const auto dilation = take_extent();
        const auto fused = take_activation();
        const unsigned groups = take_size();
        const bool fast = take_flag();
        const std::string method = take_text();
        if (method == "direct") {
            ADD(DirectConvolutionLayer, x, w, bias, y, window, fused);
        } else if (method == "winograd") {
            ADD(WinogradConvolutionLayer, x, w, bias, y, window, fused, fast);
        } else if (method == "fft") {
            ADD(FFTConvolutionLayer, x, w, bias, y, window, fused);
        } else if (method == "gemm") {
            gemm_conv<ACL(GEMMConvolutionLayer)>(fast, groups, x, w, bias, y, window, WeightsInfo(), dilation, fused);
        } else {
            // Configuring changes the tensors' padding, which the choice may depend on.
            const TensorInfo x_before(*x->info()), w_before(*w->info()), y_before(*y->info());
            ADD(ConvolutionLayer, x, w, bias, y, window, WeightsInfo(), dilation, fused, fast, groups);
            return name_of(method_of(&x_before, &w_before, &y_before, window, dilation, fused, fast));
        }
        return method;
    }

    // Some releases put a flag for fast math before the number of groups.
    template <class Function, class... Arguments>
    void gemm_conv(bool fast, unsigned groups, Arguments... arguments) {
        if constexpr (arity(Function::validate) == sizeof...(Arguments) + 2) {
            add<Function>(NAME_OF(ACL(GEMMConvolutionLayer)), arguments..., fast, groups);
        } else {
            add<Function>(NAME_OF(ACL(GEMMConvolutionLayer)), arguments..., groups);
        }
    }

    void depthwise() {
        Operand *x = take(), *w = take(), *bias = take(), *y = take();
        const auto window = take_pad_stride();
        const auto dilation = take_extent();
        const auto fused = take_activation();
        ADD(DepthwiseConvolutionLayer, x, w, bias, y, window, take_size(), fused, dilation);
    }

    void dense() {
        Operand *x = take(), *w = take(), *bias = take(), *y = take();
        FullyConnectedLayerInfo info;
        info.activation_info = take_activation();
        const bool fast = take_flag();
        IF_PRESENT(info, it.enable_fast_math = fast);
        ADD(FullyConnectedLayer, x, w, bias, y, info);
    }

    // By default the library takes b for weights, and would repack it on the first run alone.
    static GEMMInfo of_two_variables() { return GEMMInfo(false, false, false); }

    void gemm() {
        Operand *a = take(), *b = take(), *c = take(), *y = take();
        const float alpha = take_float(), beta = take_float();
        const bool fast = take_flag();
        GEMMInfo info = of_two_variables();
        IF_PRESENT(info, it.set_fast_math(fast));
        ADD(GEMM, a, b, c, y, alpha, beta, info);
    }

    void gemm_lowp() {
        Operand *a = take(), *b = take(), *c = take(), *y = take();
        GEMMLowpOutputStageInfo stage;
        stage.type = GEMMLowpOutputStageType::QUANTIZE_DOWN_FIXEDPOINT;
        stage.output_data_type = y->info()->data_type();
        stage.gemmlowp_offset = y->info()->quantization_info().uniform().offset;
        stage.gemmlowp_multipliers = {stage.gemmlowp_multiplier = take_signed()};
        stage.gemmlowp_shifts = {stage.gemmlowp_shift = take_signed()};
        stage.gemmlowp_min_bound = take_signed();
        stage.gemmlowp_max_bound = take_signed();
        GEMMInfo info = of_two_variables();
        info.set_gemmlowp_output_stage(stage);
        ADD(GEMMLowpMatrixMultiplyCore, a, b, c, y, info);
    }

    void matmul() {
#ifdef HAS_MATMUL
        Operand *a = take(), *b = take(), *y = take();
        const bool transpose_a = take_flag(), transpose_b = take_flag();
        [[maybe_unused]] const bool fast = take_flag();
        ADD(MatMul, a, b, y, MatMulInfo().adj_lhs(transpose_a).adj_rhs(transpose_b) MATMUL_SETTINGS(fast));
#else
        throw Refusal{UNSUPPORTED, "this release of the library has no MatMul, for batches and transposed operands"};
#endif
    }

    void pool() {
        Operand *x = take(), *y = take();
        const auto type = take_flag() ? PoolingType::AVG : PoolingType::MAX;
        const auto kernel = take_extent();
        const auto window = take_pad_stride();
        ADD(PoolingLayer, x, y, PoolingLayerInfo(type, kernel, x->info()->data_layout(), window, take_flag()));
    }

    void softmax() {
        Operand *x = take(), *y = take();
        ADD(SoftmaxLayer, x, y, take_float());
    }

    void scale() {
        Operand *x = take(), *y = take();
        const auto policy = take_flag() ? InterpolationPolicy::BILINEAR : InterpolationPolicy::NEAREST_NEIGHBOR;
        const auto sampling = take_flag() ? SamplingPolicy::CENTER : SamplingPolicy::TOP_LEFT;
        ScaleKernelInfo info(policy, BorderMode::REPLICATE, PixelValue(), sampling, true, take_flag());
        // Older releases need padding to repeat the border, and newer ones refuse it.
        info.use_padding = bool(ACL(Scale)::validate(x->info(), y->info(), info));
        ADD(Scale, x, y, info);
    }

    // One step of one layer. Each of w, r and bias is in the order of the gates i, o, f, c.
    void lstm() {
        Operand* x = take();
        Operand *w[] = {take(), take(), take(), take()}, *r[] = {take(), take(), take(), take()};
        Operand* bias[] = {take(), take(), take(), take()};
        Operand *hidden = take(), *cell = take(), *scratch = take(), *next_hidden = take(), *next_cell = take();
        const InputGate<Operand> input_gate(w[0], r[0], bias[0]);
        const ActivationLayerInfo tanh(ActivationLayerInfo::ActivationFunction::TANH, 1, 1);
        ADD(LSTMLayer, x, w[2], w[3], w[1], r[2], r[3], r[1], bias[2], bias[3], bias[1], hidden, cell, scratch,
            next_hidden, next_cell, take(), input_gate, tanh);
    }

    void activation() {
        Operand *x = take(), *y = take();
        ADD(ActivationLayer, x, y, take_activation());
    }

    void binary() {
        Operand *x = take(), *x2 = take(), *y = take();
        const std::string fn = take_text();
        if (fn == "add") {
            ADD(ArithmeticAddition, x, x2, y, ConvertPolicy::SATURATE);
        } else if (fn == "sub") {
            ADD(ArithmeticSubtraction, x, x2, y, ConvertPolicy::SATURATE);
        } else {
            ADD(PixelWiseMultiplication, x, x2, y, 1.0f, ConvertPolicy::SATURATE, RoundingPolicy::TO_ZERO);
        }
    }

    void reshape() {
        Operand *x = take(), *y = take();
        ADD(ReshapeLayer, x, y);
    }

    void permute() {
        Operand *x = take(), *y = take();
        const unsigned first = take_size(), second = take_size(), third = take_size();
        ADD(Permute, x, y, PermutationVector(first, second, third));
    }

    void slice() {
        Operand *x = take(), *y = take();
        const auto starts = take_axes<Coordinates>(), ends = take_axes<Coordinates>();
        ADD(Slice, x, y, starts, ends);
    }

    void stack() {
        Operand* y = take();
        Operands parts(take_integer(2, tensors.size()));
        for (auto& part : parts) part = take();
        ADD(ConcatenateLayer, parts, y, size_t(2));
    }

    void duplicate() {
        Operand *x = take(), *y = take();
        ADD(Copy, x, y);
    }
};

}  // namespace
