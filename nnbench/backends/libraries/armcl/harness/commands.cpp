// The commands that the harness adds to the agent. Python decides what a graph holds.
#include <arm_compute/core/Version.h>

#include "arguments.h"

namespace {

struct Loaded {
    std::unique_ptr<Graph> graph;
    std::map<size_t, uint8_t*> hosts;
};

std::map<int64_t, Loaded> loaded;
int64_t last_handle;

Loaded& take_loaded() { return loaded.at(take_integer(1, last_handle)); }
Graph& take_graph() { return *take_loaded().graph; }

void version() { put_text(build_information().c_str()); }

void create() {
    const bool opencl = take_flag(), tune = take_flag();
    const unsigned threads = take_size();
    auto graph = opencl ? opencl_graph(tune) : neon_graph(threads);
    loaded[++last_handle].graph = std::move(graph);
    put_integer(last_handle);
}

void add_tensor() {
    Graph& graph = take_graph();
    graph.add_tensor(take_tensor_info());
}

void add_function() {
    Graph& graph = take_graph();
    std::vector<TensorShape> shapes;
    for (const auto& tensor : graph.tensors) shapes.push_back(tensor->info()->tensor_shape());
    const std::string method = graph.add_function(take_text());
    for (size_t index = 0; index < shapes.size(); index++) {
        if (shapes[index].total_size() != graph.tensors[index]->info()->tensor_shape().total_size()) {
            throw Refusal{UNSUPPORTED, "the library gives a tensor another size"};
        }
    }
    put_text(method.c_str());
}

// Configuring may have padded it.
void layout() {
    Graph& graph = take_graph();
    const ITensorInfo& info = *graph.tensors[graph.take_index()]->info();
    put_integer(info.total_size());
    put_integer(info.offset_first_element_in_bytes());
    for (size_t axis = 0; axis < 4; axis++) put_integer(info.strides_in_bytes()[axis]);
}

void bind() {
    Loaded& each = take_loaded();
    const size_t index = each.graph->take_index(), needed = each.graph->tensors[index]->info()->total_size();
    size_t size;
    auto* memory = static_cast<uint8_t*>(take_memory(&size));
    each.hosts[index] = memory + take_integer(0, int64_t(size) - int64_t(needed));
}

void allocate() {
    Loaded& each = take_loaded();
    Graph& graph = *each.graph;
    graph.schedule.resize(take_integer(1, 1 << 26));
    for (auto& call : graph.schedule) call = graph.functions.at(take_size()).get();
    for (size_t index = 0; index < graph.tensors.size(); index++) {
        graph.allocate(index, each.hosts.count(index) ? each.hosts[index] : nullptr);
    }
}

void transfer() {
    Loaded& each = take_loaded();
    const size_t index = each.graph->take_index();
    each.graph->copy(index, each.hosts.at(index), take_flag());
}

void prepare() {
    Graph& graph = take_graph();
    for (auto& function : graph.functions) function->prepare();
    graph.wait();
}

// Takes a count, and graphs to run in turn that many times.
void run() {
    const int64_t count = take_size();
    std::vector<Graph*> graphs(take_integer(1, loaded.size()));
    for (auto& graph : graphs) graph = &take_graph();
    const double start = now();
    for (int64_t done = 0; done < count; done++) {
        for (Graph* graph : graphs) {
            for (IFunction* function : graph->schedule) function->run();
        }
    }
    graphs.back()->wait();
    put_real(now() - start);
}

void release() { loaded.erase(take_integer(1, last_handle)); }

// No exception may reach the agent's C.
template <void (*command)()>
void guarded() {
    try {
        command();
    } catch (const Refusal& refusal) {
        refuse(refusal.outcome, "%s", refusal.reason.c_str());
    } catch (const std::exception& error) {
        refuse(FAILED, "%s", error.what());
    }
}

const Command ARMCL[] = {
    {"acl_version", guarded<version>},
    {"acl_opencl", guarded<describe_opencl>},
    {"acl_create", guarded<create>},
    {"acl_tensor", guarded<add_tensor>},
    {"acl_function", guarded<add_function>},
    {"acl_layout", guarded<layout>},
    {"acl_bind", guarded<bind>},
    {"acl_allocate", guarded<allocate>},
    {"acl_transfer", guarded<transfer>},
    {"acl_prepare", guarded<prepare>},
    {"acl_run", guarded<run>},
    {"acl_release", guarded<release>},
    {nullptr, nullptr},
};

}  // namespace

const Command* const COMMANDS[] = {ARMCL, nullptr};
