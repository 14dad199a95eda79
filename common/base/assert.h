/*
 * GW_ASSERT states an invariant: something that only a bug in this process can make false. Never
 * use it for what a user, a peer or a file supplies; that gets a status and a message.
 *
 * Test builds, which are those with GW_FAULTS, abort if the condition is false, whatever NDEBUG
 * says. Other builds compile the condition but do not evaluate it, so it must have no side effects.
 */
#ifndef GW_COMMON_BASE_ASSERT_H
#define GW_COMMON_BASE_ASSERT_H

#if GW_FAULTS
#include <stdio.h>
#include <stdlib.h>

__attribute__((cold)) static inline _Noreturn void gw_assert_fail(const char *file, int line,
                                                                  const char *condition)
{
    fprintf(stderr, "%s:%d: broken invariant: %s\n", file, line, condition);
    abort();
}

#define GW_ASSERT(condition)                                                                       \
    ((condition) ? (void)0 : gw_assert_fail(__FILE__, __LINE__, #condition))
#else
#define GW_ASSERT(condition) (0 ? (void)(condition) : (void)0)
#endif

#endif
