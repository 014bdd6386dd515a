/* The agent answers requests on standard input until that closes. Usage: agent FOLDER SILENT_SECONDS ESCAPES */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core.h"

const char* kept_folder;

static const Command* find(const Command* const* tables, const char* name) {
    for (; *tables; ++tables)
        for (const Command* command = *tables; command->name; ++command)
            if (!strcmp(command->name, name)) return command;
    return NULL;
}

int main(int argc, char** argv) {
    static const Command* const core[] = {BUFFER_COMMANDS, MACHINE_COMMANDS, NULL};
    if (argc != 4 || !(kept_folder = realpath(argv[1], NULL))) {
        fputs("This is nnbench's agent. nnbench starts it.\n", stderr);
        return EXIT_GAVE_UP;
    }
    int requests = supervise(atof(argv[2]));
    open_wire(requests, fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3), atoi(argv[3]));
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO); /* whatever a driver or kernel prints must stay out of the replies */
    while (receive_request()) {
        const char* name = take_text();
        const Command* command = find(core, name);
        if (!command && !(command = find(COMMANDS, name))) die("malformed request: no command is named %.40s", name);
        command->run();
        send_reply();
    }
    _exit(0); /* a driver's exit handlers may hang */
}
