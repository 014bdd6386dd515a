/* Finds EGL's devices, and makes an ES 3.1 context with no window on one, as compute/gles/context.py does. */
#pragma once

/* How many displays there are, or -1 if there is no EGL. */
int find_displays(void);
/* Whether the display has such a context, which is then current. */
int enter_display(int index);
void leave_display(void);
/* It may return 0. */
void* gl_function(const char* name);
