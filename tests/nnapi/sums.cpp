// Products of matrices, reductions, softmax and the LSTM.
#include "standin.h"

static double dot(const double* left, long left_step, const double* right, long right_step, long count) {
    double sum = 0;
    for (long at = 0; at < count; at++) sum += left[at * left_step] * right[at * right_step];
    return sum;
}

void fully_connect(Call& call) {
    const Shape &x = call.in(0).shape, &w = call.in(1).shape;
    require(x.size() >= 2 && w.size() == 2 && volume(x) % w[1] == 0, "the input's shape does not fit the weights'");
    check_weights(call, 0);
    if (call.produces({volume(x) / w[1], w[0]}))
        for (size_t at = 0; at < call.y().size(); at++) {
            long row = at / w[0], unit = at % w[0];
            call.y()[at] = bias_of(call, unit) + dot(&call.x()[row * w[1]], 1, &call.x(1)[unit * w[1]], 1, w[1]);
        }
    call.activate(3);
}

void batch_matmul(Call& call) {
    const Shape &a = call.in(0).shape, &b = call.in(1).shape;
    require(a.size() >= 2 && a.size() == b.size(), "the ranks do not fit");
    require(std::equal(a.begin(), a.end() - 2, b.begin()), "the batch sizes differ");
    bool adjoint_a = call.scalar(2), adjoint_b = call.scalar(3);
    size_t row = a.size() - 2;
    long m = a[row + adjoint_a], k = a[row + !adjoint_a], n = b[row + !adjoint_b];
    require(b[row + adjoint_b] == k, "the inner sizes differ");
    Shape shape = a;
    shape[row] = m, shape[row + 1] = n;
    if (call.produces(shape))
        for (size_t at = 0; at < call.y().size(); at++) {
            long matrix = at / (m * n), i = at / n % m, j = at % n;
            call.y()[at] = dot(&call.x(0)[matrix * m * k + i * (adjoint_a ? 1 : k)], adjoint_a ? m : 1,
                               &call.x(1)[matrix * k * n + j * (adjoint_b ? k : 1)], adjoint_b ? 1 : n, k);
        }
}

enum Fold { SUM, MEAN, MAX };

template <Fold fold> void reduce(Call& call) {
    const Shape& whole = call.in(0).shape;
    require(call.in(1).shape.size() == 1, "the axes have 1 dimension");
    std::vector<bool> reduced(whole.size());
    for (long axis : call.integers(1)) reduced[call.axis(axis)] = true;
    Shape kept, dropped;
    for (size_t axis = 0; axis < whole.size(); axis++) {
        kept.push_back(reduced[axis] ? 1 : whole[axis]);
        if (!reduced[axis]) dropped.push_back(whole[axis]);
    }
    call.keeps_quantisation();
    if (!call.produces(call.scalar(2) > 0 ? kept : dropped.empty() ? Shape{1} : dropped)) return;
    if (fold == MAX) call.y().assign(volume(kept), -INFINITY);
    each_index(whole, [&](long at, const Shape& index) {
        double& result = call.y()[position(kept, index)];
        result = fold == MAX ? std::max(result, call.x()[at]) : result + call.x()[at];
    });
    if (fold == MEAN)
        for (double& result : call.y()) result /= volume(whole) / volume(kept);
}

void softmax(Call& call) {
    const Shape& shape = call.in(0).shape;
    double beta = call.scalar(1);
    size_t axis = call.axis(call.scalar(2, -1));
    require(beta > 0, "beta must be positive");
    if (shape.size() % 2) call.needs_level(3);
    call.fixes_quantisation(1.f / 256, 0);
    if (!call.produces(shape)) return;
    long step = volume(shape, axis + 1), span = step * shape[axis];
    for (long row = 0; row < volume(shape) / shape[axis]; row++) {
        long first = row / step * span + row % step;
        double most = -INFINITY, sum = 0;
        for (long at = first; at < first + span; at += step) most = std::max(most, call.x()[at]);
        for (long at = first; at < first + span; at += step) sum += call.y()[at] = exp((call.x()[at] - most) * beta);
        for (long at = first; at < first + span; at += step) call.y()[at] /= sum;
    }
}

void sequence_lstm(Call& call) {
    enum { WEIGHTS = 1, RECURRENT = 5, BIASES = 12, OUTPUT_STATE = 18, CELL_STATE = 19 };
    enum { INPUT, FORGET, CELL, OUTPUT };
    for (size_t at : {9, 10, 11, 16, 17, 24, 25, 26, 27})
        require(call.in(at).source == Operand::OMITTED, "the stand-in has no peephole, projection or normalisation");
    require(call.scalar(20) == 4 && !call.scalar(21) && !call.scalar(22), "the stand-in has only tanh, unclipped");
    const Shape& shape = call.in(0).shape;
    require(shape.size() == 3 && call.scalar(23), "the stand-in takes only time-major sequences");
    long steps = shape[0], batch = shape[1], size = shape[2], units = volume(call.in(BIASES).shape);
    for (int gate = 0; gate < 4; gate++)
        require(call.in(WEIGHTS + gate).shape == Shape{units, size} && call.in(BIASES + gate).shape == Shape{units} &&
                    call.in(RECURRENT + gate).shape == Shape{units, units},
                "a gate's shapes do not fit");
    for (size_t at : {OUTPUT_STATE, CELL_STATE})
        require(call.in(at).shape == Shape{batch, units}, "a state's shape does not fit");
    if (!call.produces({steps, batch, units})) return;
    Values cells = call.x(CELL_STATE);
    for (long at = 0; at < steps * batch * units; at++) {
        long row = at / units, unit = at % units;
        const double* state = row < batch ? &call.x(OUTPUT_STATE)[row * units] : &call.y()[(row - batch) * units];
        auto sum = [&](int gate) {
            return call.x(BIASES + gate)[unit] + dot(&call.x(RECURRENT + gate)[unit * units], 1, state, 1, units) +
                   dot(&call.x(WEIGHTS + gate)[unit * size], 1, &call.x()[row * size], 1, size);
        };
        auto opening = [&](int gate) { return 1 / (1 + exp(-sum(gate))); };
        double& cell = cells[at % (batch * units)];
        cell = opening(FORGET) * cell + opening(INPUT) * tanh(sum(CELL));
        call.y()[at] = opening(OUTPUT) * tanh(cell);
    }
}
