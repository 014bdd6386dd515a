/* Finds a driver's library at run time, so that one agent serves every device. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "wire.h"

#if UINTPTR_MAX > 0xFFFFFFFF
#define LIB "lib64/"
#else
#define LIB "lib/"
#endif

static const char* const FOLDERS[] = {
    "", "/vendor/" LIB, "/vendor/" LIB "egl/", "/system/vendor/" LIB, "/system/vendor/" LIB "egl/", "/system/" LIB,
};

static char first_error[512];

void* open_library(const char* const* names) {
    first_error[0] = 0;
    for (; *names; ++names)
        for (size_t index = 0; index < COUNT(FOLDERS); ++index) {
            char path[256];
            snprintf(path, sizeof path, "%s%s", FOLDERS[index], *names);
            void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
            if (library) return library;
            if (!first_error[0]) snprintf(first_error, sizeof first_error, "%s", dlerror());
        }
    return NULL;
}

const char* library_error(void) { return first_error; }

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

void* require_symbol(void* library, const char* name) {
    void* symbol = find_symbol(library, name);
    if (!symbol) die("the device's library lacks %s", name);
    return symbol;
}
