/* OpenGL ES 3.1. It launches and times as compute/gles/device.py does. */
#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "egl.h"

#define FUNCTIONS(F)                                                               \
    F(const char*, glGetString, unsigned)                                          \
    F(unsigned, glGetError, void)                                                  \
    F(void, glGetInteger64v, unsigned, int64_t*)                                   \
    F(void, glGetIntegeri_v, unsigned, unsigned, int*)                             \
    F(void, glGenBuffers, int, unsigned*)                                          \
    F(void, glDeleteBuffers, int, const unsigned*)                                 \
    F(void, glBindBuffer, unsigned, unsigned)                                      \
    F(void, glBindBufferRange, unsigned, unsigned, unsigned, intptr_t, intptr_t)   \
    F(void, glBufferData, unsigned, intptr_t, const void*, unsigned)               \
    F(void, glBufferSubData, unsigned, intptr_t, intptr_t, const void*)            \
    F(void, glCopyBufferSubData, unsigned, unsigned, intptr_t, intptr_t, intptr_t) \
    F(void*, glMapBufferRange, unsigned, intptr_t, intptr_t, unsigned)             \
    F(unsigned char, glUnmapBuffer, unsigned)                                      \
    F(unsigned, glCreateShaderProgramv, unsigned, int, const char* const*)         \
    F(void, glGetProgramiv, unsigned, unsigned, int*)                              \
    F(void, glGetProgramInfoLog, unsigned, int, int*, char*)                       \
    F(void, glUseProgram, unsigned)                                                \
    F(void, glDeleteProgram, unsigned)                                             \
    F(void, glUniform1i, int, int)                                                 \
    F(void, glDispatchCompute, unsigned, unsigned, unsigned)                       \
    F(void, glMemoryBarrier, unsigned)                                             \
    F(void, glGenQueries, int, unsigned*)                                          \
    F(void, glBeginQuery, unsigned, unsigned)                                      \
    F(void, glEndQuery, unsigned)                                                  \
    F(void*, glFenceSync, unsigned, unsigned)                                      \
    F(unsigned, glClientWaitSync, void*, unsigned, uint64_t)                       \
    F(void, glDeleteSync, void*)                                                   \
    F(void, glFlush, void)                                                         \
    F(void, glFinish, void)
FUNCTIONS(DECLARE)
static void (*glGetQueryObjectui64vEXT)(unsigned, unsigned, uint64_t*);

enum {
    GL_MAP_READ_BIT = 0x1,
    GL_BUFFER_UPDATE_BARRIER_BIT = 0x200,
    GL_OUT_OF_MEMORY = 0x505,
    GL_VENDOR = 0x1F00,
    GL_RENDERER = 0x1F01,
    GL_VERSION = 0x1F02,
    GL_EXTENSIONS = 0x1F03,
    GL_SHADER_STORAGE_BARRIER_BIT = 0x2000,
    GL_QUERY_RESULT = 0x8866,
    GL_TIME_ELAPSED_EXT = 0x88BF,
    GL_STREAM_READ = 0x88E1,
    GL_STATIC_DRAW = 0x88E4,
    GL_LINK_STATUS = 0x8B82,
    GL_COPY_READ_BUFFER = 0x8F36,
    GL_COPY_WRITE_BUFFER = 0x8F37,
    GL_GPU_DISJOINT_EXT = 0x8FBB,
    GL_SHADER_STORAGE_BUFFER = 0x90D2,
    GL_SYNC_GPU_COMMANDS_COMPLETE = 0x9117,
    GL_TIMEOUT_EXPIRED = 0x911B,
    GL_COMPUTE_SHADER = 0x91B9,
    WAIT_NANOSECONDS = 1000000000,
};

static const Api GLES;
static int display_count, is_open;
static unsigned query;

static unsigned name_of(const void* native) { return (unsigned)(uintptr_t)native; }

static void check(const char* doing) {
    unsigned error = glGetError();
    if (error) die("OpenGL ES error 0x%04x while %s", error, doing);
}

