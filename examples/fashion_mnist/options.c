#include "options.h"

#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static const options defaults = {.epochs = 8,
                                 .batch = 256,
                                 .hidden = 192,
                                 .straggler = 1,
                                 .data = "/usr/share/datasets/fashion-mnist"};

static void print_help(void)
{
    printf("usage: gradwire run --servers N --trainers M -- fashion_mnist [OPTION...]\n\n"
           "Trains a multi-layer perceptron on Fashion-MNIST.\n\n"
           "  --epochs N         passes over the training set (%zu)\n"
           "  --steps N          stop at step N instead\n"
           "  --batch N          examples in a step, over all trainers (%zu)\n"
           "  --hidden N         units in each of the two hidden layers (%zu)\n"
           "  --data DIR         the four IDX files, gzipped or not (%s)\n"
           "  --settings TEXT    the tensors' settings, such as \"rule=sgd lr=0.1\"\n"
           "                     (Adam, with a cosine schedule over the epochs)\n"
           "  --pace MS          make each gradient take at least this long, by sleeping\n"
           "  --straggler N      and N times as long on the last rank\n"
           "  --save FILE        write the final weights and biases, layer by layer, as raw fp32\n"
           "  --checkpoint DIR   save the job after each epoch and at the end, for\n"
           "                     'gradwire run --restore DIR' to resume with the same options\n",
           defaults.epochs, defaults.batch, defaults.hidden, defaults.data);
}

static size_t number(const char *name, const char *text, long most)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > most)
        errx(2, "--%s takes a whole number from 1 to %ld, not '%s'", name, most, text);
    return (size_t)value;
}

static void set_option(options *opts, int letter, const char *value)
{
    switch (letter) {
    case 'e':
        opts->epochs = number("epochs", value, 1000000);
        break;
    case 'n':
        opts->steps = number("steps", value, 1000000000);
        break;
    case 'b':
        opts->batch = number("batch", value, 1000000);
        break;
    case 'u':
        opts->hidden = number("hidden", value, 65536);
        break;
    case 'p':
        opts->pace = number("pace", value, 1000000);
        break;
    case 'g':
        opts->straggler = number("straggler", value, 1000);
        break;
    case 'd':
        opts->data = value;
        break;
    case 't':
        opts->settings = value;
        break;
    case 's':
        opts->save = value;
        break;
    case 'c':
        opts->checkpoint = value;
        break;
    case 'h':
        print_help();
        exit(0);
    default:
        errx(2, "see --help");
    }
}

options options_parse(int argc, char **argv)
{
    static const struct option known[] = {
        {"epochs", required_argument, NULL, 'e'}, {"steps", required_argument, NULL, 'n'},
        {"batch", required_argument, NULL, 'b'},  {"hidden", required_argument, NULL, 'u'},
        {"data", required_argument, NULL, 'd'},   {"settings", required_argument, NULL, 't'},
        {"save", required_argument, NULL, 's'},   {"checkpoint", required_argument, NULL, 'c'},
        {"pace", required_argument, NULL, 'p'},   {"straggler", required_argument, NULL, 'g'},
        {"help", no_argument, NULL, 'h'},         {NULL, 0, NULL, 0}};
    options opts = defaults;
    for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;)
        set_option(&opts, letter, optarg);
    if (optind < argc)
        errx(2, "unexpected argument '%s'; see --help", argv[optind]);
    if (opts.straggler > 1 && !opts.pace)
        errx(2, "--straggler needs --pace");
    return opts;
}
