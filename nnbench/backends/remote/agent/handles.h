/* The host names buffers and kernels by numbers, which are checked before each use. */
#pragma once

#include "wire.h"

/* `kind` is any address that tells one kind of object from the others. */
void put_handle(const void* kind, void* object);
void* take_handle(const void* kind);
/* As `take_handle`, after which the number is free again. */
void* take_back_handle(const void* kind);

typedef struct Buffer Buffer;

/* Where buffers lie. `allocate` returns 0 if there is no room. Kernels see a buffer from `guard` on.
   A storage whose buffers belong to a runtime has neither `allocate` nor `release`. */
typedef struct {
    void* (*allocate)(size_t size, size_t guard);
    void (*write)(const Buffer* buffer, size_t offset, const void* data, size_t size);
    void (*read)(const Buffer* buffer, size_t offset, void* data, size_t size);
    void (*release)(void* native);
} Storage;

struct Buffer {
    void* native;
    size_t size, guard;
    const Storage* storage;
};

/* For the buffers to come. At first it is ordinary memory. */
extern const Storage* storage;

extern const Storage BORROWED_MEMORY;

void put_buffer(Buffer buffer);
/* It must lie in that storage. */
const Buffer* take_buffer(const Storage* where);
