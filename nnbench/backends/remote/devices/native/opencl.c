/* OpenCL 1.2. It launches and times as compute/opencl/device.py does. */
#include <stdlib.h>
#include <string.h>

#include "device.h"

typedef void* Object;
typedef uint32_t Count;

#define FUNCTIONS(F)                                                                                            \
    F(int, clGetPlatformIDs, Count, Object*, Count*)                                                            \
    F(int, clGetPlatformInfo, Object, Count, size_t, void*, size_t*)                                            \
    F(int, clGetDeviceIDs, Object, uint64_t, Count, Object*, Count*)                                            \
    F(int, clGetDeviceInfo, Object, Count, size_t, void*, size_t*)                                              \
    F(Object, clCreateContext, const intptr_t*, Count, const Object*, void*, void*, int*)                       \
    F(Object, clCreateCommandQueue, Object, Object, uint64_t, int*)                                             \
    F(Object, clCreateBuffer, Object, uint64_t, size_t, void*, int*)                                            \
    F(Object, clCreateSubBuffer, Object, uint64_t, Count, const void*, int*)                                    \
    F(int, clReleaseMemObject, Object)                                                                          \
    F(int, clEnqueueWriteBuffer, Object, Object, Count, size_t, size_t, const void*, Count, void*, void*)       \
    F(int, clEnqueueReadBuffer, Object, Object, Count, size_t, size_t, void*, Count, void*, void*)              \
    F(Object, clCreateProgramWithSource, Object, Count, const void**, const size_t*, int*)                      \
    F(Object, clCreateProgramWithBinary, Object, Count, const Object*, const size_t*, const void**, int*, int*) \
    F(int, clBuildProgram, Object, Count, const Object*, const char*, void*, void*)                             \
    F(int, clGetProgramInfo, Object, Count, size_t, void*, size_t*)                                             \
    F(int, clGetProgramBuildInfo, Object, Object, Count, size_t, void*, size_t*)                                \
    F(int, clReleaseProgram, Object)                                                                            \
    F(Object, clCreateKernel, Object, const char*, int*)                                                        \
    F(int, clGetKernelInfo, Object, Count, size_t, void*, size_t*)                                              \
    F(int, clGetKernelWorkGroupInfo, Object, Object, Count, size_t, void*, size_t*)                             \
    F(int, clSetKernelArg, Object, Count, size_t, const void*)                                                  \
    F(int, clReleaseKernel, Object)                                                                             \
    F(int, clEnqueueNDRangeKernel, Object, Object, Count, const size_t*, const size_t*, const size_t*, Count,   \
      const Object*, Object*)                                                                                   \
    F(Object, clCreateUserEvent, Object, int*)                                                                  \
    F(int, clSetUserEventStatus, Object, int)                                                                   \
    F(int, clWaitForEvents, Count, const Object*)                                                               \
    F(int, clGetEventInfo, Object, Count, size_t, void*, size_t*)                                               \
    F(int, clGetEventProfilingInfo, Object, Count, size_t, void*, size_t*)                                      \
    F(int, clReleaseEvent, Object)                                                                              \
    F(int, clFlush, Object)                                                                                     \
    F(int, clFinish, Object)
FUNCTIONS(DECLARE)

enum {
    CL_COMPLETE = 0,
    CL_TRUE = 1,
    CL_MEM_READ_WRITE = 1,
    CL_QUEUE_PROFILING_ENABLE = 2,
    CL_CONTEXT_PLATFORM = 0x1084,
    CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_KERNEL_NAMES = 0x1168,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_NUM_ARGS = 0x1191,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
    CL_BUFFER_CREATE_TYPE_REGION = 0x1220,
    CL_PROFILING_COMMAND_START = 0x1282,
    CL_PROFILING_COMMAND_END = 0x1283,
    MOST_DEVICES = 64,
};
static const uint64_t CL_DEVICE_TYPE_ALL = 0xFFFFFFFF;

typedef struct { size_t origin, size; } cl_buffer_region;

typedef struct {
    Object whole, inner;
} Memory;

static const Api OPENCL;
static Object platforms[MOST_DEVICES], devices[MOST_DEVICES], device, context, queue;
static int device_count;

static void check(int status, const char* doing) {
    if (status) die("OpenCL error %d while %s", status, doing);
}

