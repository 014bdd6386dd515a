#include "session.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { MOST_SESSIONS = 4096, MOST_CYCLES = 1 << 20 };

extern const Command SESSION_COMMANDS[];

void put_session(Session* session) { put_handle(SESSION_COMMANDS, session); }

void* take_session(void (*run)(Session* session)) {
    Session* session = take_handle(SESSION_COMMANDS);
    if (session->run != run) die("malformed request: the session is another runtime's");
    return session;
}

void* take_library(void) {
    void* library = dlopen(take_text(), RTLD_NOW | RTLD_LOCAL);
    if (!library) refuse(UNAVAILABLE, "the device cannot load the library: %s", dlerror());
    return library;
}

/* The first list runs once, and is not timed. The second then runs so many times over, and the reply is its seconds. */
static void run(void) {
    for (int64_t left = take_integer(0, MOST_SESSIONS); left; --left) {
        Session* session = take_handle(SESSION_COMMANDS);
        session->run(session);
    }
    int64_t cycles = take_integer(1, MOST_CYCLES);
    size_t count = (size_t)take_integer(1, MOST_SESSIONS);
    Session** sessions = zeroed(count, sizeof *sessions);
    for (size_t index = 0; index < count; ++index) sessions[index] = take_handle(SESSION_COMMANDS);
    double start = now();
    for (; cycles; --cycles)
        for (size_t index = 0; index < count; ++index) sessions[index]->run(sessions[index]);
    put_real(now() - start);
    free(sessions);
}

static void release(void) {
    Session* session = take_back_handle(SESSION_COMMANDS);
    session->release(session);
}

const Command SESSION_COMMANDS[] = {{"run sessions", run}, {"release session", release}, {0}};
