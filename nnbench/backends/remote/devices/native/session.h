/* A model that a runtime has loaded. The commands that run and release one serve every runtime. */
#pragma once

#include "handles.h"

typedef struct Session Session;

/* It is the first member of a runtime's own struct. */
struct Session {
    void (*run)(Session* session);
    void (*release)(Session* session);
};

void put_session(Session* session);
/* It must be one that has this function. */
void* take_session(void (*run)(Session* session));

/* Loads the library that the request names. If that fails, it refuses the request and returns 0. */
void* take_library(void);
