"""OpenGL ES 3.1 compute shaders, in a headless EGL context."""
