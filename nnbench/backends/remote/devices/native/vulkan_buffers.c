/* Buffers in the device's own memory, which are written and read through one that the host can see. */
#include <stdlib.h>
#include <string.h>

#include "vulkan.h"

enum { STAGING_BYTES = 1 << 23 };

static VulkanBuffer* staging;
static char* mapped;

static void release_buffer(void* native) {
    VulkanBuffer* buffer = native;
    forget_recordings();
    vk.vkDestroyBuffer(vk.device, buffer->buffer, NULL);
    vk.vkFreeMemory(vk.device, buffer->memory, NULL);
    free(buffer);
}

static VulkanBuffer* make_buffer(size_t size, U32 flags) {
    VulkanBuffer* made = zeroed(1, sizeof *made);
    BufferCreateInfo info = INFO(BufferCreateInfo, .size = size, .usage = USAGE_STORAGE | USAGE_TRANSFER);
    if (vk.vkCreateBuffer(vk.device, &info, NULL, &made->buffer)) {
        free(made);
        return NULL;
    }
    MemoryRequirements needs;
    vk.vkGetBufferMemoryRequirements(vk.device, made->buffer, &needs);
    U32 type = 0;
    for (; type < vk.memory.type_count; ++type)
        if (needs.memory_types >> type & 1 && (vk.memory.types[type].flags & flags) == flags) break;
    MemoryAllocateInfo wanted = INFO(MemoryAllocateInfo, .size = needs.size, .memory_type = type);
    if (type == vk.memory.type_count || vk.vkAllocateMemory(vk.device, &wanted, NULL, &made->memory)) {
        made->memory = 0;
        release_buffer(made);
        return NULL;
    }
    check_vulkan(vk.vkBindBufferMemory(vk.device, made->buffer, made->memory, 0), "allocating");
    return made;
}

void open_staging(void) {
    U32 visible = MEMORY_HOST_VISIBLE | MEMORY_HOST_COHERENT;
    void* address;
    staging = make_buffer(STAGING_BYTES, visible | MEMORY_HOST_CACHED);
    if (!staging && !(staging = make_buffer(STAGING_BYTES, visible))) die("the device has no room for transfers");
    check_vulkan(vk.vkMapMemory(vk.device, staging->memory, 0, STAGING_BYTES, 0, &address), "mapping memory");
    mapped = address;
}

static void* allocate(size_t size, size_t guard) {
    (void)guard;
    return make_buffer(size, MEMORY_DEVICE_LOCAL);
}

static void copy(const VulkanBuffer* from, const VulkanBuffer* to, BufferCopy region) {
    Owner commands = begin_commands();
    barrier(commands, STAGE_COMPUTE | STAGE_TRANSFER, ACCESS_SHADER | ACCESS_TRANSFER, STAGE_TRANSFER, ACCESS_TRANSFER);
    vk.vkCmdCopyBuffer(commands, from->buffer, to->buffer, 1, &region);
    barrier(commands, STAGE_TRANSFER, ACCESS_TRANSFER, STAGE_HOST, ACCESS_HOST_READ); /* a fence alone would not do */
    check_vulkan(vk.vkEndCommandBuffer(commands), "copying");
    submit(commands);
    vk.vkFreeCommandBuffers(vk.device, vk.pool, 1, &commands);
}

static size_t part(size_t left) { return left < STAGING_BYTES ? left : STAGING_BYTES; }

static void write_buffer(const Buffer* buffer, size_t offset, const void* data, size_t size) {
    for (size_t at = 0; at < size; at += STAGING_BYTES) {
        memcpy(mapped, (const char*)data + at, part(size - at));
        copy(staging, buffer->native, (BufferCopy){0, offset + at, part(size - at)});
    }
}

static void read_buffer(const Buffer* buffer, size_t offset, void* data, size_t size) {
    for (size_t at = 0; at < size; at += STAGING_BYTES) {
        copy(buffer->native, staging, (BufferCopy){offset + at, 0, part(size - at)});
        memcpy((char*)data + at, mapped, part(size - at));
    }
}

const Api VULKAN = {{allocate, write_buffer, read_buffer, release_buffer}, launch_pipelines, release_pipeline};
