/* A command for each phase. model.py writes the fields of `build`. */
#include <stdlib.h>
#include <string.h>

#include "handles.h"
#include "nnapi.h"

enum { MOST_AXES = 8, MOST_LISTED = 64, MOST_OPERANDS = 1 << 16, MOST_IN_TURN = 256 };
enum { NO_VALUE, OMITTED, CONSTANT };

typedef struct {
    void* data;
    size_t size;
} Region;

typedef struct {
    uint32_t count, indices[MOST_LISTED];
} List;

/* The host keeps the buffers of its arguments and constants for as long as it lives. */
typedef struct {
    Device* device;
    Model* model;
    Compilation* compilation;
    List inputs, outputs;
    Region input_regions[MOST_LISTED], output_regions[MOST_LISTED];
} Program;

static const char PROGRAM = 0;

static void list_devices(void) {
    uint32_t count;
    if (!load_library() || !TRY(LISTING, _getDeviceCount, &count)) return;
    for (uint32_t index = 0; index < count; ++index) {
        Device* device;
        const char *name, *version;
        int32_t type;
        int64_t level;
        if (!(TRY(LISTING, _getDevice, index, &device) && TRY(LISTING, Device_getName, device, &name) &&
              TRY(LISTING, Device_getType, device, &type) && TRY(LISTING, Device_getVersion, device, &version) &&
              TRY(LISTING, Device_getFeatureLevel, device, &level)))
            return;
        put_text(name), put_integer(type), put_text(version), put_integer(level);
    }
}

static uint32_t take_count(uint32_t most) { return (uint32_t)take_integer(0, most); }

static List take_list(void) {
    List list = {take_count(MOST_LISTED), {0}};
    for (uint32_t at = 0; at < list.count; ++at) list.indices[at] = take_count(MOST_OPERANDS);
    return list;
}

static Region take_region(void) {
    size_t size;
    char* memory = take_memory(&size);
    size_t offset = (size_t)take_integer(0, (int64_t)size);
    return (Region){memory + offset, (size_t)take_integer(1, (int64_t)(size - offset))};
}

static bool set_channel_scales(Model* model, int32_t index) {
    size_t size;
    const void* unaligned = take_bytes(&size);
    if (!size) return true;
    uint32_t axis = take_count(MOST_AXES);
    float* scales = memcpy(zeroed(size, 1), unaligned, size);
    ChannelScales channels = {axis, (uint32_t)(size / sizeof(float)), scales};
    bool done = TRY(BUILDING, Model_setOperandSymmPerChannelQuantParams, model, index, &channels);
    free(scales);
    return done;
}

static bool add_operand(Model* model, int32_t index) {
    OperandType type;
    uint32_t dimensions[MOST_AXES];
    type.type = (int32_t)take_count(INT32_MAX);
    type.rank = take_count(MOST_AXES);
    for (uint32_t axis = 0; axis < type.rank; ++axis) dimensions[axis] = take_count(UINT32_MAX);
    type.dimensions = type.rank ? dimensions : NULL;
    type.scale = (float)take_real();
    type.zero_point = (int32_t)take_integer(-128, 255);
    if (!TRY(BUILDING, Model_addOperand, model, &type) || !set_channel_scales(model, index)) return false;
    uint32_t kind = take_count(CONSTANT);
    Region value = kind == CONSTANT ? take_region() : (Region){NULL, 0};
    return kind == NO_VALUE || TRY(BUILDING, Model_setOperandValue, model, index, value.data, value.size);
}

static bool add_operation(Model* model) {
    int32_t code = (int32_t)take_count(INT32_MAX);
    List inputs = take_list();
    List outputs = take_list();
    return TRY(BUILDING, Model_addOperation, model, code, inputs.count, inputs.indices, outputs.count, outputs.indices);
}

static List take_arguments(Region* regions) {
    List list = take_list();
    for (uint32_t at = 0; at < list.count; ++at) regions[at] = take_region();
    return list;
}

