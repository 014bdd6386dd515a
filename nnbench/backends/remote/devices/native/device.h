/* The thin device: what each API gives the commands that launch kernels. */
#pragma once

#include "handles.h"

enum { MOST_BINDINGS = 32 };

typedef struct {
    void* kernel;
    int has_step;
    int32_t step;
    size_t items[3];
    size_t local[3]; /* zeros leave the choice to the driver */
    uint32_t groups[3];
    uint32_t buffer_count;
    const Buffer* buffers[MOST_BINDINGS];
} Call;

/* How the cost of launching is kept out of a span. */
typedef enum {
    PLAIN,
    GATED, /* nothing starts until all is queued */
    HELD,  /* the first call only holds the queue, and is not repeated or timed */
} LaunchMode;

typedef struct {
    LaunchMode mode;
    const Call *hold, *calls;
    size_t call_count, repeats;
} Batch;

typedef struct {
    double wall;
    int timed, held;
    uint64_t first_tick, last_tick;
} Span;

typedef struct {
    Storage storage;
    Span (*launch)(const Batch* batch);
    void (*release_kernel)(void* kernel);
} Api;

/* An agent opens one device in its life. */
void open_api(const Api* api);
void require_open(const Api* api);
void put_kernel(void* kernel);
