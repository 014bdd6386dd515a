#include "egl.h"

#include "device.h"

typedef void* Object;

#define FUNCTIONS(F)                                                     \
    F(void*, eglGetProcAddress, const char*)                             \
    F(Object, eglGetDisplay, void*)                                      \
    F(unsigned, eglInitialize, Object, int*, int*)                       \
    F(unsigned, eglBindAPI, unsigned)                                    \
    F(unsigned, eglChooseConfig, Object, const int*, Object*, int, int*) \
    F(Object, eglCreateContext, Object, Object, Object, const int*)      \
    F(unsigned, eglDestroyContext, Object, Object)                       \
    F(Object, eglCreatePbufferSurface, Object, Object, const int*)       \
    F(unsigned, eglDestroySurface, Object, Object)                       \
    F(unsigned, eglMakeCurrent, Object, Object, Object, Object)
FUNCTIONS(DECLARE)

enum {
    EGL_PBUFFER_BIT = 0x01,
    EGL_OPENGL_ES3_BIT = 0x40,
    EGL_SURFACE_TYPE = 0x3033,
    EGL_NONE = 0x3038,
    EGL_RENDERABLE_TYPE = 0x3040,
    EGL_HEIGHT = 0x3056,
    EGL_WIDTH = 0x3057,
    EGL_CONTEXT_MAJOR_VERSION = 0x3098,
    EGL_OPENGL_ES_API = 0x30A0,
    EGL_CONTEXT_MINOR_VERSION = 0x30FB,
    EGL_PLATFORM_DEVICE_EXT = 0x313F,
    MOST_DISPLAYS = 64,
};

static Object displays[MOST_DISPLAYS], display, context, surface;
static void* gles;

int find_displays(void) {
    void* library = open_library((const char* const[]){"libEGL.so.1", "libEGL.so", NULL});
    if (!library) return -1;
    FUNCTIONS(LOAD)
    gles = open_library((const char* const[]){"libGLESv2.so.2", "libGLESv3.so", "libGLESv2.so", NULL});
    unsigned (*eglQueryDevicesEXT)(int, Object*, int*) = eglGetProcAddress("eglQueryDevicesEXT");
    Object (*eglGetPlatformDisplayEXT)(unsigned, Object, const int*) = eglGetProcAddress("eglGetPlatformDisplayEXT");
    int count = 0;
#ifdef __ANDROID__
    eglQueryDevicesEXT = NULL; /* its loader has one display, and passes on no other */
#endif
    if (!eglQueryDevicesEXT || !eglGetPlatformDisplayEXT || !eglQueryDevicesEXT(MOST_DISPLAYS, displays, &count) ||
        !count) {
        displays[0] = eglGetDisplay(NULL);
        return 1;
    }
    for (int index = 0; index < count; ++index)
        displays[index] = eglGetPlatformDisplayEXT(EGL_PLATFORM_DEVICE_EXT, displays[index], NULL);
    return count;
}

/* A driver that wants a surface gets one of a pixel. */
static int make_current(int surface_type) {
    const int wanted[] = {EGL_RENDERABLE_TYPE, EGL_OPENGL_ES3_BIT, EGL_SURFACE_TYPE, surface_type, EGL_NONE};
    const int version[] = {EGL_CONTEXT_MAJOR_VERSION, 3, EGL_CONTEXT_MINOR_VERSION, 1, EGL_NONE};
    const int pixel[] = {EGL_WIDTH, 1, EGL_HEIGHT, 1, EGL_NONE};
    Object config;
    int count = 0;
    if (!eglChooseConfig(display, wanted, &config, 1, &count) || !count) return 0;
    context = eglCreateContext(display, config, NULL, version);
    surface = surface_type ? eglCreatePbufferSurface(display, config, pixel) : NULL;
    if (context && eglMakeCurrent(display, surface, surface, context)) return 1;
    leave_display();
    return 0;
}

int enter_display(int index) {
    display = displays[index];
    return eglInitialize(display, NULL, NULL) && eglBindAPI(EGL_OPENGL_ES_API) &&
           (make_current(0) || make_current(EGL_PBUFFER_BIT));
}

void leave_display(void) {
    eglMakeCurrent(display, NULL, NULL, NULL);
    if (surface) eglDestroySurface(display, surface);
    if (context) eglDestroyContext(display, context);
    context = surface = NULL;
}

void* gl_function(const char* name) {
    void* function = gles ? find_symbol(gles, name) : NULL;
    return function ? function : eglGetProcAddress(name);
}