/* Puts what a query answers, which is nothing if the driver does not know it. */
#define PUT_INFO(query, ...)                                                \
    do {                                                                    \
        size_t length = 0;                                                  \
        if (query(__VA_ARGS__, 0, NULL, &length)) length = 0;               \
        char* answer = zeroed(length, 1);                                   \
        if (length && query(__VA_ARGS__, length, answer, NULL)) length = 0; \
        put_bytes(answer, length);                                          \
        free(answer);                                                       \
    } while (0)

/* A Pixel's library must be switched on, and gives out its functions only through one of its own. */
static void load_functions(void* library) {
    void* (*own_loader)(const char*) = find_symbol(library, "loadOpenCLPointer");
    if (!own_loader) {
        FUNCTIONS(LOAD)
        return;
    }
    ((void (*)(void))require_symbol(library, "enableOpenCL"))();
#define LOAD_THROUGH_IT(result, name, ...) \
    if (!(*(void**)&name = own_loader(#name))) die("the device's library lacks " #name);
    FUNCTIONS(LOAD_THROUGH_IT)
}

static void list_devices(void) {
    static const char* const names[] = {
        "libOpenCL.so.1", "libOpenCL.so", "libOpenCL-pixel.so", "libGLES_mali.so", "libmali.so", "libPVROCL.so", NULL,
    };
    void* library = open_library(names);
    if (!library) {
        refuse(UNAVAILABLE, "the device has no OpenCL library (%s)", library_error());
        return;
    }
    load_functions(library);
    Object found[MOST_DEVICES];
    Count platform_count = 0, count;
    if (clGetPlatformIDs(MOST_DEVICES, found, &platform_count)) platform_count = 0;
    device_count = 0;
    for (Count index = 0; index < platform_count && index < MOST_DEVICES; ++index) {
        Count room = (Count)(MOST_DEVICES - device_count);
        if (clGetDeviceIDs(found[index], CL_DEVICE_TYPE_ALL, room, devices + device_count, &count)) continue;
        for (count = count < room ? count : room; count; --count) platforms[device_count++] = found[index];
    }
    put_integer(device_count);
}

static int take_device(void) { return (int)take_integer(0, device_count - 1); }

static void device_info(void) {
    Object chosen = devices[take_device()];
    Count key = (Count)take_integer(0, UINT32_MAX);
    PUT_INFO(clGetDeviceInfo, chosen, key);
}

static void platform_info(void) {
    Object chosen = platforms[take_device()];
    Count key = (Count)take_integer(0, UINT32_MAX);
    PUT_INFO(clGetPlatformInfo, chosen, key);
}

static void open_device(void) {
    int index = take_device(), status;
    intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)platforms[index], 0};
    open_api(&OPENCL);
    device = devices[index];
    context = clCreateContext(properties, 1, &device, NULL, NULL, &status);
    check(status, "making a context");
    queue = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, &status);
    check(status, "making a queue");
}

static void* allocate(size_t size, size_t guard) {
    int status;
    cl_buffer_region region = {guard, size - guard};
    Object whole = clCreateBuffer(context, CL_MEM_READ_WRITE, size, NULL, &status);
    if (status) return NULL;
    Memory* memory = zeroed(1, sizeof *memory);
    *memory = (Memory){whole, clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &status)};
    check(status, "allocating");
    return memory;
}

static void write_buffer(const Buffer* buffer, size_t offset, const void* data, size_t size) {
    const Memory* memory = buffer->native;
    check(clEnqueueWriteBuffer(queue, memory->whole, CL_TRUE, offset, size, data, 0, NULL, NULL), "uploading");
    check(clFinish(queue), "uploading");
}

static void read_buffer(const Buffer* buffer, size_t offset, void* data, size_t size) {
    const Memory* memory = buffer->native;
    check(clEnqueueReadBuffer(queue, memory->whole, CL_TRUE, offset, size, data, 0, NULL, NULL), "downloading");
}

static void release_buffer(void* native) {
    Memory* memory = native;
    clReleaseMemObject(memory->inner), clReleaseMemObject(memory->whole);
    free(memory);
}

/* Puts whether it was built, and the log. */
static Object build(void) {
    require_open(&OPENCL);
    int is_binary = (int)take_integer(0, 1), status;
    size_t size;
    const void* code = take_bytes(&size);
    const char* options = take_text();
    Object program = is_binary ? clCreateProgramWithBinary(context, 1, &device, &size, &code, NULL, &status)
                               : clCreateProgramWithSource(context, 1, &code, &size, &status);
    check(status, "loading a program");
    put_integer(status = clBuildProgram(program, 1, &device, options, NULL, NULL));
    PUT_INFO(clGetProgramBuildInfo, program, device, CL_PROGRAM_BUILD_LOG);
    if (status) clReleaseProgram(program);
    return status ? NULL : program;
}

