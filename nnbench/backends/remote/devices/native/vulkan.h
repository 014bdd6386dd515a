/* What the agent's Vulkan files share. They launch and time as compute/vulkan/device.py does. */
#ifndef NNBENCH_VULKAN_H
#define NNBENCH_VULKAN_H

#include "device.h"
#include "vulkan_api.h"

#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);

extern struct Vulkan {
    FUNCTIONS(MEMBER)
    Owner device, queue;
    Handle pool, fence, queries; /* there are no queries on a device with no timer */
    PhysicalDeviceMemoryProperties memory;
} vk;

extern const Api VULKAN;

typedef struct {
    Handle buffer, memory;
} VulkanBuffer;

void check_vulkan(int result, const char* doing);

/* vulkan_launch.c */
Owner begin_commands(void);
void barrier(Owner commands, U32 after, U32 written, U32 before, U32 accessed);
/* Returns the seconds until they were done. */
double submit(Owner commands);
void forget_recordings(void);
void compile_pipeline(void);
void release_pipeline(void* kernel);
Span launch_pipelines(const Batch* batch);

/* vulkan_buffers.c */
void open_staging(void);

#endif
