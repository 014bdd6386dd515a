// The operations on images.
#include "standin.h"

struct Image {
    bool nchw;
    long batch, height, width, depth;

    Image(Call& call, size_t layout_at) : nchw(call.operation.nchw = call.scalar(layout_at)) {
        const Shape& shape = call.in(0).shape;
        require(shape.size() == 4, "an image has 4 dimensions");
        batch = shape[0], height = shape[1 + nchw], width = shape[2 + nchw], depth = shape[nchw ? 1 : 3];
    }
    Image resized(long rows, long columns, long channels) const {
        Image other = *this;
        other.height = rows, other.width = columns, other.depth = channels;
        return other;
    }
    Shape shape() const { return nchw ? Shape{batch, depth, height, width} : Shape{batch, height, width, depth}; }
    bool has(long row, long column) const { return 0 <= row && row < height && 0 <= column && column < width; }
    long at(long b, long row, long column, long c) const {
        return nchw ? ((b * depth + c) * height + row) * width + column
                    : ((b * height + row) * width + column) * depth + c;
    }
    template <class Visit> void each(Visit visit) const {
        each_index({batch, height, width, depth}, [&](long, const Shape& i) { visit(i[0], i[1], i[2], i[3]); });
    }
};

// Six inputs in a row give the padding and the strides.
struct Window {
    long left, right, top, bottom, stride_x, stride_y;

    Window(const Call& call, size_t at)
        : left(call.scalar(at)), right(call.scalar(at + 1)), top(call.scalar(at + 2)), bottom(call.scalar(at + 3)),
          stride_x(call.scalar(at + 4)), stride_y(call.scalar(at + 5)) {
        require(std::min({left, right, top, bottom}) >= 0, "padding cannot be negative");
        require(stride_x > 0 && stride_y > 0, "a stride must be positive");
    }
    Image slid_over(const Image& in, long rows, long columns, long channels) const {
        require(rows > std::max(top, bottom) && columns > std::max(left, right), "the padding spans the filter");
        return in.resized((in.height + top + bottom - rows + stride_y) / stride_y,
                          (in.width + left + right - columns + stride_x) / stride_x, channels);
    }
};

enum Grouping { UNGROUPED, GROUPED, DEPTHWISE };

template <Grouping grouping> void convolve(Call& call) {
    size_t activation_at = grouping == UNGROUPED ? 9 : 10;
    Image in(call, activation_at + 1);
    Window window(call, 3);
    const Shape& filter = call.in(1).shape;
    require(filter.size() == 4, "a filter has 4 dimensions");
    check_weights(call, grouping == DEPTHWISE ? 3 : 0);
    long filters = call.in(2).shape[0], rows = filter[1], columns = filter[2];
    long groups = grouping == DEPTHWISE ? in.depth : grouping == GROUPED ? call.scalar(9) : 1;
    long depth = grouping == DEPTHWISE ? filter[0] : filter[3];
    require(groups > 0 && depth * groups == in.depth && filters % groups == 0, "the filter's depth does not fit");
    require(grouping != DEPTHWISE || call.scalar(9) * in.depth == filters, "the depth multiplier does not fit");
    long dilation_x = call.scalar(activation_at + 2, 1), dilation_y = call.scalar(activation_at + 3, 1);
    require(dilation_x > 0 && dilation_y > 0, "a dilation must be positive");
    Image out = window.slid_over(in, (rows - 1) * dilation_y + 1, (columns - 1) * dilation_x + 1, filters);
    if (call.produces(out.shape())) {
        const Values &x = call.x(), &w = call.x(1);
        out.each([&](long b, long i, long j, long f) {
            double sum = bias_of(call, f);
            for (long tap = 0, first = f / (filters / groups) * depth; tap < rows * columns; tap++) {
                long row = i * window.stride_y + tap / columns * dilation_y - window.top;
                long column = j * window.stride_x + tap % columns * dilation_x - window.left;
                if (!in.has(row, column)) continue;
                long start = grouping == DEPTHWISE ? tap * filters + f : (f * rows * columns + tap) * depth;
                for (long k = 0; k < depth; k++) sum += x[in.at(b, row, column, first + k)] * w[start + k];
            }
            call.y()[out.at(b, i, j, f)] = sum;
        });
    }
    call.activate(activation_at);
}

