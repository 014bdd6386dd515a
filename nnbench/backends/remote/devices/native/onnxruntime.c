/* ONNX Runtime's C API. It is one table of functions, in which each keeps its place from release to release. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "session.h"

typedef void* Object;
typedef void* Status;

#define FUNCTIONS(F)                                                                                                  \
    F(1, int, GetErrorCode, Status)                                                                                   \
    F(2, const char*, GetErrorMessage, Status)                                                                        \
    F(3, Status, CreateEnv, int, const char*, Object*)                                                                \
    F(6, Status, DisableTelemetryEvents, Object)                                                                      \
    F(7, Status, CreateSession, Object, const char*, Object, Object*)                                                 \
    F(9, Status, Run, Object, Object, char**, Object*, size_t, char**, size_t, Object*)                               \
    F(10, Status, CreateSessionOptions, Object*)                                                                      \
    F(11, Status, SetOptimizedModelFilePath, Object, const char*)                                                     \
    F(23, Status, SetSessionGraphOptimizationLevel, Object, int)                                                      \
    F(24, Status, SetIntraOpNumThreads, Object, int)                                                                  \
    F(25, Status, SetInterOpNumThreads, Object, int)                                                                  \
    F(30, Status, SessionGetInputCount, Object, size_t*)                                                              \
    F(31, Status, SessionGetOutputCount, Object, size_t*)                                                             \
    F(36, Status, SessionGetInputName, Object, size_t, Object, char**)                                                \
    F(37, Status, SessionGetOutputName, Object, size_t, Object, char**)                                               \
    F(49, Status, CreateTensorWithDataAsOrtValue, Object, void*, size_t, const int64_t*, size_t, int, Object*)        \
    F(50, Status, IsTensor, Object, int*)                                                                             \
    F(51, Status, GetTensorMutableData, Object, void**)                                                               \
    F(60, Status, GetTensorElementType, Object, int*)                                                                 \
    F(61, Status, GetDimensionsCount, Object, size_t*)                                                                \
    F(62, Status, GetDimensions, Object, int64_t*, size_t)                                                            \
    F(65, Status, GetTensorTypeAndShape, Object, Object*)                                                             \
    F(69, Status, CreateCpuMemoryInfo, int, int, Object*)                                                             \
    F(76, Status, AllocatorFree, Object, void*)                                                                       \
    F(78, Status, GetAllocatorWithDefaultOptions, Object*)                                                            \
    F(93, void, ReleaseStatus, Status)                                                                                \
    F(95, void, ReleaseSession, Object)                                                                               \
    F(96, void, ReleaseValue, Object)                                                                                 \
    F(99, void, ReleaseTensorTypeAndShapeInfo, Object)                                                                \
    F(100, void, ReleaseSessionOptions, Object)                                                                       \
    F(119, Status, CreateEnvWithGlobalThreadPools, int, const char*, Object, Object*)                                 \
    F(120, Status, DisablePerSessionThreads, Object)                                                                  \
    F(121, Status, CreateThreadingOptions, Object*)                                                                   \
    F(125, Status, GetAvailableProviders, char***, int*)                                                              \
    F(130, Status, AddSessionConfigEntry, Object, const char*, const char*)                                           \
    F(147, Status, SetGlobalIntraOpNumThreads, Object, int)                                                           \
    F(148, Status, SetGlobalInterOpNumThreads, Object, int)                                                           \
    F(216, Status, SessionOptionsAppendExecutionProvider, Object, const char*, const char**, const char**, size_t)
#define PLACEMENT_FUNCTIONS(F)                                                                                        \
    F(407, Status, Session_GetEpGraphAssignmentInfo, Object, Object**, size_t*)                                       \
    F(408, Status, EpAssignedSubgraph_GetEpName, Object, const char**)                                                \
    F(409, Status, EpAssignedSubgraph_GetNodes, Object, Object**, size_t*)

#define DECLARE_AT(place, result, name, ...) static result (*name)(__VA_ARGS__);
#define LOAD_AT(place, result, name, ...) *(void**)&name = table[place];
FUNCTIONS(DECLARE_AT)
PLACEMENT_FUNCTIONS(DECLARE_AT)

enum { OLDEST_API = 16, PLACEMENT_API = 24, LOG_ERRORS = 3, NOT_IMPLEMENTED = 9, MOST_AXES = 16, MOST_OPTIONS = 16 };

/* The bytes of each of ONNX's element types that is a number. */
static const size_t ELEMENT_BYTES[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8};

/* A model's inputs, or its outputs. */
typedef struct {
    size_t count;
    char** names;
    Object* values;
} Ports;

typedef struct {
    Session base;
    Object native;
    Ports inputs, outputs;
    int outputs_bound;
} OrtSession;

