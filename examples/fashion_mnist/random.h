/* Random numbers that are the same on every rank and machine. */
#ifndef RANDOM_H
#define RANDOM_H

#include <stdint.h>

/* SplitMix64. Any state is a good seed. */
static inline uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

/* Uniform in [-1, 1). */
static inline float random_signed(uint64_t *state)
{
    return (float)(random_next(state) >> 40) * 0x1p-23f - 1;
}

#endif
