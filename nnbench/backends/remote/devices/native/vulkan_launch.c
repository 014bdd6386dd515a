/* Pipelines, and the command buffers that launch and time them. */
#include <stdlib.h>
#include <string.h>

#include "vulkan.h"

typedef struct {
    Handle set_layout, layout, pipeline;
    U32 buffer_count;
} Pipeline;

/* A batch is recorded once, and replayed for each sample. */
typedef struct {
    Call* calls;
    size_t call_count, repeats;
    Object commands;
    Handle descriptors;
} Recording;

enum { STORAGE = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, STAGE = VK_SHADER_STAGE_COMPUTE_BIT };

static Recording recordings[8];
static size_t oldest;

void compile_pipeline(void) {
    require_open(&VULKAN);
    U32 count = (U32)take_integer(0, MOST_BINDINGS);
    U32 flags = take_integer(0, 1) ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0;
    size_t size;
    const void* given = take_bytes(&size);
    void* code = memcpy(zeroed(size, 1), given, size); /* which aligns it */
    Handle module;
    VkShaderModuleCreateInfo shader = INFO(VkShaderModuleCreateInfo, .codeSize = size, .pCode = code);
    check_vulkan(vk.vkCreateShaderModule(vk.device, &shader, NULL, &module), "loading a shader");
    free(code);

    Pipeline* made = zeroed(1, sizeof *made);
    made->buffer_count = count;
    VkDescriptorSetLayoutBinding bindings[MOST_BINDINGS];
    for (U32 at = 0; at < count; ++at) bindings[at] = (VkDescriptorSetLayoutBinding){at, STORAGE, 1, STAGE, NULL};
    VkDescriptorSetLayoutCreateInfo set =
        INFO(VkDescriptorSetLayoutCreateInfo, .bindingCount = count, .pBindings = bindings);
    check_vulkan(vk.vkCreateDescriptorSetLayout(vk.device, &set, NULL, &made->set_layout), "laying out buffers");
    VkPushConstantRange step = {STAGE, 0, sizeof(int32_t)};
    VkPipelineLayoutCreateInfo layout = INFO(VkPipelineLayoutCreateInfo, .setLayoutCount = 1,
        .pSetLayouts = &made->set_layout, .pushConstantRangeCount = 1, .pPushConstantRanges = &step);
    check_vulkan(vk.vkCreatePipelineLayout(vk.device, &layout, NULL, &made->layout), "laying out a pipeline");

    VkComputePipelineCreateInfo info = INFO(VkComputePipelineCreateInfo, .layout = made->layout);
    info.stage = INFO(VkPipelineShaderStageCreateInfo, .flags = flags, .stage = STAGE, .module = module);
    info.stage.pName = "main";
    int result = vk.vkCreateComputePipelines(vk.device, 0, 1, &info, NULL, &made->pipeline);
    vk.vkDestroyShaderModule(vk.device, module, NULL);
    if (!result) put_kernel(made);
    else release_pipeline(made), refuse(COMPILE_ERROR, "error: the driver refused the shader (VkResult %d)", result);
}

void release_pipeline(void* kernel) {
    Pipeline* pipeline = kernel;
    forget_recordings();
    vk.vkDestroyPipeline(vk.device, pipeline->pipeline, NULL);
    vk.vkDestroyPipelineLayout(vk.device, pipeline->layout, NULL);
    vk.vkDestroyDescriptorSetLayout(vk.device, pipeline->set_layout, NULL);
    free(pipeline);
}

Object begin_commands(void) {
    Object commands;
    VkCommandBufferAllocateInfo info =
        INFO(VkCommandBufferAllocateInfo, .commandPool = vk.pool, .commandBufferCount = 1);
    check_vulkan(vk.vkAllocateCommandBuffers(vk.device, &info, &commands), "making a command buffer");
    check_vulkan(vk.vkBeginCommandBuffer(commands, &INFO(VkCommandBufferBeginInfo)), "recording");
    return commands;
}

void barrier(Object commands, U32 after, U32 written, U32 before, U32 accessed) {
    VkMemoryBarrier memory = INFO(VkMemoryBarrier, .srcAccessMask = written, .dstAccessMask = accessed);
    vk.vkCmdPipelineBarrier(commands, after, before, 0, 1, &memory, 0, NULL, 0, NULL);
}

double submit(Object commands) {
    vk.vkResetFences(vk.device, 1, &vk.fence);
    VkSubmitInfo info = INFO(VkSubmitInfo, .commandBufferCount = 1, .pCommandBuffers = &commands);
    double start = now();
    check_vulkan(vk.vkQueueSubmit(vk.queue, 1, &info, vk.fence), "running");
    check_vulkan(vk.vkWaitForFences(vk.device, 1, &vk.fence, 1, UINT64_MAX), "running");
    return now() - start;
}

