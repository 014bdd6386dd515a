/* Runs a program, with files in the scratch folder, and keeps what was pushed for the next run. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core.h"

enum { MOST_WORDS = 4096, NOT_STARTED = 127 };

/* It is a path that leads down from the folder. */
static const char* take_name(void) {
    const char* name = take_text();
    char between_slashes[NAME_MAX + 3];
    snprintf(between_slashes, sizeof between_slashes, "/%s/", name);
    if (strlen(name) > NAME_MAX || strstr(between_slashes, "//") || strstr(between_slashes, "/../"))
        die("malformed request: a file must lie within the agent's folder");
    return name;
}

static void make_folders_for(const char* name) {
    char folder[NAME_MAX + 1];
    for (const char* end = strchr(name, '/'); end; end = strchr(end + 1, '/')) {
        snprintf(folder, sizeof folder, "%.*s", (int)(end - name), name);
        mkdir(folder, 0755);
    }
}

static const char* kept_path(const char* name) {
    static char path[PATH_MAX + NAME_MAX + 2];
    snprintf(path, sizeof path, "%s/%s", kept_folder, name);
    return path;
}

static void check(int succeeded, const char* doing, const char* name) {
    if (!succeeded) die("the device cannot %s %s: %s", doing, name, strerror(errno));
}

static void folders(void) {
    char scratch[PATH_MAX];
    check(getcwd(scratch, sizeof scratch) != NULL, "name", "its folder");
    put_text(scratch), put_text(kept_folder);
}

/* It is -1 if there is no such file. */
static void file_size(void) {
    int kept = (int)take_integer(0, 1);
    const char* name = take_name();
    struct stat status;
    put_integer(stat(kept ? kept_path(name) : name, &status) ? -1 : status.st_size);
}

static void append(void) {
    const char* name = take_name();
    size_t size;
    const void* data = take_bytes(&size);
    make_folders_for(name);
    int file = open(name, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0755);
    check(file >= 0 && write_all(file, data, size) && !close(file), "write", name);
}

static void read_part(void) {
    const char* name = take_name();
    off_t offset = take_integer(0, INT64_MAX);
    size_t size = (size_t)take_integer(0, MOST_MESSAGE_BYTES);
    int file = open(name, O_RDONLY | O_CLOEXEC);
    check(file >= 0 && pread(file, put_space(size), size, offset) == (ssize_t)size, "read", name);
    close(file);
}

static void remove_file(void) { unlink(take_name()); }

/* Another agent may have kept the same folder in the meantime. */
static void keep(void) {
    const char* name = take_name();
    check(!rename(name, kept_path(name)) || errno == ENOTEMPTY || errno == EEXIST, "keep", name);
}

static char** take_words(int least) {
    size_t count = (size_t)take_integer(least, MOST_WORDS);
    char** words = zeroed(count + 1, sizeof *words);
    for (size_t index = 0; index < count; ++index) words[index] = (char*)take_text();
    return words;
}

/* Its standard error goes to the file that is named.
   The reply is its status or minus its signal, its seconds, and the most KiB of memory that it held. */
static void execute(void) {
    const char* log = take_name();
    char **arguments = take_words(1), **variables = take_words(0);
    int errors = open(log, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644), status;
    check(errors >= 0, "write", log);
    double start = now();
    pid_t child = fork();
    check(child >= 0, "start", *arguments);
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(errors, STDERR_FILENO);
        for (; *variables; ++variables) putenv(*variables);
        execvp(*arguments, arguments);
        dprintf(STDERR_FILENO, "the device cannot run %s: %s\n", *arguments, strerror(errno));
        _exit(NOT_STARTED);
    }
    struct rusage used;
    while (wait4(child, &status, 0, &used) < 0) check(errno == EINTR, "wait for", *arguments);
    put_integer(WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status));
    put_real(now() - start), put_integer(used.ru_maxrss);
    close(errors), free(arguments), free(variables);
}

const Command PROGRAM_COMMANDS[] = {
    {"folders", folders},         {"file size", file_size}, {"append to file", append}, {"read file", read_part},
    {"remove file", remove_file}, {"keep folder", keep},    {"execute", execute},       {0},
};
