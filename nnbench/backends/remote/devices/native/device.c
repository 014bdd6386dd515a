#include "device.h"

#include <stdlib.h>

enum { MOST_CALLS = 1 << 16, MOST_LAUNCHES = 1 << 20 };

static const Api* opened;

void open_api(const Api* api) {
    if (opened) die("malformed request: a device is open already");
    opened = api, storage = &api->storage;
}

void require_open(const Api* api) {
    if (!opened || opened != api) die("malformed request: that device is not open");
}

void put_kernel(void* kernel) { put_handle(&opened, kernel); }

static void take_call(Call* call) {
    call->kernel = take_handle(&opened);
    call->has_step = (int)take_integer(0, 1);
    call->step = (int32_t)take_integer(INT32_MIN, INT32_MAX);
    for (int axis = 0; axis < 3; ++axis) {
        call->items[axis] = (size_t)take_integer(1, PTRDIFF_MAX);
        call->local[axis] = (size_t)take_integer(0, INT32_MAX);
        call->groups[axis] = (uint32_t)(call->items[axis] / (call->local[axis] ? call->local[axis] : 1));
    }
    call->buffer_count = (uint32_t)take_integer(0, MOST_BINDINGS);
    for (uint32_t index = 0; index < call->buffer_count; ++index) call->buffers[index] = take_buffer(storage);
}

static void launch(void) {
    require_open(opened);
    Batch batch = {.mode = (LaunchMode)take_integer(PLAIN, HELD)};
    size_t holds = batch.mode == HELD;
    batch.call_count = (size_t)take_integer(1, MOST_CALLS);
    batch.repeats = (size_t)take_integer(1, MOST_LAUNCHES / (int64_t)batch.call_count);
    Call* calls = zeroed(holds + batch.call_count, sizeof *calls);
    for (size_t index = 0; index < holds + batch.call_count; ++index) take_call(&calls[index]);
    batch.hold = holds ? calls : NULL, batch.calls = calls + holds;
    Span span = opened->launch(&batch);
    free(calls);
    put_real(span.wall), put_integer(span.held), put_integer(span.timed);
    put_integer((int64_t)span.first_tick), put_integer((int64_t)span.last_tick);
}

static void release_kernels(void) {
    require_open(opened);
    for (int64_t count = take_integer(0, INT32_MAX); count; --count) opened->release_kernel(take_back_handle(&opened));
}

const Command DEVICE_COMMANDS[] = {{"launch", launch}, {"release kernels", release_kernels}, {0}};
