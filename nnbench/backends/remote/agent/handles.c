#include "handles.h"

enum { MOST_HANDLES = 1 << 14 };

static struct {
    const void* kind;
    void* object;
} handles[MOST_HANDLES];

void put_handle(const void* kind, void* object) {
    int number = 0;
    while (handles[number].kind)
        if (++number == MOST_HANDLES) die("the agent holds %d buffers and kernels already", MOST_HANDLES);
    handles[number].kind = kind, handles[number].object = object;
    put_integer(number);
}

static int take_number(const void* kind) {
    int number = (int)take_integer(0, MOST_HANDLES - 1);
    if (handles[number].kind != kind) die("malformed request: handle %d is not of the kind that is wanted", number);
    return number;
}

void* take_handle(const void* kind) { return handles[take_number(kind)].object; }

void* take_back_handle(const void* kind) {
    int number = take_number(kind);
    handles[number].kind = NULL;
    return handles[number].object;
}
