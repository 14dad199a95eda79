/* Labelled 28 x 28 images, from files in the IDX format of MNIST and Fashion-MNIST. */
#ifndef DATASET_H
#define DATASET_H

#include <stddef.h>
#include <stdint.h>

enum { SIDE = 28, PIXELS = SIDE * SIDE, CLASSES = 10 };

typedef struct dataset {
    size_t count;
    uint8_t *images; /* [count][PIXELS] */
    uint8_t *labels; /* [count] */
    size_t *order;   /* [count]: the order in which examples are read */
} dataset;

/* Loads the part "train" or "t10k", gzipped or not. Exits with the reason if it cannot. */
void dataset_load(dataset *data, const char *directory, const char *part);
void dataset_free(dataset *data);

/* Chooses an order that depends on the seed alone. */
void dataset_shuffle(dataset *data, uint64_t seed);

/* Copies out `count` examples from position `first` in that order, with pixels in [0, 1]. */
void dataset_read(const dataset *data, size_t first, size_t count, float *pixels, uint8_t *labels);

#endif