/* Replies with whether the device supports each operation. */
static bool build_model(Program* program) {
    uint32_t device = take_count(UINT32_MAX);
    if (!load_library() || !TRY(BUILDING, _getDevice, device, &program->device)) return false;
    if (!TRY(BUILDING, Model_create, &program->model)) return false;
    Model* model = program->model;
    if (take_count(1) && !TRY(BUILDING, Model_relaxComputationFloat32toFloat16, model, true)) return false;
    for (uint32_t index = 0, count = take_count(MOST_OPERANDS); index < count; ++index)
        if (!add_operand(model, (int32_t)index)) return false;
    uint32_t operations = take_count(MOST_OPERANDS);
    for (uint32_t index = 0; index < operations; ++index)
        if (!add_operation(model)) return false;
    List in = program->inputs = take_arguments(program->input_regions);
    List out = program->outputs = take_arguments(program->output_regions);
    return TRY(BUILDING, Model_identifyInputsAndOutputs, model, in.count, in.indices, out.count, out.indices) &&
           TRY(BUILDING, Model_finish, model) &&
           TRY(BUILDING, Model_getSupportedOperationsForDevices, model, &program->device, 1, put_space(operations));
}

static void destroy(Program* program) {
    if (program->compilation) nn.Compilation_free(program->compilation);
    if (program->model) nn.Model_free(program->model);
    free(program);
}

static void build(void) {
    Program* program = zeroed(1, sizeof *program);
    if (build_model(program)) put_handle(&PROGRAM, program);
    else destroy(program);
}

/* Replies with the seconds that it took. A compilation for named devices never falls back on another. */
static void compile(void) {
    Program* program = take_handle(&PROGRAM);
    if (program->compilation) die("malformed request: the model is already compiled");
    double start = now();
    if (TRY(COMPILING, Compilation_createForDevices, program->model, &program->device, 1, &program->compilation) &&
        TRY(COMPILING, Compilation_setPreference, program->compilation, PREFER_SUSTAINED_SPEED) &&
        TRY(COMPILING, Compilation_finish, program->compilation))
        put_real(now() - start);
}

typedef struct {
    double wall, driver[2];
    bool missing[2];
} Seconds;

static bool compute(const Program* program, Execution* execution, Seconds* total) {
    for (uint32_t at = 0; at < program->inputs.count; ++at) {
        Region input = program->input_regions[at];
        if (!TRY(EXECUTING, Execution_setInput, execution, (int32_t)at, NULL, input.data, input.size)) return false;
    }
    for (uint32_t at = 0; at < program->outputs.count; ++at) {
        Region output = program->output_regions[at];
        if (!TRY(EXECUTING, Execution_setOutput, execution, (int32_t)at, NULL, output.data, output.size)) return false;
    }
    if (!TRY(EXECUTING, Execution_setMeasureTiming, execution, true)) return false;
    double start = now();
    int result = nn.Execution_compute(execution);
    total->wall += now() - start;
    if (!succeeded(EXECUTING, "Execution_compute", result)) return false;
    for (int code = DURATION_ON_HARDWARE; code <= DURATION_IN_DRIVER; ++code) {
        uint64_t nanoseconds;
        if (!TRY(EXECUTING, Execution_getDuration, execution, code, &nanoseconds)) return false;
        if (nanoseconds == UINT64_MAX) total->missing[code] = true;
        else total->driver[code] += (double)nanoseconds * 1e-9;
    }
    return true;
}

/* Runs some programs in turn, a number of times. Replies with the seconds by the clock, on the hardware and in the
   driver, or with -1 for a duration that some execution lacked. Before Android 12 an execution serves only once. */
static void execute(void) {
    const Program* programs[MOST_IN_TURN];
    uint32_t cycles = take_count(INT32_MAX), count = take_count(MOST_IN_TURN);
    for (uint32_t at = 0; at < count; ++at)
        if (!(programs[at] = take_handle(&PROGRAM))->compilation) die("malformed request: the model is not compiled");
    Seconds total = {0};
    while (cycles--)
        for (uint32_t at = 0; at < count; ++at) {
            Execution* execution;
            if (!TRY(EXECUTING, Execution_create, programs[at]->compilation, &execution)) return;
            bool done = compute(programs[at], execution, &total);
            nn.Execution_free(execution);
            if (!done) return;
        }
    put_real(total.wall);
    for (int code = DURATION_ON_HARDWARE; code <= DURATION_IN_DRIVER; ++code)
        put_real(total.missing[code] ? -1 : total.driver[code]);
}

static void free_model(void) { destroy(take_back_handle(&PROGRAM)); }

static const Command NNAPI_COMMANDS[] = {
    {"list devices", list_devices}, {"build", build}, {"compile", compile}, {"execute", execute},
    {"free model", free_model},     {0},
};

const Command* const COMMANDS[] = {NNAPI_COMMANDS, 0};
