/* Opens the library, and names its errors. */
#include "nnapi.h"

Library nn;

static const char* const ERRORS[] = {
    "NO_ERROR",
    "OUT_OF_MEMORY",
    "INCOMPLETE",
    "UNEXPECTED_NULL",
    "BAD_DATA",
    "OP_FAILED",
    "BAD_STATE",
    "UNMAPPABLE",
    "OUTPUT_INSUFFICIENT_SIZE",
    "UNAVAILABLE_DEVICE",
    "MISSED_DEADLINE_TRANSIENT",
    "MISSED_DEADLINE_PERSISTENT",
    "RESOURCE_EXHAUSTED_TRANSIENT",
    "RESOURCE_EXHAUSTED_PERSISTENT",
    "DEAD_OBJECT",
};

static const struct {
    const char* name;
    Outcome outcome;
} PHASES[] = {
    [LISTING] = {"listing the devices", UNAVAILABLE},
    [BUILDING] = {"building the model", COMPILE_ERROR},
    [COMPILING] = {"compiling the model", COMPILE_ERROR},
    [EXECUTING] = {"executing the model", FAILED},
};

bool succeeded(Phase phase, const char* function, int result) {
    Outcome outcome = PHASES[phase].outcome;
    const char* name = PHASES[phase].name;
    if (!result) return true;
    if (result > 0 && (size_t)result < COUNT(ERRORS))
        refuse(outcome, "%s: ANeuralNetworks%s returned ANEURALNETWORKS_%s", name, function, ERRORS[result]);
    else
        refuse(outcome, "%s: ANeuralNetworks%s returned the unknown code %d", name, function, result);
    return false;
}

bool load_library(void) {
    if (nn.Execution_free) return true;
    void* library = open_library((const char*[]){"libneuralnetworks.so", 0});
    if (!library) {
        refuse(UNAVAILABLE, "the device has no NNAPI, which is part of Android: %s", library_error());
        return false;
    }
    if (!find_symbol(library, "ANeuralNetworks_getDeviceCount")) {
        refuse(UNAVAILABLE, "this NNAPI cannot be held to one device; that needs Android 10 or later");
        return false;
    }
#define FIND(result, name, ...) nn.name = (result(*)(__VA_ARGS__))require_symbol(library, "ANeuralNetworks" #name);
    FUNCTIONS(FIND)
    return true;
}