static void* library;
static Object environment, allocator, cpu_memory;
static int threads, shares_threads;

static void check(Status status) {
    if (status) die("%s", GetErrorMessage(status));
}

/* The reply is the release, and then the providers. */
static void open_runtime(void) {
    if (environment) die("malformed request: the runtime is open already");
    setenv("ORT_DISABLE_TELEMETRY", "1", 0);
    if (!(library = take_library())) return;
    threads = (int)take_integer(1, 4096), shares_threads = (int)take_integer(0, 1);
    const struct {
        void** (*GetApi)(uint32_t);
        const char* (*GetVersionString)(void);
    }* base = ((void* (*)(void))require_symbol(library, "OrtGetApiBase"))();
    int major = 0, minor = 0;
    sscanf(base->GetVersionString(), "%d.%d", &major, &minor);
    int tells_placement = major > 1 || minor >= PLACEMENT_API;
    void** table = base->GetApi(tells_placement ? PLACEMENT_API : OLDEST_API);
    if (!table) {
        refuse(UNAVAILABLE, "ONNX Runtime %s is too old; give 1.%d or later", base->GetVersionString(), OLDEST_API);
        return;
    }
    FUNCTIONS(LOAD_AT)
    if (tells_placement) {
        PLACEMENT_FUNCTIONS(LOAD_AT)
    }
    if (shares_threads) {
        static Object pools;
        check(CreateThreadingOptions(&pools));
        check(SetGlobalIntraOpNumThreads(pools, threads)), check(SetGlobalInterOpNumThreads(pools, 1));
        check(CreateEnvWithGlobalThreadPools(LOG_ERRORS, "nnbench", pools, &environment));
    } else {
        check(CreateEnv(LOG_ERRORS, "nnbench", &environment));
    }
    check(DisableTelemetryEvents(environment));
    check(GetAllocatorWithDefaultOptions(&allocator)), check(CreateCpuMemoryInfo(0, 0, &cpu_memory));
    static char** providers;
    int count;
    check(GetAvailableProviders(&providers, &count));
    put_text(base->GetVersionString());
    for (int index = 0; index < count; ++index) put_text(providers[index]);
}

static size_t take_pairs(const char** keys, const char** values) {
    size_t count = (size_t)take_integer(0, MOST_OPTIONS);
    for (size_t index = 0; index < count; ++index) keys[index] = take_text(), values[index] = take_text();
    return count;
}

/* An older provider, such as NNAPI's, has a function of its own, which takes flags in place of named options. */
static Status append_provider(Object options) {
    const char *name = take_text(), *short_name = take_text(), *keys[MOST_OPTIONS], *values[MOST_OPTIONS];
    size_t count = take_pairs(keys, values);
    if (!*name) return NULL;
    char symbol[128];
    snprintf(symbol, sizeof symbol, "OrtSessionOptionsAppendExecutionProvider_%s", short_name);
    Status (*own)(Object, int) = find_symbol(library, symbol);
    return own ? own(options, 0) : SessionOptionsAppendExecutionProvider(options, name, keys, values, count);
}

static Object take_options(void) {
    Object options;
    check(CreateSessionOptions(&options));
    if (shares_threads) check(DisablePerSessionThreads(options));
    else check(SetIntraOpNumThreads(options, threads)), check(SetInterOpNumThreads(options, 1));
    check(SetSessionGraphOptimizationLevel(options, (int)take_integer(0, 99)));
    const char *optimised = take_text(), *keys[MOST_OPTIONS], *values[MOST_OPTIONS];
    if (*optimised) check(SetOptimizedModelFilePath(options, optimised));
    for (size_t left = take_pairs(keys, values); left--;)
        check(AddSessionConfigEntry(options, keys[left], values[left]));
    return options;
}

static Ports list_ports(Object native, Status (*count)(Object, size_t*),
                        Status (*name)(Object, size_t, Object, char**)) {
    Ports ports;
    check(count(native, &ports.count));
    ports.names = zeroed(ports.count, sizeof *ports.names), ports.values = zeroed(ports.count, sizeof *ports.values);
    put_integer((int64_t)ports.count);
    for (size_t index = 0; index < ports.count; ++index) {
        check(name(native, index, allocator, &ports.names[index]));
        put_text(ports.names[index]);
    }
    return ports;
}

static void release_values(const Ports* ports) {
    for (size_t index = 0; index < ports->count; ++index)
        ReleaseValue(ports->values[index]), ports->values[index] = NULL;
}

static void release_ports(const Ports* ports) {
    release_values(ports);
    for (size_t index = 0; index < ports->count; ++index) check(AllocatorFree(allocator, ports->names[index]));
    free(ports->names), free(ports->values);
}

