// The devices, and the faults that a test may ask for.
#include "standin.h"

// STANDIN_FAULT is NAME=NUMBER. A function's name makes it return that code, or crash if the number is negative.
// execution.cpp has the other names.
bool has_fault(const char* name, double* value) {
    const char* fault = getenv("STANDIN_FAULT");
    size_t length = strlen(name);
    if (!fault || strncmp(fault, name, length) || fault[length] != '=') return false;
    if (value) *value = atof(fault + length + 1);
    return true;
}

static bool takes_all(const Model&, const Operation&) { return true; }

static bool takes_float_nhwc(const Model& model, const Operation& operation) {
    bool grouped = !strcmp(operation.definition->name, "GROUPED_CONV_2D");
    return !model.operands[operation.inputs[0]].quantised() && !operation.nchw && !grouped;
}

static const Device DEVICES[] = {
    {"standin-npu", 4, 7, true, true, takes_all},
    {"standin-gpu", 3, 4, false, true, takes_float_nhwc},
    {"standin-dsp", 0, 2, false, false, takes_all},
    {"nnapi-reference", 2, 8, false, false, takes_all},
};
static const uint32_t DEVICE_COUNT = sizeof DEVICES / sizeof *DEVICES;

std::vector<const Device*> chosen_devices(const Device* const* devices, uint32_t count) {
    given(devices);
    require(count, "the set of devices is empty");
    for (uint32_t at = 0; at < count; at++) {
        given(devices[at]);
        require(std::count(devices, devices + count, devices[at]) == 1, "a device is named twice");
    }
    return {devices, devices + count};
}

bool supported(const Model& model, const Operation& operation, const std::vector<const Device*>& devices) {
    for (const Device* device : devices)
        if (operation.level <= device->level && device->takes(model, operation)) return true;
    return false;
}

extern "C" {

int ANeuralNetworks_getDeviceCount(uint32_t* count) {
    return api(__func__, [&] { given(count) = DEVICE_COUNT; });
}

int ANeuralNetworks_getDevice(uint32_t index, const Device** device) {
    return api(__func__, [&] {
        require(index < DEVICE_COUNT, "there is no such device");
        given(device) = &DEVICES[index];
    });
}

int ANeuralNetworksDevice_getName(const Device* device, const char** name) {
    return api(__func__, [&] { given(name) = given(device).name; });
}

int ANeuralNetworksDevice_getType(const Device* device, int32_t* type) {
    return api(__func__, [&] { given(type) = given(device).type; });
}

int ANeuralNetworksDevice_getVersion(const Device* device, const char** version) {
    return api(__func__, [&] { given(version) = given(device).level < 3 ? "UNKNOWN" : "stand-in 1.0"; });
}

int ANeuralNetworksDevice_getFeatureLevel(const Device* device, int64_t* level) {
    return api(__func__, [&] { given(level) = given(device).level + (device->level <= 5 ? 26 : 1000000); });
}

int ANeuralNetworksModel_getSupportedOperationsForDevices(const Model* model, const Device* const* devices,
                                                          uint32_t count, bool* answers) {
    return api(__func__, [&] {
        given(answers);
        require(given(model).finished, "the model is not finished", BAD_STATE);
        auto chosen = chosen_devices(devices, count);
        for (const Operation& operation : model->operations) *answers++ = supported(*model, operation, chosen);
    });
}
}