/* After the log come the kernels' names, and then the wanted one, if there is such a kernel. */
static void compile(void) {
    const char* entry = take_text();
    Object program = build();
    if (!program) return;
    PUT_INFO(clGetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES);
    int status;
    Object kernel = clCreateKernel(program, entry, &status);
    clReleaseProgram(program);
    if (status) return;
    Count arguments;
    size_t largest_group;
    check(clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof arguments, &arguments, NULL), "asking about a kernel");
    check(clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_WORK_GROUP_SIZE, sizeof(size_t), &largest_group, NULL),
          "asking about a kernel");
    put_kernel(kernel), put_integer(arguments), put_integer((int64_t)largest_group);
}

static void binary(void) {
    Object program = build();
    if (!program) return;
    size_t size;
    check(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL), "asking for a binary");
    void* space = put_space(size);
    check(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof space, &space, NULL), "asking for a binary");
    clReleaseProgram(program);
}

static void release_kernel(void* kernel) { clReleaseKernel(kernel); }

static void set_arguments(const Call* call) {
    for (Count index = 0; index < call->buffer_count; ++index) {
        const Memory* memory = call->buffers[index]->native;
        check(clSetKernelArg(call->kernel, index, sizeof memory->inner, &memory->inner), "giving a kernel a buffer");
    }
    if (call->has_step)
        check(clSetKernelArg(call->kernel, call->buffer_count, sizeof call->step, &call->step), "setting a step");
}

/* Only the first launch and the last get an event, as each would cost a GPU some microseconds. */
static void enqueue(const Call* calls, size_t count, size_t repeats, Object gate, Object events[2]) {
    for (size_t index = 0, total = count * repeats; index < total; ++index) {
        const Call* call = &calls[index % count];
        if (index == 0 || count > 1) set_arguments(call);
        int waits = gate && index == 0;
        Object* event = index == 0 ? &events[0] : index == total - 1 ? &events[1] : NULL;
        const size_t* local = call->local[0] ? call->local : NULL;
        check(clEnqueueNDRangeKernel(queue, call->kernel, 3, NULL, call->items, local, (Count)waits,
                                     waits ? &gate : NULL, event),
              "launching");
    }
    if (!gate) clFlush(queue);
}

static Span launch(const Batch* batch) {
    Object gate = NULL, holding[2] = {NULL}, events[2] = {NULL};
    Span span = {0};
    int status = 0;
    if (batch->mode == GATED) gate = clCreateUserEvent(context, &status);
    check(status, "making a gate");
    if (batch->hold) enqueue(batch->hold, 1, 1, NULL, holding);
    double start = now();
    enqueue(batch->calls, batch->call_count, batch->repeats, gate, events);
    if (gate) start = now(), clSetUserEventStatus(gate, CL_COMPLETE);
    if (batch->hold) {
        check(clGetEventInfo(holding[0], CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL), "holding");
        span.held = status != CL_COMPLETE;
        check(clWaitForEvents(1, holding), "holding the queue");
        start = now();
    }
    Object last = events[1] ? events[1] : events[0];
    check(clWaitForEvents(1, &last), "running");
    span.wall = now() - start;
    span.timed = !clGetEventProfilingInfo(events[0], CL_PROFILING_COMMAND_START, 8, &span.first_tick, NULL) &&
                 !clGetEventProfilingInfo(last, CL_PROFILING_COMMAND_END, 8, &span.last_tick, NULL);
    Object made[] = {gate, holding[0], events[0], events[1]};
    for (size_t index = 0; index < COUNT(made); ++index)
        if (made[index]) clReleaseEvent(made[index]);
    return span;
}

static const Api OPENCL = {{allocate, write_buffer, read_buffer, release_buffer}, launch, release_kernel};

const Command OPENCL_COMMANDS[] = {
    {"opencl devices", list_devices}, {"opencl device info", device_info}, {"opencl platform info", platform_info},
    {"opencl open", open_device},     {"opencl compile", compile},         {"opencl binary", binary},
    {0},
};