void transpose_convolve(Call& call) {
    Image in(call, 10);
    Window window(call, 3);
    const Shape& filter = call.in(1).shape;
    require(filter.size() == 4 && filter[3] == in.depth, "the filter's shape does not fit");
    check_weights(call, 0);
    Image out = in.resized((in.height - 1) * window.stride_y + filter[1] - window.top - window.bottom,
                           (in.width - 1) * window.stride_x + filter[2] - window.left - window.right, filter[0]);
    if (call.produces(out.shape())) {
        out.each([&](long b, long i, long j, long f) { call.y()[out.at(b, i, j, f)] = bias_of(call, f); });
        in.each([&](long b, long i, long j, long k) {
            for (long tap = 0, taps = filter[1] * filter[2]; tap < taps; tap++) {
                long row = i * window.stride_y + tap / filter[2] - window.top;
                long column = j * window.stride_x + tap % filter[2] - window.left;
                for (long f = 0; f < out.depth && out.has(row, column); f++)
                    call.y()[out.at(b, row, column, f)] +=
                        call.x()[in.at(b, i, j, k)] * call.x(1)[(f * taps + tap) * in.depth + k];
            }
        });
    }
    call.activate(9);
}

template <bool average> void pool(Call& call) {
    Image in(call, 10);
    Window window(call, 1);
    long columns = call.scalar(7), rows = call.scalar(8);
    Image out = window.slid_over(in, rows, columns, in.depth);
    call.keeps_quantisation();
    if (call.produces(out.shape()))
        out.each([&](long b, long i, long j, long c) {
            double sum = 0, count = 0, most = -INFINITY;
            for (long tap = 0; tap < rows * columns; tap++) {
                long row = i * window.stride_y + tap / columns - window.top;
                long column = j * window.stride_x + tap % columns - window.left;
                if (!in.has(row, column)) continue;
                double value = call.x()[in.at(b, row, column, c)];
                sum += value, count++, most = std::max(most, value);
            }
            call.y()[out.at(b, i, j, c)] = average ? sum / count : most;
        });
    call.activate(9);
}

// A pixel's place is found in float32, as Android's own CPU code finds it.
template <bool bilinear> void resize(Call& call) {
    Image in(call, 3);
    bool by_size = call.in(1).type == INT32, corners = call.scalar(4), centres = call.scalar(5);
    require(!(corners && centres), "align_corners and half_pixel_centers exclude each other");
    long columns = call.scalar(1) * (by_size ? 1 : in.width), rows = call.scalar(2) * (by_size ? 1 : in.height);
    Image out = in.resized(rows, columns, in.depth);
    call.keeps_quantisation();
    if (!call.produces(out.shape())) return;
    auto place = [&](long index, long from, long to) {
        float step = corners && to > 1 ? float(from - 1) / (to - 1) : float(from) / to;
        float at = (index + (centres ? 0.5f : 0)) * step;
        at = bilinear ? at - (centres ? 0.5f : 0) : corners ? roundf(at) : floorf(at);
        return std::clamp<double>(at, 0, from - 1);
    };
    out.each([&](long b, long i, long j, long c) {
        double row = place(i, in.height, out.height), column = place(j, in.width, out.width);
        auto along = [&](long line) {
            double left = call.x()[in.at(b, line, floor(column), c)], right = call.x()[in.at(b, line, ceil(column), c)];
            return left + (right - left) * (column - floor(column));
        };
        double above = along(floor(row));
        call.y()[out.at(b, i, j, c)] = above + (along(ceil(row)) - above) * (row - floor(row));
    });
}

void normalise_instances(Call& call) {
    Image image(call, 4);
    if (!call.produces(image.shape())) return;
    double gamma = call.scalar(1), beta = call.scalar(2), epsilon = call.scalar(3), pixels = image.height * image.width;
    Values mean(image.batch * image.depth), variance(mean.size());
    auto each = [&](auto visit) {
        image.each([&](long b, long i, long j, long c) { visit(image.at(b, i, j, c), b * image.depth + c); });
    };
    const Values& x = call.x();
    each([&](long at, long plane) { mean[plane] += x[at] / pixels; });
    each([&](long at, long plane) { variance[plane] += pow(x[at] - mean[plane], 2) / pixels; });
    each([&](long at, long plane) {
        call.y()[at] = (x[at] - mean[plane]) * gamma / sqrt(variance[plane] + epsilon) + beta;
    });
}
