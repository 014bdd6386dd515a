/* LiteRT's C API for compiled models. Each tensor lies where its accelerator wants it. */
#include <stdlib.h>
#include <string.h>

#include "session.h"

typedef void* Object;

enum { MOST_AXES = 8 };

typedef struct {
    unsigned rank : 7, has_strides : 1;
    int32_t sizes[MOST_AXES];
    uint32_t strides[MOST_AXES];
} Layout;

typedef struct {
    int element;
    Layout layout;
} TensorType;

typedef struct {
    int tag;
    struct {
        int type;
        union {
            int64_t number;
            const char* text;
        };
    } value;
} EnvironmentOption;

#define FUNCTIONS(F)                                                                               \
    F(int, LiteRtCreateEnvironment, int, const EnvironmentOption*, Object*)                        \
    F(int, LiteRtGetNumAccelerators, Object, size_t*)                                              \
    F(int, LiteRtGetAccelerator, Object, size_t, Object*)                                          \
    F(int, LiteRtGetAcceleratorName, Object, const char**)                                         \
    F(int, LiteRtGetAcceleratorHardwareSupport, Object, int*)                                      \
    F(int, LiteRtCreateModelFromFile, Object, const char*, Object*)                                \
    F(int, LiteRtGetModelSignature, Object, size_t, Object*)                                       \
    F(int, LiteRtGetNumSignatureInputs, Object, size_t*)                                           \
    F(int, LiteRtGetNumSignatureOutputs, Object, size_t*)                                          \
    F(int, LiteRtGetSignatureInputTensorByIndex, Object, size_t, Object*)                          \
    F(int, LiteRtGetSignatureOutputTensorByIndex, Object, size_t, Object*)                         \
    F(int, LiteRtGetTensorIndex, Object, uint32_t*)                                                \
    F(int, LiteRtGetRankedTensorType, Object, TensorType*)                                         \
    F(int, LiteRtCreateOptions, Object*)                                                           \
    F(int, LiteRtSetOptionsHardwareAccelerators, Object, int)                                      \
    F(int, LiteRtCreateOpaqueOptions, const char*, void*, void (*)(void*), Object*)                \
    F(int, LiteRtAddOpaqueOptions, Object, Object)                                                 \
    F(int, LiteRtCreateCompiledModel, Object, Object, Object, Object*)                             \
    F(int, LiteRtCompiledModelGetDelegationMetrics, Object, Object*)                               \
    F(int, LiteRtGetDelegationMetricsTotalNodeCount, Object, int*)                                 \
    F(int, LiteRtGetNumDelegationMetricsAccelerators, Object, size_t*)                             \
    F(int, LiteRtGetDelegationMetricsAccelerator, Object, size_t, Object*)                         \
    F(int, LiteRtGetAcceleratorDelegationMetricsHardwareType, Object, int*)                        \
    F(int, LiteRtGetAcceleratorDelegationMetricsDelegatedNodeCount, Object, int*)                  \
    F(int, LiteRtCompiledModelResizeInputTensorNonStrict, Object, size_t, size_t, int*, size_t)    \
    F(int, LiteRtGetCompiledModelInputTensorLayout, Object, size_t, size_t, Layout*)               \
    F(int, LiteRtGetCompiledModelOutputTensorLayouts, Object, size_t, size_t, Layout*, _Bool)      \
    F(int, LiteRtGetCompiledModelInputBufferRequirements, Object, size_t, size_t, Object*)         \
    F(int, LiteRtGetCompiledModelOutputBufferRequirements, Object, size_t, size_t, Object*)        \
    F(int, LiteRtCreateManagedTensorBufferFromRequirements, Object, TensorType*, Object, Object*)  \
    F(int, LiteRtGetTensorBufferPackedSize, Object, size_t*)                                       \
    F(int, LiteRtLockTensorBuffer, Object, void**, int)                                            \
    F(int, LiteRtUnlockTensorBuffer, Object)                                                       \
    F(int, LiteRtRunCompiledModel, Object, size_t, size_t, Object*, size_t, Object*)               \
    F(void, LiteRtDestroyTensorBuffer, Object)                                                     \
    F(void, LiteRtDestroyCompiledModel, Object)                                                    \
    F(void, LiteRtDestroyOptions, Object)                                                          \
    F(void, LiteRtDestroyModel, Object)
FUNCTIONS(DECLARE)

enum { PLUGIN_FOLDER = 0, DISPATCH_FOLDER = 1, RUNTIME_FOLDER = 22, TEXT = 8, LOCK_TO_READ = 0, LOCK_TO_CHANGE = 2 };

/* A model's inputs, or its outputs. */
typedef struct {
    size_t count;
    TensorType* types;
    Object* buffers;
} Ports;

