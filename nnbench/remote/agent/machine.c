/* The commands about the machine as a whole. The host knows which files to ask for, and what they mean. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "core.h"

enum { MOST_FILE_BYTES = 1 << 14, MOST_SWEEPERS = 256, LINE_BYTES = 64 };

static int usable_cpus(void) {
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) ? 1 : CPU_COUNT(&cpus);
}

static void describe(void) {
    struct utsname names = {0};
    uname(&names);
    put_text(names.nodename), put_text(names.release), put_text(names.machine);
    put_integer(usable_cpus());
}

/* Empty anywhere but on Android. */
static void property(void) {
    int (*get)(const char*, char*) = find_symbol(RTLD_DEFAULT, "__system_property_get");
    const char* name = take_text();
    char value[128] = "";
    if (get) get(name, value);
    put_text(value);
}

static void put_file(const char* path) {
    static char text[MOST_FILE_BYTES];
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) return;
    size_t size = 0;
    for (ssize_t count; size < sizeof text && (count = read(file, text + size, sizeof text - size)) > 0;)
        size += (size_t)count;
    close(file);
    if (size) put_text(path), put_bytes(text, size);
}

/* `rest` is a pattern for what follows `path`. Android had no glob() before version 9. */
static void put_matches(const char* path, const char* rest) {
    if (!*rest) {
        put_file(path);
        return;
    }
    char part[NAME_MAX + 1], next[PATH_MAX];
    size_t length = strcspn(++rest, "/");
    snprintf(part, sizeof part, "%.*s", (int)length, rest);
    if (!strpbrk(part, "*[")) {
        if (snprintf(next, sizeof next, "%s/%s", path, part) < PATH_MAX) put_matches(next, rest + length);
        return;
    }
    DIR* folder = opendir(*path ? path : "/");
    for (struct dirent* entry; folder && (entry = readdir(folder));)
        if (!fnmatch(part, entry->d_name, FNM_PERIOD) &&
            snprintf(next, sizeof next, "%s/%s", path, entry->d_name) < PATH_MAX)
            put_matches(next, rest + length);
    if (folder) closedir(folder);
}

/* The reply is the path and the first bytes of each file that matches a pattern. */
static void read_files(void) {
    for (int64_t count = take_integer(0, 64); count; --count) {
        const char* pattern = take_text();
        if (*pattern != '/' || strlen(pattern) > NAME_MAX) die("malformed request: a pattern must be a short path");
        put_matches("", pattern);
    }
}

/* Unless `replace` is set, a value that the user gave stays. */
static void set_variable(void) {
    const char *name = take_text(), *value = take_text();
    setenv(name, value, (int)take_integer(0, 1));
}

typedef struct {
    pthread_t thread;
    const volatile char* start;
    size_t size;
} Sweeper;

static void* sweep(void* argument) {
    const Sweeper* sweeper = argument;
    for (size_t at = 0; at < sweeper->size; at += LINE_BYTES) (void)sweeper->start[at];
    return NULL;
}

/* Reads a buffer on every core, since each has caches of its own. */
static void evict(void) {
    Sweeper sweepers[MOST_SWEEPERS];
    size_t size, count = usable_cpus() < MOST_SWEEPERS ? (size_t)usable_cpus() : MOST_SWEEPERS;
    const char* memory = take_memory(&size);
    for (size_t index = 0; index < count; ++index) {
        sweepers[index] = (Sweeper){.start = memory + index * (size / count), .size = size / count};
        if (pthread_create(&sweepers[index].thread, NULL, sweep, &sweepers[index])) die("a thread could not start");
    }
    for (size_t index = 0; index < count; ++index) pthread_join(sweepers[index].thread, NULL);
}

const Command MACHINE_COMMANDS[] = {
    {"describe", describe},         {"property", property}, {"read files", read_files},
    {"set variable", set_variable}, {"evict", evict},       {0},
};
