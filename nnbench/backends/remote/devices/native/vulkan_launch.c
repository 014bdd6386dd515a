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
    Owner commands;
    Handle descriptors;
} Recording;

static Recording recordings[8];
static size_t oldest;

void compile_pipeline(void) {
    require_open(&VULKAN);
    U32 count = (U32)take_integer(0, MOST_BINDINGS), flags = take_integer(0, 1) ? REQUIRE_FULL_SUBGROUPS : 0;
    size_t size;
    const void* given = take_bytes(&size);
    void* code = memcpy(zeroed(size, 1), given, size); /* which aligns it */
    Handle module;
    ShaderModuleCreateInfo shader = INFO(ShaderModuleCreateInfo, .size = size, .code = code);
    check_vulkan(vk.vkCreateShaderModule(vk.device, &shader, NULL, &module), "loading a shader");
    free(code);

    Pipeline* made = zeroed(1, sizeof *made);
    made->buffer_count = count;
    DescriptorSetLayoutBinding bindings[MOST_BINDINGS];
    for (U32 index = 0; index < count; ++index)
        bindings[index] = (DescriptorSetLayoutBinding){index, DESCRIPTOR_STORAGE_BUFFER, 1, SHADER_COMPUTE, NULL};
    DescriptorSetLayoutCreateInfo set = INFO(DescriptorSetLayoutCreateInfo, .count = count, .bindings = bindings);
    check_vulkan(vk.vkCreateDescriptorSetLayout(vk.device, &set, NULL, &made->set_layout), "laying out buffers");
    PushConstantRange step = {SHADER_COMPUTE, 0, sizeof(int32_t)};
    PipelineLayoutCreateInfo layout =
        INFO(PipelineLayoutCreateInfo, .set_count = 1, .sets = &made->set_layout, .range_count = 1, .ranges = &step);
    check_vulkan(vk.vkCreatePipelineLayout(vk.device, &layout, NULL, &made->layout), "laying out a pipeline");

    ComputePipelineCreateInfo info = INFO(ComputePipelineCreateInfo, .layout = made->layout);
    info.stage = INFO(PipelineShaderStageCreateInfo, .flags = flags, .stage = SHADER_COMPUTE, .module = module);
    info.stage.entry = "main";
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

Owner begin_commands(void) {
    Owner commands;
    CommandBufferAllocateInfo info = INFO(CommandBufferAllocateInfo, .pool = vk.pool, .count = 1);
    check_vulkan(vk.vkAllocateCommandBuffers(vk.device, &info, &commands), "making a command buffer");
    check_vulkan(vk.vkBeginCommandBuffer(commands, &INFO(CommandBufferBeginInfo)), "recording");
    return commands;
}

void barrier(Owner commands, U32 after, U32 written, U32 before, U32 accessed) {
    MemoryBarrier memory = INFO(MemoryBarrier, .written = written, .accessed = accessed);
    vk.vkCmdPipelineBarrier(commands, after, before, 0, 1, &memory, 0, NULL, 0, NULL);
}

double submit(Owner commands) {
    vk.vkResetFences(vk.device, 1, &vk.fence);
    SubmitInfo info = INFO(SubmitInfo, .count = 1, .commands = &commands);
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
    DescriptorSetAllocateInfo info =
        INFO(DescriptorSetAllocateInfo, .pool = pool, .count = 1, .layouts = &pipeline->set_layout);
    check_vulkan(vk.vkAllocateDescriptorSets(vk.device, &info, &set), "binding buffers");
    for (U32 binding = 0; binding < call->buffer_count; ++binding) {
        const Buffer* each = call->buffers[binding];
        DescriptorBufferInfo range = {((VulkanBuffer*)each->native)->buffer, each->guard, each->size - each->guard};
        WriteDescriptorSet write = INFO(WriteDescriptorSet, .set = set, .binding = binding, .count = 1,
                                        .descriptor_type = DESCRIPTOR_STORAGE_BUFFER, .buffers = &range);
        vk.vkUpdateDescriptorSets(vk.device, 1, &write, 0, NULL);
    }
    return set;
}

static Recording record(const Batch* batch) {
    size_t count = batch->call_count;
    Recording made = {memcpy(zeroed(count, sizeof(Call)), batch->calls, count * sizeof(Call)), count, batch->repeats,
                      begin_commands(), 0};
    DescriptorPoolSize size = {DESCRIPTOR_STORAGE_BUFFER, 1};
    for (size_t index = 0; index < count; ++index) size.count += made.calls[index].buffer_count;
    DescriptorPoolCreateInfo pool =
        INFO(DescriptorPoolCreateInfo, .most_sets = (U32)count, .size_count = 1, .sizes = &size);
    check_vulkan(vk.vkCreateDescriptorPool(vk.device, &pool, NULL, &made.descriptors), "binding buffers");
    Handle* sets = zeroed(count, sizeof *sets);
    for (size_t index = 0; index < count; ++index) sets[index] = describe_buffers(&made.calls[index], made.descriptors);

    Owner commands = made.commands;
    barrier(commands, STAGE_COMPUTE | STAGE_TRANSFER, ACCESS_SHADER | ACCESS_TRANSFER, STAGE_COMPUTE, ACCESS_SHADER);
    if (vk.queries) {
        vk.vkCmdResetQueryPool(commands, vk.queries, 0, 2);
        vk.vkCmdWriteTimestamp(commands, STAGE_COMPUTE, vk.queries, 0);
    }
    for (size_t index = 0; index < count * made.repeats; ++index) {
        const Call* call = &made.calls[index % count];
        const Pipeline* pipeline = call->kernel;
        if (index) barrier(commands, STAGE_COMPUTE, ACCESS_SHADER, STAGE_COMPUTE, ACCESS_SHADER);
        if (!index || count > 1) {
            vk.vkCmdBindPipeline(commands, BIND_COMPUTE, pipeline->pipeline);
            vk.vkCmdBindDescriptorSets(commands, BIND_COMPUTE, pipeline->layout, 0, 1, &sets[index % count], 0, NULL);
            vk.vkCmdPushConstants(commands, pipeline->layout, SHADER_COMPUTE, 0, sizeof call->step, &call->step);
        }
        vk.vkCmdDispatch(commands, call->groups[0], call->groups[1], call->groups[2]);
    }
    if (vk.queries) vk.vkCmdWriteTimestamp(commands, STAGE_BOTTOM, vk.queries, 1);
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
    U32 flags = QUERY_64_BITS | QUERY_WAIT;
    int result = vk.vkGetQueryPoolResults(vk.device, vk.queries, 0, 2, sizeof ticks, ticks, sizeof *ticks, flags);
    check_vulkan(result, "reading the timer");
    span.first_tick = ticks[0], span.last_tick = ticks[1];
    return span;
}
