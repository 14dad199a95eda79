#include "network.h"

#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "random.h"

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        errx(1, "out of memory; use a smaller --batch or --hidden");
    return memory;
}

void network_create(network *net, size_t hidden, size_t capacity)
{
    const size_t widths[LAYERS + 1] = {PIXELS, hidden, hidden, CLASSES};
    *net = (network){.capacity = capacity,
                     .pixels = allocate(capacity * PIXELS, sizeof(float)),
                     .labels = allocate(capacity, 1)};
    for (int i = 0; i < LAYERS; i++) {
        size_t inputs = widths[i], outputs = widths[i + 1];
        net->layers[i] = (layer){.inputs = inputs,
                                 .outputs = outputs,
                                 .weight.count = inputs * outputs,
                                 .bias.count = outputs,
                                 .output = allocate(capacity * outputs, sizeof(float)),
                                 .delta = allocate(capacity * outputs, sizeof(float))};
    }
}

void network_free(network *net)
{
    for (int i = 0; i < LAYERS; i++) {
        free(net->layers[i].output);
        free(net->layers[i].delta);
    }
    free(net->pixels);
    free(net->labels);
}

void network_randomize(network *net)
{
    uint64_t state = 1;
    for (int i = 0; i < LAYERS; i++) {
        layer *l = &net->layers[i];
        float bound = sqrtf(6.0f / (float)(l->inputs + l->outputs));
        for (size_t j = 0; j < l->weight.count; j++)
            l->weight.values[j] = bound * random_signed(&state);
        memset(l->bias.values, 0, l->bias.count * sizeof(float));
    }
}

/*
 * Adds scales[k * stride] times row k of a [rows][width] matrix to `sum`, for every k. Half of all
 * pixels and activations are zero, so those rows are left out. The others go four at a time,
 * which saves most loads and stores of `sum`.
 */
static void add_rows(float *restrict sum, const float *matrix, size_t rows, size_t width,
                     const float *scales, size_t stride)
{
    const float *row[4] = {matrix, matrix, matrix, matrix};
    float scale[4] = {0};
    size_t held = 0;
    for (size_t k = 0; k < rows; k++) {
        row[held] = matrix + k * width;
        scale[held] = scales[k * stride];
        held += scale[held] != 0;
        if (held < 4)
            continue;
        for (size_t j = 0; j < width; j++)
            sum[j] += (scale[0] * row[0][j] + scale[1] * row[1][j]) +
                      (scale[2] * row[2][j] + scale[3] * row[3][j]);
        held = 0;
    }
    for (size_t k = 0; k < held; k++)
        for (size_t j = 0; j < width; j++)
            sum[j] += scale[k] * row[k][j];
}

/* The compiler may not reorder one float sum, but it can vectorize eight separate ones. */
static float dot(const float *a, const float *b, size_t count)
{
    enum { LANES = 8 };
    float lanes[LANES] = {0}, sum = 0;
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (size_t j = 0; j < LANES; j++)
            lanes[j] += a[i + j] * b[i + j];
    for (; i < count; i++)
        sum += a[i] * b[i];
    for (size_t j = 0; j < LANES; j++)
        sum += lanes[j];
    return sum;
}

static size_t best_class(const float *scores)
{
    size_t best = 0;
    for (size_t c = 1; c < CLASSES; c++)
        if (scores[c] > scores[best])
            best = c;
    return best;
}

/* Returns one example's cross-entropy, and writes `scale` times its gradient. */
static float softmax_loss(const float *scores, size_t label, float scale, float *delta)
{
    float top = scores[best_class(scores)], total = 0;
    for (size_t c = 0; c < CLASSES; c++) {
        delta[c] = expf(scores[c] - top);
        total += delta[c];
    }
    for (size_t c = 0; c < CLASSES; c++)
        delta[c] = scale * (delta[c] / total - (float)(c == label));
    return logf(total) + top - scores[label];
}

static const float *input_of(const network *net, int index)
{
    return index == 0 ? net->pixels : net->layers[index - 1].output;
}

static void forward_layer(network *net, int index)
{
    layer *l = &net->layers[index];
    for (size_t b = 0; b < net->batch; b++) {
        float *output = l->output + b * l->outputs;
        memcpy(output, l->bias.values, l->outputs * sizeof(float));
        add_rows(output, l->weight.values, l->inputs, l->outputs,
                 input_of(net, index) + b * l->inputs, 1);
    }
    if (index < LAYERS - 1)
        for (size_t j = 0; j < net->batch * l->outputs; j++)
            l->output[j] = l->output[j] < 0 ? 0 : l->output[j];
}

double network_forward(network *net, const dataset *data, size_t first, size_t count)
{
    net->batch = count;
    dataset_read(data, first, count, net->pixels, net->labels);
    for (int i = 0; i < LAYERS; i++)
        forward_layer(net, i);

    layer *last = &net->layers[LAYERS - 1];
    double loss = 0;
    for (size_t b = 0; b < count; b++)
        loss += softmax_loss(last->output + b * CLASSES, net->labels[b], 1 / (float)count,
                             last->delta + b * CLASSES);
    return count ? loss / (double)count : 0;
}

/* Carries the deltas back through the weights and the ReLU of the layer below. */
static void propagate(const layer *l, layer *below, size_t batch)
{
    for (size_t b = 0; b < batch; b++) {
        const float *delta = l->delta + b * l->outputs;
        for (size_t i = 0; i < l->inputs; i++) {
            size_t unit = b * l->inputs + i;
            const float *weights = l->weight.values + i * l->outputs;
            below->delta[unit] = below->output[unit] > 0 ? dot(weights, delta, l->outputs) : 0;
        }
    }
}

void network_backward(network *net, int index)
{
    static const float one = 1;
    layer *l = &net->layers[index];
    memset(l->weight.grad, 0, l->weight.count * sizeof(float));
    for (size_t i = 0; i < l->inputs; i++)
        add_rows(l->weight.grad + i * l->outputs, l->delta, net->batch, l->outputs,
                 input_of(net, index) + i, l->inputs);
    memset(l->bias.grad, 0, l->bias.count * sizeof(float));
    add_rows(l->bias.grad, l->delta, net->batch, l->outputs, &one, 0);
    if (index > 0)
        propagate(l, &net->layers[index - 1], net->batch);
}

double network_accuracy(network *net, const dataset *data)
{
    const float *scores = net->layers[LAYERS - 1].output;
    size_t correct = 0;
    for (size_t first = 0; first < data->count; first += net->capacity) {
        size_t left = data->count - first;
        network_forward(net, data, first, left < net->capacity ? left : net->capacity);
        for (size_t b = 0; b < net->batch; b++)
            correct += best_class(scores + b * CLASSES) == net->labels[b];
    }
    return (double)correct / (double)data->count;
}
