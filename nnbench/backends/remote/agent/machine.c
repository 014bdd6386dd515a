/* The commands about the machine as a whole. The host knows which files to ask for, and what they mean. */
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "core.h"

enum { MOST_FILE_BYTES = 1 << 14, MOST_SWEEPERS = 256, LINE_BYTES = 64 };

static cpu_set_t usable_cores(void) {
    cpu_set_t cores = {0};
    if (sched_getaffinity(0, sizeof cores, &cores)) CPU_SET(0, &cores);
    return cores;
}

static void describe(void) {
    struct utsname names = {0};
    uname(&names);
    put_text(names.nodename), put_text(names.release), put_text(names.machine);
    cpu_set_t cores = usable_cores();
    for (int core = 0; core < CPU_SETSIZE; ++core)
        if (CPU_ISSET(core, &cores)) put_integer(core);
}

/* Every thread and program that starts afterwards keeps to these cores. */
static void use_cores(void) {
    cpu_set_t cores = {0};
    for (int64_t count = take_integer(1, CPU_SETSIZE); count; --count) {
        int core = (int)take_integer(0, CPU_SETSIZE - 1);
        CPU_SET(core, &cores);
    }
    if (sched_setaffinity(0, sizeof cores, &cores)) refuse(UNAVAILABLE, "the device does not allow those cores");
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

/* The reply is the path and the first bytes of each file that matches a pattern. */
static void read_files(void) {
    for (int64_t count = take_integer(0, 64); count; --count) {
        glob_t found;
        if (glob(take_text(), 0, NULL, &found)) continue;
        for (size_t index = 0; index < found.gl_pathc; ++index) put_file(found.gl_pathv[index]);
        globfree(&found);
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
    cpu_set_t cores = usable_cores();
    size_t size, count = CPU_COUNT(&cores) < MOST_SWEEPERS ? (size_t)CPU_COUNT(&cores) : MOST_SWEEPERS;
    const char* memory = take_memory(&size);
    for (size_t index = 0; index < count; ++index) {
        sweepers[index] = (Sweeper){.start = memory + index * (size / count), .size = size / count};
        if (pthread_create(&sweepers[index].thread, NULL, sweep, &sweepers[index])) die("a thread could not start");
    }
    for (size_t index = 0; index < count; ++index) pthread_join(sweepers[index].thread, NULL);
}

const Command MACHINE_COMMANDS[] = {
    {"describe", describe},         {"property", property}, {"read files", read_files},
    {"set variable", set_variable}, {"evict", evict},       {"use cores", use_cores},
    {0},
};