typedef struct {
    Session base;
    Object model, options, compiled;
    Ports inputs, outputs;
} LiteRtSession;

static Object environment;

#define CHECK(function, ...) check(function(__VA_ARGS__), #function)

static void check(int status, const char* function) {
    if (status) die("%s failed with status %d", function, status);
}

static void write_tensor(const Buffer* buffer, size_t offset, const void* data, size_t size) {
    void* memory;
    CHECK(LiteRtLockTensorBuffer, buffer->native, &memory, LOCK_TO_CHANGE);
    memcpy((char*)memory + offset, data, size);
    CHECK(LiteRtUnlockTensorBuffer, buffer->native);
}

static void read_tensor(const Buffer* buffer, size_t offset, void* data, size_t size) {
    void* memory;
    CHECK(LiteRtLockTensorBuffer, buffer->native, &memory, LOCK_TO_READ);
    memcpy(data, (char*)memory + offset, size);
    CHECK(LiteRtUnlockTensorBuffer, buffer->native);
}

static const Storage TENSORS = {NULL, write_tensor, read_tensor, NULL};

/* The accelerators' libraries lie in the folder that is named. The reply is each one's hardware and name. */
static void open_runtime(void) {
    if (environment) die("malformed request: the runtime is open already");
    void* library = take_library();
    if (!library) return;
    if (!find_symbol(library, "LiteRtCompiledModelGetDelegationMetrics")) {
        refuse(UNAVAILABLE, "this LiteRT is too old; give 2.5 or later");
        return;
    }
    FUNCTIONS(LOAD)
    static char* folder;
    static const int tags[] = {RUNTIME_FOLDER, DISPATCH_FOLDER, PLUGIN_FOLDER};
    folder = strdup(take_text());
    EnvironmentOption options[COUNT(tags)];
    for (size_t index = 0; index < COUNT(tags); ++index)
        options[index] = (EnvironmentOption){tags[index], {TEXT, {.text = folder}}};
    CHECK(LiteRtCreateEnvironment, take_integer(0, 1) ? COUNT(tags) : 1, options, &environment);
    size_t count;
    CHECK(LiteRtGetNumAccelerators, environment, &count);
    for (size_t index = 0; index < count; ++index) {
        Object accelerator;
        const char* name;
        int hardware;
        CHECK(LiteRtGetAccelerator, environment, index, &accelerator);
        CHECK(LiteRtGetAcceleratorHardwareSupport, accelerator, &hardware);
        CHECK(LiteRtGetAcceleratorName, accelerator, &name);
        put_integer(hardware), put_text(name);
    }
}

static void run(Session* base) {
    LiteRtSession* session = (LiteRtSession*)base;
    const Ports *in = &session->inputs, *out = &session->outputs;
    CHECK(LiteRtRunCompiledModel, session->compiled, 0, in->count, in->buffers, out->count, out->buffers);
}

static void release_ports(const Ports* ports) {
    for (size_t index = 0; index < ports->count; ++index)
        if (ports->buffers[index]) LiteRtDestroyTensorBuffer(ports->buffers[index]);
    free(ports->types), free(ports->buffers);
}

static void release(Session* base) {
    LiteRtSession* session = (LiteRtSession*)base;
    release_ports(&session->inputs), release_ports(&session->outputs);
    if (session->compiled) LiteRtDestroyCompiledModel(session->compiled);
    if (session->model) LiteRtDestroyModel(session->model);
    LiteRtDestroyOptions(session->options);
    free(session);
}

/* After the kinds of hardware come those accelerators' options, each as a name and a text in TOML. */
static Object take_options(void) {
    Object options, own;
    CHECK(LiteRtCreateOptions, &options);
    CHECK(LiteRtSetOptionsHardwareAccelerators, options, (int)take_integer(1, INT32_MAX));
    for (int64_t left = take_integer(0, 16); left; --left) {
        const char* name = take_text();
        CHECK(LiteRtCreateOpaqueOptions, name, strdup(take_text()), free, &own);
        CHECK(LiteRtAddOpaqueOptions, options, own);
    }
    return options;
}

static Ports list_ports(Object signature, int (*count)(Object, size_t*), int (*tensor_at)(Object, size_t, Object*)) {
    Ports ports;
    CHECK(count, signature, &ports.count);
    ports.types = zeroed(ports.count, sizeof *ports.types), ports.buffers = zeroed(ports.count, sizeof *ports.buffers);
    put_integer((int64_t)ports.count);
    for (size_t index = 0; index < ports.count; ++index) {
        Object tensor;
        uint32_t number;
        CHECK(tensor_at, signature, index, &tensor);
        CHECK(LiteRtGetRankedTensorType, tensor, &ports.types[index]);
        CHECK(LiteRtGetTensorIndex, tensor, &number);
        put_integer(number);
    }
    return ports;
}

