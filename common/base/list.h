/* Intrusive circular lists. A zeroed link is a valid member of no list; heads need gw_list_init. */
#ifndef GW_COMMON_BASE_LIST_H
#define GW_COMMON_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* The struct of this type whose `member` is at `pointer`, like Linux's container_of(). */
#define GW_OWNER(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define GW_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define GW_MIN(a, b) ((a) < (b) ? (a) : (b))
#define GW_MAX(a, b) ((a) > (b) ? (a) : (b))

typedef struct gw_link {
    struct gw_link *next, *prev;
} gw_link;

static inline void gw_list_init(gw_link *head)
{
    head->next = head->prev = head;
}

static inline bool gw_list_empty(const gw_link *head)
{
    return head->next == head;
}

static inline bool gw_linked(const gw_link *link)
{
    return link->next != NULL;
}

/* Does nothing if the link is already in a list. */
static inline void gw_list_add(gw_link *head, gw_link *link)
{
    if (gw_linked(link))
        return;
    *link = (gw_link){head, head->prev};
    head->prev->next = link;
    head->prev = link;
}

/* Does nothing if the link is in no list. */
static inline void gw_list_remove(gw_link *link)
{
    if (!gw_linked(link))
        return;
    link->prev->next = link->next;
    link->next->prev = link->prev;
    *link = (gw_link){0};
}

/* Removes and returns the first link, or NULL. */
static inline gw_link *gw_list_pop(gw_link *head)
{
    gw_link *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->prev = head;
    *first = (gw_link){0};
    return first;
}

/* Initializes `to` with everything in `from`, which is left empty. */
static inline void gw_list_take(gw_link *to, gw_link *from)
{
    gw_list_init(to);
    if (gw_list_empty(from))
        return;
    *to = *from;
    to->next->prev = to->prev->next = to;
    gw_list_init(from);
}

/* Loops over a list. The loop's body may remove `item`, but no other member. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type */
#define GW_LIST_EACH(item, head, type, member)                                                     \
    for (type *item = GW_OWNER((head)->next, type, member), *item##_next;                          \
         gw_link_at(item, offsetof(type, member)) != (head) &&                                     \
         (item##_next = GW_OWNER(item->member.next, type, member), true);                          \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline const gw_link *gw_link_at(const void *item, size_t offset)
{
    return (const gw_link *)((const char *)item + offset);
}

#endif
