/* Types that trainers and servers share. Programs include <gradwire.h> instead. */
#ifndef GRADWIRE_TYPES_H
#define GRADWIRE_TYPES_H

#ifdef __cplusplus
extern "C" {
#endif

/** The outcome of a call. gw_last_error() has the cause and the fix. Values never change. */
typedef enum {
    GW_OK = 0,
    GW_ERR_INVALID = 1,      /**< A wrong argument or setting. Nothing was done. */
    GW_ERR_MISMATCH = 2,     /**< Ranks disagree about a declaration or a hyperparameter. */
    GW_ERR_NONFINITE = 3,    /**< A gradient was not finite, and is left out. The job goes on. */
    GW_ERR_LATE = 4,         /**< Under quorum, the push missed its step. The job goes on. */
    GW_ERR_NO_VALUES = 5,    /**< Nobody has given the tensor initial values. */
    GW_ERR_LIMIT = 6,        /**< Memory, locked memory, open files or a stated limit. */
    GW_ERR_TIMEOUT = 7,      /**< A member did not appear or answer in time. */
    GW_ERR_REFUSED = 8,      /**< A wrong token, a held rank or another protocol version. */
    GW_ERR_TRANSPORT = 9,    /**< The network, or the transport that was named, does not work. */
    GW_ERR_JOB = 10,         /**< The job failed. The text is its first cause. */
    GW_ERR_EVICTED = 11,     /**< The job went on without this process. */
    GW_ERR_STORAGE = 12,     /**< A checkpoint or a round's upload could not be stored. */
    GW_ERR_FORKED = 13,      /**< The handle belongs to the parent of this process. */
    GW_ERR_BUSY = 14,        /**< Unfinished requests still use the buffer or tensor. */
    GW_ERR_SYSTEM = 15,      /**< The operating system refused something else. */
    GW_ERR_INTERRUPTED = 16, /**< The check given to gw_set_interrupt() ended a wait. */
    GW_ERR_DEVICE = 17,      /**< A GPU's or NPU's driver failed. */
    GW_ERR_QUORUM = 18,      /**< A round had too few sites, and changed nothing. */
    GW_ERR_OVERFLOW = 19     /**< Values or optimizer state outgrew their type. The job goes on. */
} gw_status;

/** Element types. Servers sum and optimize in fp32, except for GW_I64, which is for mode=rounds. */
typedef enum { GW_F32 = 0, GW_F16 = 1, GW_BF16 = 2, GW_I64 = 3 } gw_dtype;

/** How gw_all_reduce() combines the trainers' numbers. */
typedef enum {
    GW_REDUCE_SUM = 0,
    GW_REDUCE_MEAN = 1,
    GW_REDUCE_MIN = 2,
    GW_REDUCE_MAX = 3
} gw_reduction;

#ifdef __cplusplus
}
#endif
#endif
