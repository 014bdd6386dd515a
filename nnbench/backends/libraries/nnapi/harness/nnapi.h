/* What the harness uses of Android's NeuralNetworks.h, all of it from Android 10 or before. */
#pragma once

#include <stdbool.h>

#include "wire.h"

typedef struct Device Device;
typedef struct Model Model;
typedef struct Compilation Compilation;
typedef struct Execution Execution;

typedef struct {
    int32_t type;
    uint32_t rank;
    const uint32_t* dimensions;
    float scale;
    int32_t zero_point;
} OperandType;

typedef struct {
    uint32_t axis, count;
    const float* scales;
} ChannelScales;

enum { PREFER_SUSTAINED_SPEED = 2 };
enum { DURATION_ON_HARDWARE = 0, DURATION_IN_DRIVER = 1 };

/* Each name follows "ANeuralNetworks". */
#define FUNCTIONS(F)                                                                                    \
    F(int, _getDeviceCount, uint32_t*)                                                                  \
    F(int, _getDevice, uint32_t, Device**)                                                              \
    F(int, Device_getName, const Device*, const char**)                                                 \
    F(int, Device_getType, const Device*, int32_t*)                                                     \
    F(int, Device_getVersion, const Device*, const char**)                                              \
    F(int, Device_getFeatureLevel, const Device*, int64_t*)                                             \
    F(int, Model_create, Model**)                                                                       \
    F(int, Model_addOperand, Model*, const OperandType*)                                                \
    F(int, Model_setOperandValue, Model*, int32_t, const void*, size_t)                                 \
    F(int, Model_setOperandSymmPerChannelQuantParams, Model*, int32_t, const ChannelScales*)            \
    F(int, Model_addOperation, Model*, int32_t, uint32_t, const uint32_t*, uint32_t, const uint32_t*)   \
    F(int, Model_identifyInputsAndOutputs, Model*, uint32_t, const uint32_t*, uint32_t, const uint32_t*) \
    F(int, Model_relaxComputationFloat32toFloat16, Model*, bool)                                        \
    F(int, Model_finish, Model*)                                                                        \
    F(int, Model_getSupportedOperationsForDevices, const Model*, Device* const*, uint32_t, bool*)       \
    F(void, Model_free, Model*)                                                                         \
    F(int, Compilation_createForDevices, Model*, Device* const*, uint32_t, Compilation**)               \
    F(int, Compilation_setPreference, Compilation*, int32_t)                                            \
    F(int, Compilation_finish, Compilation*)                                                            \
    F(void, Compilation_free, Compilation*)                                                             \
    F(int, Execution_create, Compilation*, Execution**)                                                 \
    F(int, Execution_setInput, Execution*, int32_t, const OperandType*, const void*, size_t)            \
    F(int, Execution_setOutput, Execution*, int32_t, const OperandType*, void*, size_t)                 \
    F(int, Execution_setMeasureTiming, Execution*, bool)                                                \
    F(int, Execution_compute, Execution*)                                                               \
    F(int, Execution_getDuration, const Execution*, int32_t, uint64_t*)                                 \
    F(void, Execution_free, Execution*)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct {
    FUNCTIONS(DECLARE)
} Library;
#undef DECLARE

extern Library nn;

typedef enum { LISTING, BUILDING, COMPILING, EXECUTING } Phase;

/* Each of these two refuses the request where it returns false. */
bool load_library(void);
bool succeeded(Phase phase, const char* function, int result);
#define TRY(phase, function, ...) succeeded(phase, #function, nn.function(__VA_ARGS__))
