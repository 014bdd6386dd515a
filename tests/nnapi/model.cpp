// ANeuralNetworksModel.
#include "standin.h"

static const size_t MOST_COPIED_BYTES = 128;

struct ChannelQuantisation {
    uint32_t channelDim, scaleCount;
    const float* scales;
};

static Model& unfinished(Model* model) {
    require(!given(model).finished, "a finished model cannot be changed", BAD_STATE);
    return *model;
}

static Operand& operand_at(Model& model, int64_t index) {
    require(0 <= index && size_t(index) < model.operands.size(), "there is no such operand");
    return model.operands[index];
}

static std::vector<uint32_t> operand_list(Model& model, uint32_t count, const uint32_t* indices) {
    given(indices);
    for (uint32_t at = 0; at < count; at++) operand_at(model, indices[at]);
    return {indices, indices + count};
}

static void define(Operand& operand, Operand::Source source) {
    require(operand.source == Operand::NONE, "an operand is only one of an input, a constant and a result");
    operand.source = source;
}

// Operations may be added in any order.
static void sort_operations(Model& model) {
    std::vector<bool> ready;
    for (const Operand& operand : model.operands) ready.push_back(operand.source != Operand::COMPUTED);
    model.order.clear();
    while (model.order.size() < model.operations.size()) {
        size_t before = model.order.size();
        for (size_t at = 0; at < model.operations.size(); at++) {
            const Operation& operation = model.operations[at];
            bool can_run = !ready[operation.output];
            for (uint32_t input : operation.inputs) can_run = can_run && ready[input];
            if (!can_run) continue;
            ready[operation.output] = true;
            model.order.push_back(at);
        }
        require(model.order.size() > before, "the graph has a cycle");
    }
}

void Model::require_values_kept() const {
    for (const Operand& operand : operands)
        if (operand.borrowed && memcmp(operand.borrowed, operand.value.data(), operand.value.size()))
            undefined("a value of over 128 bytes was changed or freed while its model lived");
}

extern "C" {

int ANeuralNetworksModel_create(Model** model) {
    return api(__func__, [&] { given(model) = new Model; });
}

void ANeuralNetworksModel_free(Model* model) {
    if (model && model->compilations) undefined("a model was freed before its compilation");
    delete model;
}

int ANeuralNetworksModel_addOperand(Model* model, const OperandType* type) {
    return api(__func__, [&] { unfinished(model).operands.emplace_back(given(type)); });
}

int ANeuralNetworksModel_setOperandValue(Model* model, int32_t index, const void* buffer, size_t length) {
    return api(__func__, [&] {
        Operand& operand = operand_at(unfinished(model), index);
        require(buffer || !length, "a value has a length and no buffer", UNEXPECTED_NULL);
        if (!buffer) return define(operand, Operand::OMITTED);
        require(length && length == operand.bytes(), "the value's length is not the operand's");
        define(operand, Operand::CONSTANT);
        operand.value.assign(static_cast<const char*>(buffer), static_cast<const char*>(buffer) + length);
        if (length > MOST_COPIED_BYTES) operand.borrowed = buffer;
    });
}

int ANeuralNetworksModel_setOperandSymmPerChannelQuantParams(Model* model, int32_t index,
                                                             const ChannelQuantisation* channels) {
    return api(__func__, [&] {
        Operand& operand = operand_at(unfinished(model), index);
        require(operand.type == QUANT8_PER_CHANNEL, "this type has no scale for each channel");
        require(given(channels).channelDim < operand.shape.size(), "the channel dimension is out of range");
        require(channels->scaleCount == operand.shape[channels->channelDim], "each channel needs one scale");
        std::vector<float> scales(&given(channels->scales), channels->scales + channels->scaleCount);
        for (float scale : scales) require(scale > 0, "a channel's scale must be positive");
        operand.channel_axis = channels->channelDim;
        operand.channel_scales = scales;
    });
}

int ANeuralNetworksModel_addOperation(Model* model, int32_t code, uint32_t input_count, const uint32_t* inputs,
                                      uint32_t output_count, const uint32_t* outputs) {
    return api(__func__, [&] {
        require(input_count && output_count == 1, "an operation has some inputs and one output");
        auto read = operand_list(unfinished(model), input_count, inputs);
        Operation operation{definition_of(code), read, operand_list(*model, 1, outputs)[0], 0};
        operation.level = check_signature(*model, operation);
        define(model->operands[operation.output], Operand::COMPUTED);
        model->operations.push_back(operation);
    });
}

int ANeuralNetworksModel_identifyInputsAndOutputs(Model* model, uint32_t input_count, const uint32_t* inputs,
                                                  uint32_t output_count, const uint32_t* outputs) {
    return api(__func__, [&] {
        unfinished(model);
        model->inputs = operand_list(*model, input_count, inputs);
        model->outputs = operand_list(*model, output_count, outputs);
        for (uint32_t index : model->inputs) define(model->operands[index], Operand::INPUT);
    });
}

int ANeuralNetworksModel_relaxComputationFloat32toFloat16(Model* model, bool allow) {
    return api(__func__, [&] { unfinished(model).relaxed = allow; });
}

int ANeuralNetworksModel_finish(Model* model) {
    return api(__func__, [&] {
        require(!unfinished(model).inputs.empty() && !model->outputs.empty(), "a model needs an input and an output");
        model->require_values_kept();
        for (const Operand& operand : model->operands) {
            require(operand.source != Operand::NONE, "an operand is neither an input, a constant nor a result");
            require(operand.source == Operand::OMITTED || volume(operand.shape), "the stand-in needs known shapes");
            require(operand.type != QUANT8_PER_CHANNEL || operand.channel_scales.size(), "channel scales are not set");
        }
        for (uint32_t index : model->outputs)
            require(model->operands[index].source == Operand::COMPUTED, "no operation writes an output");
        sort_operations(*model);
        for (Operation& operation : model->operations) {
            Call call{*model, operation, nullptr};
            try {
                operation.definition->run(call);
            } catch (const Refusal& refusal) {
                throw Refusal{refusal.code, operation.definition->name + (": " + refusal.rule)};
            }
        }
        model->finished = true;
    });
}
}
