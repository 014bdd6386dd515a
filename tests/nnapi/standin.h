// A stand-in for Android's libneuralnetworks.so. It enforces the rules of NeuralNetworks.h and computes in double.
// It shares nothing with nnbench. It takes only operands of known shape, explicit padding and constant parameters.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

enum Result { NO_ERROR = 0, OUT_OF_MEMORY = 1, UNEXPECTED_NULL = 3, BAD_DATA = 4, BAD_STATE = 6 };

enum Type {
    FLOAT32 = 0,
    INT32 = 1,
    TENSOR_FLOAT32 = 3,
    TENSOR_INT32 = 4,
    QUANT8_ASYMM = 5,
    BOOL = 6,
    TENSOR_FLOAT16 = 8,
    FLOAT16 = 10,
    QUANT8_PER_CHANNEL = 11,
    QUANT8_SIGNED = 14,
};

struct Refusal {
    int code;
    std::string rule;
};

inline void require(bool holds, const char* rule, int code = BAD_DATA) {
    if (!holds) throw Refusal{code, rule};
}

template <class T> T& given(T* pointer) {
    require(pointer, "a pointer is null", UNEXPECTED_NULL);
    return *pointer;
}

// For a rule whose breach the specification leaves undefined.
[[noreturn]] inline void undefined(const char* rule) {
    fprintf(stderr, "NNAPI stand-in: %s\n", rule);
    abort();
}

bool has_fault(const char* name, double* value = nullptr);

// Runs the body of an API function. Its refusal is logged, as Android's would be.
template <class Body> int api(const char* name, Body body) {
    double code;
    if (has_fault(name, &code)) {
        if (code < 0) undefined("the driver crashed");
        return int(code);
    }
    try {
        body();
    } catch (const Refusal& refusal) {
        fprintf(stderr, "NNAPI stand-in: %s: %s\n", name, refusal.rule.c_str());
        return refusal.code;
    }
    return NO_ERROR;
}

// There is room for only so many objects of a kind, so that a client's leak shows.
template <class T> struct Counted {
    static inline int live;
    Counted() {
        require(live < 64, "too many objects have not been freed", OUT_OF_MEMORY);
        live++;
    }
    ~Counted() { live--; }
};

using Shape = std::vector<long>;
using Values = std::vector<double>;

inline long volume(const Shape& shape, size_t from = 0, size_t to = SIZE_MAX) {
    long count = 1;
    for (size_t axis = from; axis < std::min(to, shape.size()); axis++) count *= shape[axis];
    return count;
}

struct OperandType {
    int32_t type;
    uint32_t dimensionCount;
    const uint32_t* dimensions;
    float scale;
    int32_t zeroPoint;
};

struct Operand {
    enum Source { NONE, INPUT, CONSTANT, OMITTED, COMPUTED };

    int type;
    Shape shape;
    float scale;
    int zero_point;
    Source source = NONE;
    std::vector<float> channel_scales;
    size_t channel_axis = 0;
    std::vector<char> value;
    const void* borrowed = nullptr;  // where a long value lies, which the client must leave as it is

    explicit Operand(const OperandType& description);
    bool quantised() const { return type == QUANT8_ASYMM || type == QUANT8_SIGNED; }
    size_t bytes() const;
    Values load(const void* data) const;  // as real numbers
    void store(const Values& values, void* data) const;
};

struct Call;

struct Form {
    // A letter for each input. T: the type of input 0. W: that or per-channel. B: a bias. I: TENSOR_INT32.
    // i: INT32. b: BOOL. f: the float scalar that goes with T. A + repeats the T before it.
    const char* inputs;
    int level;
};

struct Definition {
    int code;
    const char* name;
    int levels[4];  // since which input 0 may be float32, float16, uint8 and int8; 0 for never
    size_t most_axes;
    std::vector<Form> forms;
    void (*run)(Call&);
};

const Definition* definition_of(int code);

struct Operation {
    const Definition* definition;
    std::vector<uint32_t> inputs;
    uint32_t output;
    int level;
    bool nchw = false;
};

struct Model : Counted<Model> {
    std::vector<Operand> operands;
    std::vector<Operation> operations;
    std::vector<size_t> order;
    std::vector<uint32_t> inputs, outputs;
    bool finished = false, relaxed = false;
    int compilations = 0;

    void require_values_kept() const;
};

int check_signature(const Model& model, const Operation& operation);  // returns the feature level that it needs

// One operation, as its function sees it. Without `values` it is only checked.
struct Call {
    const Model& model;
    Operation& operation;
    std::vector<Values>* values;

    size_t count() const { return operation.inputs.size(); }
    const Operand& in(size_t at) const { return model.operands[operation.inputs[at]]; }
    const Operand& out() const { return model.operands[operation.output]; }
    const Values& x(size_t at = 0) const { return (*values)[operation.inputs[at]]; }
    Values& y() const { return (*values)[operation.output]; }
    void needs_level(int level) { operation.level = std::max(operation.level, level); }

    Values constant(size_t at) const;
    double scalar(size_t at, double otherwise = 0) const { return at < count() ? constant(at)[0] : otherwise; }
    Shape integers(size_t at) const;
    size_t axis(long counted_either_way) const;
    void keeps_quantisation() const;
    void fixes_quantisation(float scale, int unsigned_zero_point) const;
    bool produces(const Shape& shape) const;  // whether to go on and compute
    void activate(size_t at) const;
};

struct Device {
    const char* name;
    int32_t type;
    int level;
    bool times_hardware, times_driver;
    bool (*takes)(const Model&, const Operation&);
};

std::vector<const Device*> chosen_devices(const Device* const* devices, uint32_t count);
bool supported(const Model& model, const Operation& operation, const std::vector<const Device*>& devices);

// Calls `visit` with the position and the coordinates of each element.
template <class Visit> void each_index(const Shape& shape, Visit visit) {
    Shape index(shape.size());
    for (long at = 0, count = volume(shape); at < count; at++) {
        visit(at, index);
        for (size_t axis = shape.size(); axis-- && ++index[axis] == shape[axis];) index[axis] = 0;
    }
}

// An axis of length 1 is broadcast, and the last axes are aligned.
inline long position(const Shape& shape, const Shape& index) {
    long at = 0;
    for (size_t axis = 0; axis < shape.size(); axis++)
        at = at * shape[axis] + (shape[axis] == 1 ? 0 : index[axis + index.size() - shape.size()]);
    return at;
}

void check_weights(Call& call, size_t channel_axis);
double bias_of(const Call& call, long channel);
