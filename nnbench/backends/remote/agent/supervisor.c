/* The process that outlives a crash and notices a lost host, so that nothing is left running or lying about.

   It passes the host's bytes on to its child, which does the work. Each side sends a heartbeat, since a pulled cable
   closes nothing. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "core.h"

#define SCRATCH_PREFIX "scratch-"

enum { BEATS_IN_SILENCE = 8, LAST_WORDS_MILLISECONDS = 500, STALE_SECONDS = 60 };

static volatile sig_atomic_t told_to_stop;

static void stop(int number) { told_to_stop = number; }

static void give_up(const char* doing) {
    fprintf(stderr, "the agent cannot %s in %s: %s\n", doing, kept_folder, strerror(errno));
    _exit(EXIT_GAVE_UP);
}

static int remove_entry(const char* path, const struct stat* status, int type, struct FTW* place) {
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

static void remove_tree(const char* path) { nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

/* A reboot leaves scratch folders behind. One that is in use is locked. */
static void remove_stale_scratch(void) {
    DIR* folder = opendir(".");
    for (struct dirent* entry; folder && (entry = readdir(folder));) {
        if (strncmp(entry->d_name, SCRATCH_PREFIX, strlen(SCRATCH_PREFIX))) continue;
        int file = open(entry->d_name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
        struct stat status;
        if (file < 0) continue;
        if (!fstat(file, &status) && time(NULL) - status.st_mtime > STALE_SECONDS && !flock(file, LOCK_EX | LOCK_NB))
            remove_tree(entry->d_name);
        close(file);
    }
    if (folder) closedir(folder);
}

static void beat(void) {
    struct pollfd errors = {STDERR_FILENO, POLLOUT, 0};
    if (poll(&errors, 1, 0) == 1) write_all(STDERR_FILENO, "", 1);
}

/* Until the host or the child has gone. `alive` hangs up when the child ends. */
static void relay(int requests, int alive, double silence) {
    static char held[1 << 16];
    size_t start = 0, end = 0;
    double heard = now(), beaten = heard, pause = silence / BEATS_IN_SILENCE;
    while (!told_to_stop && now() - heard < silence) {
        int holding = start < end;
        struct pollfd files[] = {{STDIN_FILENO, POLLIN, 0}, {alive, POLLIN, 0}};
        if (holding) files[0] = (struct pollfd){requests, POLLOUT, 0};
        poll(files, COUNT(files), (int)(pause * 1000));
        if (files[1].revents) return;
        if (now() - beaten >= pause) beat(), beaten = now();
        if (!files[0].revents) continue;
        ssize_t count = holding ? write(requests, held + start, end - start) : read(STDIN_FILENO, held, sizeof held);
        if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
        if (count <= 0) return;
        if (holding) start += (size_t)count;
        else start = 0, end = (size_t)count, heard = now();
    }
}

int supervise(double silence) {
    char scratch[] = SCRATCH_PREFIX "XXXXXX";
    int requests[2], alive[2];
    if (chdir(kept_folder)) give_up("work");
    remove_stale_scratch();
    if (!mkdtemp(scratch)) give_up("make a folder");
    flock(open(scratch, O_RDONLY | O_CLOEXEC), LOCK_EX);
    if (pipe2(requests, O_CLOEXEC) || pipe2(alive, O_CLOEXEC)) give_up("make a pipe");

    pid_t child = fork();
    if (child < 0) give_up("start");
    if (child == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(requests[1]), close(alive[0]);
        if (chdir(scratch)) give_up("work");
        return requests[0];
    }
    setpgid(child, child);
    close(requests[0]), close(alive[1]);
    fcntl(requests[1], F_SETFL, O_NONBLOCK);
    signal(SIGPIPE, SIG_IGN), signal(SIGHUP, stop), signal(SIGINT, stop), signal(SIGTERM, stop);
    relay(requests[1], alive[0], silence);

    close(requests[1]);
    int ended = poll(&(struct pollfd){alive[0], POLLIN, 0}, 1, LAST_WORDS_MILLISECONDS) == 1, status = 0;
    if (!ended) kill(-child, SIGKILL);
    remove_tree(scratch); /* before the wait, since a process that is stuck in a driver may never go */
    if (!ended) _exit(0);
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    kill(-child, SIGKILL); /* whatever it started */
    _exit(WIFSIGNALED(status) ? EXIT_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status) ? EXIT_GAVE_UP : 0);
}
