#include "wire.h"

const Command* const COMMANDS[] = {NULL};
