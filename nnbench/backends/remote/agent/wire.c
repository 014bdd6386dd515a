/* Reads requests and writes replies. Every target is little-endian, as the format is. */
#include "wire.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core.h"

typedef struct {
    unsigned char* data;
    size_t size, room;
} Message;

static Message request, reply;
static size_t taken;
static int input, output, escaping;

enum { ESCAPE = 0xDB, ESCAPED_BIT = 0x40, CONTROL_Z = 0x1A };

void open_wire(int requests, int replies, int escapes) { input = requests, output = replies, escaping = escapes; }

void* zeroed(size_t count, size_t size) {
    void* memory = calloc(count ? count : 1, size);
    if (!memory) die("the device is out of memory");
    return memory;
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void* extend(Message* message, size_t more) {
    if (more > MOST_MESSAGE_BYTES - message->size) die("a message is longer than %d bytes", MOST_MESSAGE_BYTES);
    if (message->size + more > message->room) {
        size_t room = message->size + more + 65536;
        unsigned char* moved = realloc(message->data, room);
        if (!moved) _exit(EXIT_GAVE_UP);
        message->data = moved, message->room = room;
    }
    message->size += more;
    return message->data + message->size - more;
}

/* Returns how many bytes are left. An escape may end one read, and its byte begin the next. */
static size_t unescape(unsigned char* data, size_t size) {
    static unsigned char flip;
    size_t kept = 0;
    for (size_t at = 0; at < size; ++at)
        if (data[at] == ESCAPE) flip = ESCAPED_BIT;
        else data[kept++] = data[at] ^ flip, flip = 0;
    return kept;
}

static int read_all(void* data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = read(input, (char*)data + done, size - done);
        if (count == 0 || (count < 0 && errno != EINTR)) return 0;
        if (count > 0) done += escaping ? unescape((unsigned char*)data + done, (size_t)count) : (size_t)count;
    }
    return 1;
}

int write_all(int file, const void* data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(file, (const char*)data + done, size - done);
        if (count < 0 && errno != EINTR) return 0;
        if (count > 0) done += (size_t)count;
    }
    return 1;
}

static int write_escaped(int file, const void* data, size_t size) {
    static unsigned char part[1 << 16];
    size_t held = 0;
    for (const unsigned char *at = data, *end = at + size; at < end; ++at) {
        if (*at == '\n' || *at == '\r' || *at == CONTROL_Z || *at == ESCAPE)
            part[held++] = ESCAPE, part[held++] = *at ^ ESCAPED_BIT;
        else part[held++] = *at;
        if (held + 2 <= sizeof part) continue;
        if (!write_all(file, part, held)) return 0;
        held = 0;
    }
    return write_all(file, part, held);
}

static void begin_reply(Outcome outcome) {
    reply.size = 0;
    extend(&reply, sizeof(uint32_t));
    put_integer(outcome);
}

int receive_request(void) {
    uint32_t size = 0;
    while (!size) /* an empty message is a heartbeat */
        if (!read_all(&size, sizeof size)) return 0;
    begin_reply(ANSWERED);
    request.size = taken = 0;
    return read_all(extend(&request, size), size);
}

void send_reply(void) {
    uint32_t size = (uint32_t)(reply.size - sizeof size);
    memcpy(reply.data, &size, sizeof size);
    fflush(NULL); /* a kernel's printf */
    if (!(escaping ? write_escaped : write_all)(output, reply.data, reply.size)) _exit(EXIT_GAVE_UP);
}

static const unsigned char* take(size_t size) {
    if (size > request.size - taken) die("malformed request: it ends too soon");
    taken += size;
    return request.data + taken - size;
}

static void take_field(char type, void* value, size_t size) {
    if (*take(1) != type) die("malformed request: expected a field of type %c", type);
    memcpy(value, take(size), size);
}

int64_t take_integer(int64_t least, int64_t most) {
    int64_t value;
    take_field('i', &value, sizeof value);
    if (value < least || value > most)
        die("malformed request: %lld is outside %lld to %lld", (long long)value, (long long)least, (long long)most);
    return value;
}

double take_real(void) {
    double value;
    take_field('f', &value, sizeof value);
    return value;
}

const void* take_bytes(size_t* size) {
    uint32_t length;
    take_field('b', &length, sizeof length);
    const unsigned char* data = take(*size = length);
    if (*take(1)) die("malformed request: a field does not end with a zero");
    return data;
}

const char* take_text(void) {
    size_t size;
    const char* text = take_bytes(&size);
    if (strlen(text) != size) die("malformed request: a text holds a zero");
    return text;
}

static void put_field(char type, const void* value, size_t size) {
    *(char*)extend(&reply, 1) = type;
    memcpy(extend(&reply, size), value, size);
}

void put_integer(int64_t value) { put_field('i', &value, sizeof value); }

void put_real(double value) { put_field('f', &value, sizeof value); }

void* put_space(size_t size) {
    uint32_t length = (uint32_t)size;
    put_field('b', &length, sizeof length);
    extend(&reply, size);
    unsigned char* end = extend(&reply, 1);
    *end = 0;
    return end - size;
}

void put_bytes(const void* data, size_t size) {
    void* space = put_space(size);
    if (size) memcpy(space, data, size);
}

void put_text(const char* text) { put_bytes(text, text ? strlen(text) : 0); }

static void give_reason(Outcome outcome, const char* format, va_list values) {
    static char reason[65536];
    vsnprintf(reason, sizeof reason, format, values);
    begin_reply(outcome);
    put_text(reason);
}

void refuse(Outcome outcome, const char* format, ...) {
    va_list values;
    va_start(values, format);
    give_reason(outcome, format, values);
    va_end(values);
}

void die(const char* format, ...) {
    va_list values;
    va_start(values, format);
    give_reason(FAILED, format, values);
    va_end(values);
    send_reply();
    _exit(EXIT_GAVE_UP);
}
