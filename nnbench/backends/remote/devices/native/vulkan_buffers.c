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
    U32 uses = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    if (vk.vkCreateBuffer(vk.device, &INFO(VkBufferCreateInfo, .size = size, .usage = uses), NULL, &made->buffer)) {
        free(made);
        return NULL;
    }
    VkMemoryRequirements needs;
    vk.vkGetBufferMemoryRequirements(vk.device, made->buffer, &needs);
    U32 type = 0;
    for (; type < vk.memory.memoryTypeCount; ++type)
        if (needs.memoryTypeBits >> type & 1 && (vk.memory.memoryTypes[type].propertyFlags & flags) == flags) break;
    VkMemoryAllocateInfo wanted = INFO(VkMemoryAllocateInfo, .allocationSize = needs.size, .memoryTypeIndex = type);
    if (type == vk.memory.memoryTypeCount || vk.vkAllocateMemory(vk.device, &wanted, NULL, &made->memory)) {
        made->memory = 0;
        release_buffer(made);
        return NULL;
    }
    check_vulkan(vk.vkBindBufferMemory(vk.device, made->buffer, made->memory, 0), "allocating");
    return made;
}

void open_staging(void) {
    U32 visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    void* address;
    staging = make_buffer(STAGING_BYTES, visible | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    if (!staging && !(staging = make_buffer(STAGING_BYTES, visible))) die("the device has no room for transfers");
    check_vulkan(vk.vkMapMemory(vk.device, staging->memory, 0, STAGING_BYTES, 0, &address), "mapping memory");
    mapped = address;
}

static void* allocate(size_t size, size_t guard) {
    (void)guard;
    return make_buffer(size, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
}

static void copy(const VulkanBuffer* from, const VulkanBuffer* to, VkBufferCopy region) {
    Object commands = begin_commands();
    barrier(commands, COMPUTE | TRANSFER, SHADER_ACCESS | TRANSFER_ACCESS, TRANSFER, TRANSFER_ACCESS);
    vk.vkCmdCopyBuffer(commands, from->buffer, to->buffer, 1, &region);
    /* A fence alone does not make the copy visible to the host. */
    barrier(commands, TRANSFER, TRANSFER_ACCESS, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    check_vulkan(vk.vkEndCommandBuffer(commands), "copying");
    submit(commands);
    vk.vkFreeCommandBuffers(vk.device, vk.pool, 1, &commands);
}

static size_t part(size_t left) { return left < STAGING_BYTES ? left : STAGING_BYTES; }

static void write_buffer(const Buffer* buffer, size_t offset, const void* data, size_t size) {
    for (size_t at = 0; at < size; at += STAGING_BYTES) {
        memcpy(mapped, (const char*)data + at, part(size - at));
        copy(staging, buffer->native, (VkBufferCopy){0, offset + at, part(size - at)});
    }
}

static void read_buffer(const Buffer* buffer, size_t offset, void* data, size_t size) {
    for (size_t at = 0; at < size; at += STAGING_BYTES) {
        copy(buffer->native, staging, (VkBufferCopy){offset + at, 0, part(size - at)});
        memcpy((char*)data + at, mapped, part(size - at));
    }
}

const Api VULKAN = {{allocate, write_buffer, read_buffer, release_buffer}, launch_pipelines, release_pipeline};