/* The reply is the session, the seconds that loading took, and the numbers of the inputs and of the outputs. */
static void load(void) {
    if (!environment) die("malformed request: the runtime is not open");
    const char* path = take_text();
    LiteRtSession* session = zeroed(1, sizeof *session);
    session->base = (Session){run, release}, session->options = take_options();
    double start = now();
    int status = LiteRtCreateModelFromFile(environment, path, &session->model);
    if (!status) status = LiteRtCreateCompiledModel(environment, session->model, session->options, &session->compiled);
    if (status) {
        refuse(COMPILE_ERROR, "error: LiteRT refused the model with status %d", status);
        release(&session->base);
        return;
    }
    put_session(&session->base), put_real(now() - start);
    Object signature;
    CHECK(LiteRtGetModelSignature, session->model, 0, &signature);
    session->inputs = list_ports(signature, LiteRtGetNumSignatureInputs, LiteRtGetSignatureInputTensorByIndex);
    session->outputs = list_ports(signature, LiteRtGetNumSignatureOutputs, LiteRtGetSignatureOutputTensorByIndex);
}

/* The reply is the model's nodes, and then the hardware of each accelerator and the nodes that it took. */
static void placement(void) {
    const LiteRtSession* session = take_session(run);
    Object metrics, own;
    int nodes, hardware;
    size_t count;
    CHECK(LiteRtCompiledModelGetDelegationMetrics, session->compiled, &metrics);
    CHECK(LiteRtGetDelegationMetricsTotalNodeCount, metrics, &nodes);
    CHECK(LiteRtGetNumDelegationMetricsAccelerators, metrics, &count);
    put_integer(nodes);
    for (size_t index = 0; index < count; ++index) {
        CHECK(LiteRtGetDelegationMetricsAccelerator, metrics, index, &own);
        CHECK(LiteRtGetAcceleratorDelegationMetricsHardwareType, own, &hardware);
        CHECK(LiteRtGetAcceleratorDelegationMetricsDelegatedNodeCount, own, &nodes);
        put_integer(hardware), put_integer(nodes);
    }
}

static void take_shape(Object compiled, size_t input, Layout* layout) {
    int sizes[MOST_AXES];
    size_t rank = (size_t)take_integer(0, MOST_AXES);
    for (size_t axis = 0; axis < rank; ++axis) sizes[axis] = (int)take_integer(0, INT32_MAX);
    if (rank == layout->rank && !memcmp(sizes, layout->sizes, rank * sizeof *sizes)) return;
    CHECK(LiteRtCompiledModelResizeInputTensorNonStrict, compiled, 0, input, sizes, rank);
    CHECK(LiteRtGetCompiledModelInputTensorLayout, compiled, 0, input, layout);
}

static void put_tensors(Object compiled, const Ports* ports, int (*requirements)(Object, size_t, size_t, Object*)) {
    for (size_t index = 0; index < ports->count; ++index) {
        TensorType* type = &ports->types[index];
        Object needs, *buffer = &ports->buffers[index];
        size_t size;
        if (*buffer) die("malformed request: the tensors are allocated already");
        CHECK(requirements, compiled, 0, index, &needs);
        CHECK(LiteRtCreateManagedTensorBufferFromRequirements, environment, type, needs, buffer);
        CHECK(LiteRtGetTensorBufferPackedSize, *buffer, &size);
        put_buffer((Buffer){*buffer, size, 0, &TENSORS}), put_integer(type->element), put_integer(type->layout.rank);
        for (int axis = 0; axis < type->layout.rank; ++axis) put_integer(type->layout.sizes[axis]);
    }
}

/* It is given each input's shape. The reply is a buffer, a type and a shape for each input, and then each output. */
static void allocate(void) {
    const LiteRtSession* session = take_session(run);
    const Ports *in = &session->inputs, *out = &session->outputs;
    for (size_t index = 0; index < in->count; ++index) take_shape(session->compiled, index, &in->types[index].layout);
    Layout* layouts = zeroed(out->count, sizeof *layouts);
    CHECK(LiteRtGetCompiledModelOutputTensorLayouts, session->compiled, 0, out->count, layouts, 1);
    for (size_t index = 0; index < out->count; ++index) out->types[index].layout = layouts[index];
    free(layouts);
    put_tensors(session->compiled, in, LiteRtGetCompiledModelInputBufferRequirements);
    put_tensors(session->compiled, out, LiteRtGetCompiledModelOutputBufferRequirements);
}

const Command LITERT_COMMANDS[] = {
    {"litert open", open_runtime}, {"litert load", load}, {"litert placement", placement},
    {"litert allocate", allocate}, {0},
};