static void run(Session* base) {
    OrtSession* session = (OrtSession*)base;
    const Ports *in = &session->inputs, *out = &session->outputs;
    if (!session->outputs_bound) release_values(out);
    check(Run(session->native, NULL, in->names, in->values, in->count, out->names, out->count, out->values));
}

static void release(Session* base) {
    OrtSession* session = (OrtSession*)base;
    release_ports(&session->inputs), release_ports(&session->outputs);
    ReleaseSession(session->native);
    free(session);
}

/* The reply is the session, the seconds that loading took, and the names of the inputs and of the outputs. */
static void load(void) {
    if (!environment) die("malformed request: the runtime is not open");
    const char* path = take_text();
    Object options = take_options(), native = NULL;
    double start = now();
    Status status = append_provider(options);
    if (!status) status = CreateSession(environment, path, options, &native);
    ReleaseSessionOptions(options);
    if (status) {
        refuse(GetErrorCode(status) == NOT_IMPLEMENTED ? UNSUPPORTED : COMPILE_ERROR, "%s", GetErrorMessage(status));
        ReleaseStatus(status);
        return;
    }
    OrtSession* session = zeroed(1, sizeof *session);
    session->base = (Session){run, release}, session->native = native;
    put_session(&session->base), put_real(now() - start);
    session->inputs = list_ports(native, SessionGetInputCount, SessionGetInputName);
    session->outputs = list_ports(native, SessionGetOutputCount, SessionGetOutputName);
}

/* The reply is the provider and the number of nodes of each part of the model. An older release tells of none. */
static void placement(void) {
    const OrtSession* session = take_session(run);
    Object *parts, *nodes;
    size_t part_count = 0, node_count;
    if (Session_GetEpGraphAssignmentInfo) check(Session_GetEpGraphAssignmentInfo(session->native, &parts, &part_count));
    for (size_t index = 0; index < part_count; ++index) {
        const char* provider;
        check(EpAssignedSubgraph_GetEpName(parts[index], &provider));
        check(EpAssignedSubgraph_GetNodes(parts[index], &nodes, &node_count));
        put_text(provider), put_integer((int64_t)node_count);
    }
}

static Object* take_value(const Ports* ports) { return &ports->values[take_integer(0, (int64_t)ports->count - 1)]; }

/* Makes a part of a buffer an input or an output. If any output is bound, all must be. */
static void bind(void) {
    OrtSession* session = take_session(run);
    int is_output = (int)take_integer(0, 1);
    Object* value = take_value(is_output ? &session->outputs : &session->inputs);
    size_t size;
    char* memory = take_memory(&size);
    size_t offset = (size_t)take_integer(0, (int64_t)size), rank = (size_t)take_integer(0, MOST_AXES);
    int64_t shape[MOST_AXES];
    for (size_t axis = 0; axis < rank; ++axis) shape[axis] = take_integer(0, INT64_MAX);
    int type = (int)take_integer(1, INT32_MAX);
    ReleaseValue(*value), *value = NULL;
    check(CreateTensorWithDataAsOrtValue(cpu_memory, memory + offset, size - offset, shape, rank, type, value));
    session->outputs_bound |= is_output;
}

/* The reply is a buffer that lasts until the next run, the type and the shape. It is empty unless those are numbers. */
static void output(void) {
    Object value = *take_value(&((OrtSession*)take_session(run))->outputs), facts;
    int is_tensor = 0, type;
    if (value) check(IsTensor(value, &is_tensor));
    if (!is_tensor) return;
    size_t rank;
    int64_t shape[MOST_AXES];
    check(GetTensorTypeAndShape(value, &facts));
    check(GetTensorElementType(facts, &type)), check(GetDimensionsCount(facts, &rank));
    if (rank > MOST_AXES) die("an output has more than %d axes", MOST_AXES);
    check(GetDimensions(facts, shape, rank));
    ReleaseTensorTypeAndShapeInfo(facts);
    size_t size = (size_t)type < COUNT(ELEMENT_BYTES) ? ELEMENT_BYTES[type] : 0;
    if (!size) return;
    for (size_t axis = 0; axis < rank; ++axis) size *= (size_t)shape[axis];
    void* data;
    check(GetTensorMutableData(value, &data));
    put_buffer((Buffer){data, size, 0, &BORROWED_MEMORY}), put_integer(type);
    for (size_t axis = 0; axis < rank; ++axis) put_integer(shape[axis]);
}

const Command ONNXRUNTIME_COMMANDS[] = {
    {"onnxruntime open", open_runtime}, {"onnxruntime load", load},     {"onnxruntime placement", placement},
    {"onnxruntime bind", bind},         {"onnxruntime output", output}, {0},
};