static void forget(Recording* recording) {
    if (!recording->calls) return;
    vk.vkFreeCommandBuffers(vk.device, vk.pool, 1, &recording->commands);
    vk.vkDestroyDescriptorPool(vk.device, recording->descriptors, NULL);
    free(recording->calls);
    *recording = (Recording){0};
}

void forget_recordings(void) {
    for (size_t index = 0; index < COUNT(recordings); ++index) forget(&recordings[index]);
}

static Handle describe_buffers(const Call* call, Handle pool) {
    const Pipeline* pipeline = call->kernel;
    if (call->buffer_count != pipeline->buffer_count) die("malformed request: a kernel has another number of buffers");
    Handle set;
    VkDescriptorSetAllocateInfo info = INFO(VkDescriptorSetAllocateInfo, .descriptorPool = pool,
                                            .descriptorSetCount = 1, .pSetLayouts = &pipeline->set_layout);
    check_vulkan(vk.vkAllocateDescriptorSets(vk.device, &info, &set), "binding buffers");
    for (U32 binding = 0; binding < call->buffer_count; ++binding) {
        const Buffer* each = call->buffers[binding];
        VkDescriptorBufferInfo range = {((VulkanBuffer*)each->native)->buffer, each->guard, each->size - each->guard};
        VkWriteDescriptorSet write = INFO(VkWriteDescriptorSet, .dstSet = set, .dstBinding = binding,
                                          .descriptorCount = 1, .descriptorType = STORAGE, .pBufferInfo = &range);
        vk.vkUpdateDescriptorSets(vk.device, 1, &write, 0, NULL);
    }
    return set;
}

static Recording record(const Batch* batch) {
    size_t count = batch->call_count;
    Recording made = {memcpy(zeroed(count, sizeof(Call)), batch->calls, count * sizeof(Call)), count, batch->repeats,
                      begin_commands(), 0};
    VkDescriptorPoolSize size = {STORAGE, 1};
    for (size_t index = 0; index < count; ++index) size.descriptorCount += made.calls[index].buffer_count;
    VkDescriptorPoolCreateInfo pool =
        INFO(VkDescriptorPoolCreateInfo, .maxSets = (U32)count, .poolSizeCount = 1, .pPoolSizes = &size);
    check_vulkan(vk.vkCreateDescriptorPool(vk.device, &pool, NULL, &made.descriptors), "binding buffers");
    Handle* sets = zeroed(count, sizeof *sets);
    for (size_t index = 0; index < count; ++index) sets[index] = describe_buffers(&made.calls[index], made.descriptors);

    Object commands = made.commands;
    barrier(commands, COMPUTE | TRANSFER, SHADER_ACCESS | TRANSFER_ACCESS, COMPUTE, SHADER_ACCESS);
    if (vk.queries) {
        vk.vkCmdResetQueryPool(commands, vk.queries, 0, 2);
        vk.vkCmdWriteTimestamp(commands, COMPUTE, vk.queries, 0);
    }
    for (size_t index = 0; index < count * made.repeats; ++index) {
        const Call* call = &made.calls[index % count];
        const Pipeline* pipeline = call->kernel;
        if (index) barrier(commands, COMPUTE, SHADER_ACCESS, COMPUTE, SHADER_ACCESS);
        if (!index || count > 1) {
            U32 point = VK_PIPELINE_BIND_POINT_COMPUTE;
            vk.vkCmdBindPipeline(commands, point, pipeline->pipeline);
            vk.vkCmdBindDescriptorSets(commands, point, pipeline->layout, 0, 1, &sets[index % count], 0, NULL);
            vk.vkCmdPushConstants(commands, pipeline->layout, STAGE, 0, sizeof call->step, &call->step);
        }
        vk.vkCmdDispatch(commands, call->groups[0], call->groups[1], call->groups[2]);
    }
    if (vk.queries) vk.vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, vk.queries, 1);
    check_vulkan(vk.vkEndCommandBuffer(commands), "recording");
    free(sets);
    return made;
}

static const Recording* recording_of(const Batch* batch) {
    for (const Recording* each = recordings; each < recordings + COUNT(recordings); ++each)
        if (each->call_count == batch->call_count && each->repeats == batch->repeats &&
            !memcmp(each->calls, batch->calls, batch->call_count * sizeof(Call)))
            return each;
    Recording* slot = &recordings[oldest++ % COUNT(recordings)];
    forget(slot);
    *slot = record(batch);
    return slot;
}

Span launch_pipelines(const Batch* batch) {
    Span span = {.wall = submit(recording_of(batch)->commands), .timed = vk.queries != 0};
    U64 ticks[2];
    if (!span.timed) return span;
    U32 flags = VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT;
    int result = vk.vkGetQueryPoolResults(vk.device, vk.queries, 0, 2, sizeof ticks, ticks, sizeof *ticks, flags);
    check_vulkan(result, "reading the timer");
    span.first_tick = ticks[0], span.last_tick = ticks[1];
    return span;
}
