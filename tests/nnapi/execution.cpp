// ANeuralNetworksCompilation and ANeuralNetworksExecution.
#include <time.h>
#include <unistd.h>

#include "standin.h"

struct Compilation : Counted<Compilation> {
    Model* model;
    std::vector<const Device*> devices;  // none if the runtime may choose
    bool finished = false;
    int executions = 0;
};

struct Execution : Counted<Execution> {
    Compilation* compilation;
    std::vector<void*> inputs, outputs;
    bool measured = false, started = false, completed = false;
    uint64_t nanoseconds = 0;
};

static void create_compilation(Model* model, std::vector<const Device*> devices, Compilation** compilation) {
    given(compilation) = nullptr;
    require(given(model).finished, "the model is not finished", BAD_STATE);
    *compilation = new Compilation;
    (*compilation)->model = model;
    (*compilation)->devices = devices;
    model->compilations++;
}

static Execution& preparing(Execution* execution) {
    require(!given(execution).started, "the execution has already been computed", BAD_STATE);
    return *execution;
}

static void bind(const Model& model, const std::vector<uint32_t>& operands, std::vector<void*>& buffers, int32_t index,
                 const OperandType* type, const void* buffer, size_t length) {
    require(0 <= index && size_t(index) < operands.size(), "the model has no such argument");
    const Operand& operand = model.operands[operands[index]];
    if (type) {
        Operand told(*type);
        require(told.type == operand.type && told.shape == operand.shape && told.scale == operand.scale &&
                    told.zero_point == operand.zero_point,
                "the argument's type is not the model's");
    }
    require(buffer, "the argument has no buffer", UNEXPECTED_NULL);
    require(length == operand.bytes(), "the argument's length is not the operand's");
    require(!buffers[index], "the argument is already set", BAD_STATE);
    buffers[index] = const_cast<void*>(buffer);
}

static void evaluate(Model& model, const Execution& execution) {
    std::vector<Values> values(model.operands.size());
    auto take = [&](size_t index, const void* data) {
        values[index] = model.operands[index].load(data);
        if (model.relaxed && model.operands[index].type == TENSOR_FLOAT32)
            for (double& value : values[index]) value = _Float16(value);
    };
    for (size_t index = 0; index < values.size(); index++)
        if (model.operands[index].source == Operand::CONSTANT) take(index, model.operands[index].value.data());
    for (size_t at = 0; at < model.inputs.size(); at++) take(model.inputs[at], execution.inputs[at]);
    for (size_t at : model.order) {
        Call call{model, model.operations[at], &values};
        call.operation.definition->run(call);
        std::vector<char> stored(call.out().bytes());
        call.out().store(call.y(), stored.data());
        take(call.operation.output, stored.data());
    }
    for (size_t at = 0; at < model.outputs.size(); at++)
        model.operands[model.outputs[at]].store(values[model.outputs[at]], execution.outputs[at]);
}

static const Shape& output_shape(Execution* execution, int32_t index) {
    require(given(execution).completed, "the execution has not completed", BAD_STATE);
    const Model& model = *execution->compilation->model;
    require(0 <= index && size_t(index) < model.outputs.size(), "the model has no such output");
    return model.operands[model.outputs[index]].shape;
}

static uint64_t nanoseconds_now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

