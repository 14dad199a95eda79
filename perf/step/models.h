/* The sizes of well-known models' tensors, in the order of the forward pass. */
#ifndef GW_PERF_STEP_MODELS_H
#define GW_PERF_STEP_MODELS_H

#include <stddef.h>
#include <stdint.h>

typedef enum { GW_NO_MODEL, GW_RESNET50, GW_BERT_BASE, GW_GPT2 } gw_model_name;

extern const char *const gw_model_names[];

typedef struct gw_tensor_list {
    size_t count;
    uint64_t total;
    uint64_t elements[256];
} gw_tensor_list;

void gw_model_tensors(gw_model_name name, gw_tensor_list *list);

#endif