static int enter(int display) {
    if (is_open) die("malformed request: a device is open already");
    if (!enter_display(display)) return 0;
#define FIND(result, name, ...) \
    if (!(*(void**)&name = gl_function(#name))) die("the device's OpenGL ES lacks " #name);
    FUNCTIONS(FIND)
    return 1;
}

/* For each display that has ES 3.1: its number, its renderer and its version. */
static void list_devices(void) {
    if ((display_count = find_displays()) < 0) refuse(UNAVAILABLE, "the device has no EGL (%s)", library_error());
    for (int display = 0; display < display_count; ++display) {
        if (!enter(display)) continue;
        put_integer(display), put_text(glGetString(GL_RENDERER)), put_text(glGetString(GL_VERSION));
        leave_display();
    }
}

static void open_device(void) {
    if (!(is_open = enter((int)take_integer(0, display_count - 1)))) die("EGL refused a context");
    open_api(&GLES);
    const char* extensions = glGetString(GL_EXTENSIONS);
    glGetQueryObjectui64vEXT = gl_function("glGetQueryObjectui64vEXT");
    if (glGetQueryObjectui64vEXT && extensions && strstr(extensions, "GL_EXT_disjoint_timer_query"))
        glGenQueries(1, &query);
    put_text(glGetString(GL_VENDOR));
    check("opening the device");
}

/* With an axis of -1 the limit is a plain one. It is zero if the driver does not know it. */
static void limit(void) {
    require_open(&GLES);
    unsigned key = (unsigned)take_integer(0, UINT16_MAX);
    int64_t axis = take_integer(-1, 2), plain[64] = {0}; /* some keys have several values */
    int indexed[64] = {0};
    if (axis < 0) glGetInteger64v(key, plain);
    else glGetIntegeri_v(key, (unsigned)axis, indexed);
    glGetError();
    put_integer(axis < 0 ? plain[0] : indexed[0]);
}

static void release_buffer(void* native) { glDeleteBuffers(1, &(unsigned){name_of(native)}); }

static void* allocate(size_t size, size_t guard) {
    unsigned name;
    (void)guard;
    glGenBuffers(1, &name);
    glBindBuffer(GL_SHADER_STORAGE_BUFFER, name);
    glBufferData(GL_SHADER_STORAGE_BUFFER, (intptr_t)size, NULL, GL_STATIC_DRAW);
    unsigned error = glGetError();
    if (error && error != GL_OUT_OF_MEMORY) die("OpenGL ES error 0x%04x while allocating", error);
    if (error) glDeleteBuffers(1, &name);
    return error ? NULL : (void*)(uintptr_t)name;
}

static void write_buffer(const Buffer* buffer, size_t offset, const void* data, size_t size) {
    glMemoryBarrier(GL_BUFFER_UPDATE_BARRIER_BIT);
    glBindBuffer(GL_SHADER_STORAGE_BUFFER, name_of(buffer->native));
    glBufferSubData(GL_SHADER_STORAGE_BUFFER, (intptr_t)offset, (intptr_t)size, data);
    glFinish();
    check("uploading");
}

/* Through a copy: a driver may move a buffer that is mapped into the host's memory, and leave it there. */
static void read_buffer(const Buffer* buffer, size_t offset, void* data, size_t size) {
    unsigned staging;
    glGenBuffers(1, &staging);
    glMemoryBarrier(GL_BUFFER_UPDATE_BARRIER_BIT);
    glBindBuffer(GL_COPY_READ_BUFFER, name_of(buffer->native));
    glBindBuffer(GL_COPY_WRITE_BUFFER, staging);
    glBufferData(GL_COPY_WRITE_BUFFER, (intptr_t)size, NULL, GL_STREAM_READ);
    glCopyBufferSubData(GL_COPY_READ_BUFFER, GL_COPY_WRITE_BUFFER, (intptr_t)offset, 0, (intptr_t)size);
    const void* mapped = glMapBufferRange(GL_COPY_WRITE_BUFFER, 0, (intptr_t)size, GL_MAP_READ_BIT);
    if (!mapped) die("OpenGL ES error 0x%04x while downloading", glGetError());
    memcpy(data, mapped, size);
    glUnmapBuffer(GL_COPY_WRITE_BUFFER);
    glDeleteBuffers(1, &staging);
}

static void release_kernel(void* kernel) { glUseProgram(0), glDeleteProgram(name_of(kernel)); }

static void compile(void) {
    static char log[1 << 15];
    require_open(&GLES);
    const char* source = take_text();
    unsigned program = glCreateShaderProgramv(GL_COMPUTE_SHADER, 1, &source);
    int linked = log[0] = 0;
    glGetProgramiv(program, GL_LINK_STATUS, &linked);
    glGetProgramInfoLog(program, sizeof log, NULL, log);
    if (linked) put_kernel((void*)(uintptr_t)program), put_text(log);
    else glDeleteProgram(program), refuse(COMPILE_ERROR, "%s", log);
}

static void dispatch(const Call* calls, size_t count, size_t repeats) {
    const Call* bound = NULL;
    for (size_t index = 0; index < count * repeats; ++index) {
        const Call* call = &calls[index % count];
        if (!bound || call->kernel != bound->kernel || memcmp(call->buffers, bound->buffers, sizeof call->buffers)) {
            glUseProgram(name_of(call->kernel));
            for (unsigned binding = 0; binding < call->buffer_count; ++binding) {
                const Buffer* each = call->buffers[binding];
                glBindBufferRange(GL_SHADER_STORAGE_BUFFER, binding, name_of(each->native), (intptr_t)each->guard,
                                  (intptr_t)(each->size - each->guard));
            }
            bound = call;
        }
        if (call->has_step) glUniform1i(0, call->step);
        glDispatchCompute(call->groups[0], call->groups[1], call->groups[2]);
        glMemoryBarrier(GL_SHADER_STORAGE_BARRIER_BIT);
    }
}

static Span launch(const Batch* batch) {
    Span span = {.timed = query != 0};
    void* holding = NULL;
    if (batch->hold) {
        dispatch(batch->hold, 1, 1);
        holding = glFenceSync(GL_SYNC_GPU_COMMANDS_COMPLETE, 0);
        glFlush();
    }
    double start = now();
    if (query) glBeginQuery(GL_TIME_ELAPSED_EXT, query);
    dispatch(batch->calls, batch->call_count, batch->repeats);
    if (query) glEndQuery(GL_TIME_ELAPSED_EXT);
    glFlush();
    if (holding) {
        span.held = glClientWaitSync(holding, 0, 0) == GL_TIMEOUT_EXPIRED;
        while (glClientWaitSync(holding, 0, WAIT_NANOSECONDS) == GL_TIMEOUT_EXPIRED) continue;
        start = now();
    }
    glFinish();
    span.wall = now() - start;
    if (holding) glDeleteSync(holding);
    check("running");
    if (query) {
        int64_t disjoint = 0;
        glGetQueryObjectui64vEXT(query, GL_QUERY_RESULT, &span.last_tick);
        glGetInteger64v(GL_GPU_DISJOINT_EXT, &disjoint);
        if (disjoint) span.last_tick = 0; /* the reading is void, and zero fails the timer's check */
    }
    return span;
}

static const Api GLES = {{allocate, write_buffer, read_buffer, release_buffer}, launch, release_kernel};

const Command GLES_COMMANDS[] = {
    {"gles devices", list_devices}, {"gles open", open_device}, {"gles limit", limit}, {"gles compile", compile}, {0},
};
