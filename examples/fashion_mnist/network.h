/* A multi-layer perceptron with ReLU and a softmax loss. It knows nothing of gradwire. */
#ifndef NETWORK_H
#define NETWORK_H

#include <stddef.h>
#include <stdint.h>

#include "dataset.h"

enum { LAYERS = 3 };

/* The caller supplies both arrays, of `count` floats each. */
typedef struct parameter {
    size_t count;
    float *values;
    float *grad;
} parameter;

typedef struct layer {
    size_t inputs, outputs;
    parameter weight; /* [inputs][outputs] */
    parameter bias;   /* [outputs] */
    float *output;    /* [batch][outputs] */
    float *delta;     /* [batch][outputs]: the loss's gradient before the activation */
} layer;

typedef struct network {
    layer layers[LAYERS];
    size_t capacity; /* the largest batch */
    size_t batch;    /* examples in the latest forward pass */
    float *pixels;
    uint8_t *labels;
} network;

/* Both hidden layers have `hidden` units. Exits if memory runs out. */
void network_create(network *net, size_t hidden, size_t capacity);
void network_free(network *net);

/* Writes initial values, the same on every run. */
void network_randomize(network *net);

/* Runs `count` examples from position `first`, and returns their mean loss; 0 for none. */
double network_forward(network *net, const dataset *data, size_t first, size_t count);

/*
 * Writes one layer's mean gradients. Call it for each layer, last first. The pass does not touch
 * that layer's values or gradients afterwards.
 */
void network_backward(network *net, int index);

/* The fraction of `data` that is classified correctly. */
double network_accuracy(network *net, const dataset *data);

#endif
