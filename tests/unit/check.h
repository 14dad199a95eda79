/* Assertions for test programs. They hold in every build type. */
#ifndef GW_TESTS_CHECK_H
#define GW_TESTS_CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_SKIP = 77 };

/* Ends the test, with a printf-style explanation, unless the condition holds. */
#define CHECK_THAT(condition, ...)                                                                 \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: failed: %s: ", __FILE__, __LINE__, #condition);                \
            fprintf(stderr, __VA_ARGS__);                                                          \
            fputc('\n', stderr);                                                                   \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define CHECK(condition) CHECK_THAT(condition, "in %s", __func__)
#define CHECK_HAS(text, part) CHECK_THAT(strstr(text, part), "no \"%s\" in \"%s\"", part, text)

#endif
