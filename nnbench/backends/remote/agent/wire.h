/* What a command is written with. wire.py has the host's half, and describes the format. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PRINTS(at) __attribute__((format(printf, at, at + 1)))
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { MOST_MESSAGE_BYTES = 1 << 25 };

typedef enum { ANSWERED, UNSUPPORTED, COMPILE_ERROR, UNAVAILABLE, FAILED } Outcome;

typedef struct {
    const char* name;
    void (*run)(void);
} Command;

/* Each program that is built on this core defines its tables. A table ends with {0}, and their list with 0. */
extern const Command* const COMMANDS[];

/* The request's next field. A missing field, or one of another type or out of range, ends the agent.
   Text and bytes last until the command returns, and are not aligned. */
int64_t take_integer(int64_t least, int64_t most);
double take_real(void);
const void* take_bytes(size_t* size);
const char* take_text(void);
/* A buffer in ordinary memory, by its handle. It is aligned to a page. */
void* take_memory(size_t* size);

void put_integer(int64_t value);
void put_real(double value);
void put_bytes(const void* data, size_t size);
void put_text(const char* text);
/* A field of bytes, to be filled before the next is put. */
void* put_space(size_t size);

/* Replaces the reply with a reason. The command must then return, and the agent goes on. */
void refuse(Outcome outcome, const char* format, ...) PRINTS(2);
/* Sends the reason, and ends the agent. */
__attribute__((noreturn)) void die(const char* format, ...) PRINTS(1);

/* As calloc, but it dies where that would fail. */
void* zeroed(size_t count, size_t size);
/* Seconds, by a monotonic clock. */
double now(void);

/* The first of the names that loads, from the usual places or Android's vendor folders. The list ends with 0. */
void* open_library(const char* const* names);
/* Why the last call of that found none. */
const char* library_error(void);
void* find_symbol(void* library, const char* name);
void* require_symbol(void* library, const char* name);

/* An API's file lists its functions as F(result, name, parameters...), and gives the list each of these. */
#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
#define LOAD(result, name, ...) *(void**)&name = require_symbol(library, #name);

/* For the message loop. */
void open_wire(int requests, int replies, int escapes);
int receive_request(void);
void send_reply(void);

#ifdef __cplusplus
}
#endif