extern "C" {

int ANeuralNetworksCompilation_create(Model* model, Compilation** compilation) {
    return api(__func__, [&] { create_compilation(model, {}, compilation); });
}

int ANeuralNetworksCompilation_createForDevices(Model* model, const Device* const* devices, uint32_t count,
                                                Compilation** compilation) {
    return api(__func__, [&] { create_compilation(model, chosen_devices(devices, count), compilation); });
}

int ANeuralNetworksCompilation_setPreference(Compilation* compilation, int32_t preference) {
    return api(__func__, [&] {
        require(!given(compilation).finished, "a finished compilation cannot be changed", BAD_STATE);
        require(0 <= preference && preference <= 2, "the preference is unknown");
    });
}

int ANeuralNetworksCompilation_finish(Compilation* compilation) {
    return api(__func__, [&] {
        require(!given(compilation).finished, "the compilation is already finished", BAD_STATE);
        const Model& model = *compilation->model;
        for (const Operation& operation : model.operations)
            require(compilation->devices.empty() || supported(model, operation, compilation->devices),
                    "the devices do not support the whole model");
        compilation->finished = true;
    });
}

void ANeuralNetworksCompilation_free(Compilation* compilation) {
    if (!compilation) return;
    if (compilation->executions) undefined("a compilation was freed before its execution");
    compilation->model->compilations--;
    delete compilation;
}

int ANeuralNetworksExecution_create(Compilation* compilation, Execution** execution) {
    return api(__func__, [&] {
        given(execution) = nullptr;
        require(given(compilation).finished, "the compilation is not finished", BAD_STATE);
        *execution = new Execution;
        (*execution)->compilation = compilation;
        (*execution)->inputs.resize(compilation->model->inputs.size());
        (*execution)->outputs.resize(compilation->model->outputs.size());
        compilation->executions++;
    });
}

void ANeuralNetworksExecution_free(Execution* execution) {
    if (execution) execution->compilation->executions--;
    delete execution;
}

int ANeuralNetworksExecution_setInput(Execution* execution, int32_t index, const OperandType* type, const void* buffer,
                                      size_t length) {
    return api(__func__, [&] {
        const Model& model = *preparing(execution).compilation->model;
        bind(model, model.inputs, execution->inputs, index, type, buffer, length);
    });
}

int ANeuralNetworksExecution_setOutput(Execution* execution, int32_t index, const OperandType* type, void* buffer,
                                       size_t length) {
    return api(__func__, [&] {
        const Model& model = *preparing(execution).compilation->model;
        bind(model, model.outputs, execution->outputs, index, type, buffer, length);
    });
}

int ANeuralNetworksExecution_setMeasureTiming(Execution* execution, bool measure) {
    return api(__func__, [&] {
        require(preparing(execution).compilation->devices.size() == 1, "timing needs a compilation for one device");
        execution->measured = measure;
    });
}

// Its faults: `reported_us` is the time that the device claims, `overrun` writes past the output, `scribble` changes an
// input, and `idle` computes nothing.
int ANeuralNetworksExecution_compute(Execution* execution) {
    return api(__func__, [&] {
        Model& model = *preparing(execution).compilation->model;
        for (auto* buffers : {&execution->inputs, &execution->outputs})
            for (void* buffer : *buffers) require(buffer, "an argument is not set");
        execution->started = true;
        model.require_values_kept();
        double amount;
        uint64_t start = nanoseconds_now();
        if (!has_fault("idle")) evaluate(model, *execution);
        execution->nanoseconds = has_fault("reported_us", &amount) ? amount * 1000 : nanoseconds_now() - start;
        if (has_fault("overrun"))
            static_cast<char*>(execution->outputs[0])[model.operands[model.outputs[0]].bytes()] = 1;
        if (has_fault("scribble")) ++*static_cast<char*>(execution->inputs[0]);
        execution->completed = true;
    });
}

// Drivers count whole microseconds.
int ANeuralNetworksExecution_getDuration(const Execution* execution, int32_t code, uint64_t* duration) {
    return api(__func__, [&] {
        given(duration) = UINT64_MAX;
        require(given(execution).completed, "the execution has not completed", BAD_STATE);
        require(0 <= code && code <= 3, "the duration's code is unknown");
        if (!execution->measured) return;
        const Device& device = *execution->compilation->devices[0];
        if (code % 2 ? device.times_driver : device.times_hardware)
            *duration = uint64_t(ceil(execution->nanoseconds / 1000.0)) * 1000;
    });
}

int ANeuralNetworksExecution_getOutputOperandRank(Execution* execution, int32_t index, uint32_t* rank) {
    return api(__func__, [&] { given(rank) = output_shape(execution, index).size(); });
}

int ANeuralNetworksExecution_getOutputOperandDimensions(Execution* execution, int32_t index, uint32_t* dimensions) {
    return api(__func__, [&] {
        const Shape& shape = output_shape(execution, index);
        std::copy(shape.begin(), shape.end(), &given(dimensions));
    });
}
}
