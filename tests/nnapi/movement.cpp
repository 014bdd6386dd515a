// The operations that only move elements.
#include "standin.h"

// `source` changes an output's coordinates into an input's, and returns false for an element that is zero.
template <class Source> static void rearrange(Call& call, const Shape& shape, Source source) {
    call.keeps_quantisation();
    if (call.produces(shape))
        each_index(shape, [&](long at, Shape index) {
            if (source(index)) call.y()[at] = call.x()[position(call.in(0).shape, index)];
        });
}

static Shape for_each_axis(const Call& call, size_t at) {
    require(call.in(at).shape == Shape{long(call.in(0).shape.size())}, "a parameter needs a number for each axis");
    return call.integers(at);
}

void reshape(Call& call) {
    require(call.in(1).shape.size() == 1, "a shape has 1 dimension");
    Shape shape = call.integers(1);
    long count = volume(call.in(0).shape);
    auto free = std::find(shape.begin(), shape.end(), -1);
    if (free != shape.end() && volume(shape)) *free = count / -volume(shape);
    require(volume(shape) == count, "the number of elements changes");
    call.keeps_quantisation();
    if (call.produces(shape)) call.y() = call.x();
}

void transpose(Call& call) {
    Shape order = for_each_axis(call, 1), shape;
    for (size_t axis = 0; axis < order.size(); axis++)
        require(std::count(order.begin(), order.end(), axis) == 1, "the order is not a permutation");
    for (long axis : order) shape.push_back(call.in(0).shape[axis]);
    rearrange(call, shape, [&](Shape& index) {
        Shape own = index;
        for (size_t axis = 0; axis < order.size(); axis++) index[order[axis]] = own[axis];
        return true;
    });
}

static void copy_box(Call& call, const Shape& begin, const Shape& steps, const Shape& shape) {
    rearrange(call, shape, [&](Shape& index) {
        for (size_t axis = 0; axis < index.size(); axis++) index[axis] = begin[axis] + index[axis] * steps[axis];
        return true;
    });
}

void slice(Call& call) {
    Shape begin = for_each_axis(call, 1), size = for_each_axis(call, 2);
    for (size_t axis = 0; axis < size.size(); axis++) {
        long rest = call.in(0).shape[axis] - begin[axis];
        if (size[axis] == -1) size[axis] = rest;
        require(begin[axis] >= 0 && size[axis] <= rest, "the slice leaves the tensor");
    }
    copy_box(call, begin, Shape(size.size(), 1), size);
}

void strided_slice(Call& call) {
    Shape begin = for_each_axis(call, 1), end = for_each_axis(call, 2), steps = for_each_axis(call, 3), shape;
    long begin_mask = call.scalar(4), end_mask = call.scalar(5);
    require(!call.scalar(6), "the stand-in shrinks no axis");
    for (size_t axis = 0; axis < steps.size(); axis++) {
        long size = call.in(0).shape[axis];
        auto within = [&](long at) { return std::clamp(at < 0 ? at + size : at, 0L, size); };
        require(steps[axis] > 0, "the stand-in takes only positive strides");
        begin[axis] = begin_mask >> axis & 1 ? 0 : within(begin[axis]);
        shape.push_back(((end_mask >> axis & 1 ? size : within(end[axis])) - begin[axis] - 1) / steps[axis] + 1);
    }
    copy_box(call, begin, steps, shape);
}

template <bool mirror> void pad(Call& call) {
    const Shape& inner = call.in(0).shape;
    require(call.in(1).shape == Shape{long(inner.size()), 2}, "the paddings need two numbers for each axis");
    require(!mirror || call.scalar(2) == 0, "the stand-in has only the mode REFLECT");
    if (call.in(0).quantised()) call.needs_level(3);  // before it, the padding's value is undefined
    Shape margins = call.integers(1), shape = inner;
    for (size_t at = 0; at < margins.size(); at++) {
        require(margins[at] >= 0 && (!mirror || margins[at] < inner[at / 2]), "a padding is out of range");
        shape[at / 2] += margins[at];
    }
    rearrange(call, shape, [&](Shape& index) {
        for (size_t axis = 0; axis < index.size(); axis++) {
            long at = index[axis] - margins[2 * axis], last = inner[axis] - 1;
            if (!mirror && (at < 0 || at > last)) return false;
            index[axis] = at > last ? 2 * last - at : labs(at);
        }
        return true;
    });
}

void gather(Call& call) {
    size_t axis = call.axis(call.scalar(1));
    require(call.in(2).shape.size() == 1, "the stand-in takes only a vector of indices");
    Shape shape = call.in(0).shape;
    shape[axis] = call.in(2).shape[0];
    rearrange(call, shape, [&](Shape& index) {
        index[axis] = call.x(2)[index[axis]];
        require(0 <= index[axis] && index[axis] < call.in(0).shape[axis], "an index is out of bounds");
        return true;
    });
}

void concatenate(Call& call) {
    size_t parts = call.count() - 1, axis = call.axis(call.scalar(parts));
    Shape shape = call.in(0).shape;
    shape[axis] = 0;
    for (size_t part = 0; part < parts; part++) {
        const Operand& each = call.in(part);
        require(each.shape.size() == shape.size(), "the ranks differ");
        for (size_t other = 0; other < shape.size(); other++)
            require(other == axis || each.shape[other] == shape[other], "the shapes differ off the axis");
        shape[axis] += each.shape[axis];
        if (each.scale != call.out().scale || each.zero_point != call.out().zero_point) call.needs_level(3);
    }
    if (!call.produces(shape)) return;
    auto next = call.y().begin();
    for (long outer = 0; outer < volume(shape, 0, axis); outer++)
        for (size_t part = 0; part < parts; part++) {
            long run = volume(call.in(part).shape, axis);
            next = std::copy_n(call.x(part).begin() + outer * run, run, next);
        }
}
