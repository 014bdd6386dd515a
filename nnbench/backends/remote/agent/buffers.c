/* The commands that make, fill, read and free buffers, in whichever storage is open. */
#include <stdlib.h>
#include <string.h>

#include "core.h"
#include "handles.h"

enum { PAGE_BYTES = 16384, FILL_BYTES = 1 << 23 };

static void* allocate_memory(size_t size, size_t guard) {
    void* memory;
    (void)guard;
    return posix_memalign(&memory, PAGE_BYTES, size) ? NULL : memory;
}

static void write_memory(const Buffer* buffer, size_t offset, const void* data, size_t size) {
    memcpy((char*)buffer->native + offset, data, size);
}

static void read_memory(const Buffer* buffer, size_t offset, void* data, size_t size) {
    memcpy(data, (char*)buffer->native + offset, size);
}

static const Storage MEMORY = {allocate_memory, write_memory, read_memory, free};
const Storage BORROWED_MEMORY = {NULL, write_memory, read_memory, NULL};
const Storage* storage = &MEMORY;

void put_buffer(Buffer buffer) {
    put_handle(BUFFER_COMMANDS, memcpy(zeroed(1, sizeof buffer), &buffer, sizeof buffer));
}

const Buffer* take_buffer(const Storage* where) {
    const Buffer* buffer = take_handle(BUFFER_COMMANDS);
    if (buffer->storage != where) die("malformed request: the buffer lies in another storage");
    return buffer;
}

void* take_memory(size_t* size) {
    const Buffer* buffer = take_buffer(&MEMORY);
    *size = buffer->size;
    return buffer->native;
}

static size_t take_size(size_t most) { return (size_t)take_integer(0, (int64_t)most); }

static void allocate(void) {
    int64_t size = take_integer(1, INT64_MAX);
    size_t guard = (size_t)take_integer(0, size - 1);
    void* native = size <= PTRDIFF_MAX ? storage->allocate((size_t)size, guard) : NULL;
    if (!native) {
        refuse(UNSUPPORTED, "the device has no room for a buffer of %.1f MiB", (double)size / (1 << 20));
        return;
    }
    put_buffer((Buffer){native, (size_t)size, guard, storage});
}

static void write_buffer(void) {
    const Buffer* buffer = take_handle(BUFFER_COMMANDS);
    size_t offset = take_size(buffer->size), size;
    const void* data = take_bytes(&size);
    if (size > buffer->size - offset) die("malformed request: it writes past the end of a buffer");
    if (size) buffer->storage->write(buffer, offset, data, size);
}

static void fill_buffer(void) {
    const Buffer* buffer = take_handle(BUFFER_COMMANDS);
    size_t offset = take_size(buffer->size), size = take_size(buffer->size - offset);
    size_t step = size < FILL_BYTES ? size : FILL_BYTES;
    void* part = memset(zeroed(step, 1), (int)take_integer(0, 255), step);
    for (size_t done = 0; done < size; done += step)
        buffer->storage->write(buffer, offset + done, part, size - done < step ? size - done : step);
    free(part);
}

static void read_buffer(void) {
    const Buffer* buffer = take_handle(BUFFER_COMMANDS);
    size_t offset = take_size(buffer->size), size = take_size(buffer->size - offset);
    void* data = put_space(size);
    if (size) buffer->storage->read(buffer, offset, data, size);
}

/* Brings a buffer into the processor's caches. */
static void touch(void) {
    static char part[1 << 12];
    const Buffer* buffer = take_handle(BUFFER_COMMANDS);
    for (size_t at = 0; at < buffer->size; at += sizeof part)
        buffer->storage->read(buffer, at, part, buffer->size - at < sizeof part ? buffer->size - at : sizeof part);
}

static void release(void) {
    for (int64_t count = take_integer(0, INT32_MAX); count; --count) {
        Buffer* buffer = take_back_handle(BUFFER_COMMANDS);
        if (buffer->storage->release) buffer->storage->release(buffer->native);
        free(buffer);
    }
}

const Command BUFFER_COMMANDS[] = {
    {"allocate", allocate}, {"write", write_buffer}, {"fill", fill_buffer},
    {"read", read_buffer},  {"touch", touch},        {"release", release},
    {0},
};
