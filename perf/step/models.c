/* The sizes are those of PyTorch's parameters() for transformers' default configurations. */
#include "perf/step/models.h"

const char *const gw_model_names[] = {"none", "resnet50", "bert-base", "gpt2", NULL};

enum { HIDDEN = 768, LAYERS = 12 };

static void add(gw_tensor_list *list, uint64_t elements)
{
    list->elements[list->count++] = elements;
    list->total += elements;
}

static void add_norm(gw_tensor_list *list, uint64_t width)
{
    add(list, width);
    add(list, width);
}

static void add_linear(gw_tensor_list *list, uint64_t in, uint64_t out)
{
    add(list, in * out);
    add(list, out);
}

static void add_convolution(gw_tensor_list *list, uint64_t in, uint64_t out, uint64_t side)
{
    add(list, in * out * side * side);
    add_norm(list, out);
}

static void resnet50(gw_tensor_list *list)
{
    static const int blocks[] = {3, 4, 6, 3};
    uint64_t channels = 64;
    add_convolution(list, 3, channels, 7);
    for (int stage = 0; stage < 4; stage++) {
        uint64_t width = UINT64_C(64) << stage;
        add_convolution(list, channels, 4 * width, 1); /* the shortcut */
        for (int block = 0; block < blocks[stage]; block++, channels = 4 * width) {
            add_convolution(list, channels, width, 1);
            add_convolution(list, width, width, 3);
            add_convolution(list, width, 4 * width, 1);
        }
    }
    add_linear(list, channels, 1000);
}

static void bert_base(gw_tensor_list *list)
{
    add(list, 30522 * HIDDEN); /* words */
    add(list, 512 * HIDDEN);   /* positions */
    add(list, 2 * HIDDEN);     /* segments */
    add_norm(list, HIDDEN);
    for (int layer = 0; layer < LAYERS; layer++) {
        for (int projection = 0; projection < 4; projection++)
            add_linear(list, HIDDEN, HIDDEN);
        add_norm(list, HIDDEN);
        add_linear(list, HIDDEN, 4 * HIDDEN);
        add_linear(list, 4 * HIDDEN, HIDDEN);
        add_norm(list, HIDDEN);
    }
    add_linear(list, HIDDEN, HIDDEN); /* the pooler */
}

static void gpt2(gw_tensor_list *list)
{
    add(list, 50257 * HIDDEN); /* words, shared with the output layer */
    add(list, 1024 * HIDDEN);  /* positions */
    for (int layer = 0; layer < LAYERS; layer++) {
        add_norm(list, HIDDEN);
        add_linear(list, HIDDEN, 3 * HIDDEN);
        add_linear(list, HIDDEN, HIDDEN);
        add_norm(list, HIDDEN);
        add_linear(list, HIDDEN, 4 * HIDDEN);
        add_linear(list, 4 * HIDDEN, HIDDEN);
    }
    add_norm(list, HIDDEN);
}

void gw_model_tensors(gw_model_name name, gw_tensor_list *list)
{
    static void (*const builders[])(gw_tensor_list *) = {
        [GW_RESNET50] = resnet50, [GW_BERT_BASE] = bert_base, [GW_GPT2] = gpt2};
    list->count = list->total = 0;
    if (builders[name])
        builders[name](list);
}
