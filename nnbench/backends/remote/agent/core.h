/* What the files of the agent's core share. */
#pragma once

#include "wire.h"

/* The statuses with which the agent ends, besides 0. link.py tells them from those of ssh and adb. */
enum { EXIT_GAVE_UP = 70, EXIT_SIGNALLED = 128 };

extern const Command BUFFER_COMMANDS[], MACHINE_COMMANDS[];

/* The agent works in a scratch folder. This one holds it, and the files that are kept from one run to the next. */
extern const char* kept_folder;

/* Forks. The child returns the file that requests arrive on, and the parent never returns. */
int supervise(double silence);

int write_all(int file, const void* data, size_t size);
