/* What the agent's Vulkan files share. They launch and time as compute/vulkan/device.py does. */
#pragma once

#include "device.h"
#include "vulkan_api.h"

#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);

extern struct Vulkan {
    FUNCTIONS(MEMBER)
    Object device, queue;
    Handle pool, fence, queries; /* there are no queries on a device with no timer */
    VkPhysicalDeviceMemoryProperties memory;
} vk;

extern const Api VULKAN;

typedef struct {
    Handle buffer, memory;
} VulkanBuffer;

/* These are the stages and the accesses that a barrier orders. */
enum {
    COMPUTE = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
    TRANSFER = VK_PIPELINE_STAGE_TRANSFER_BIT,
    SHADER_ACCESS = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT,
    TRANSFER_ACCESS = VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
};

void check_vulkan(int result, const char* doing);

/* vulkan_launch.c */
Object begin_commands(void);
void barrier(Object commands, U32 after, U32 written, U32 before, U32 accessed);
/* Returns the seconds until they were done. */
double submit(Object commands);
void forget_recordings(void);
void compile_pipeline(void);
void release_pipeline(void* kernel);
Span launch_pipelines(const Batch* batch);

/* vulkan_buffers.c */
void open_staging(void);
