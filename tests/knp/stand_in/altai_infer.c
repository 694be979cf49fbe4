// A stand-in, not KNP's altai_infer: it shares only the command line. files.py describes its files.
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "backend.h"

static _Noreturn void fail(const char *subject, const char *problem) {
    fprintf(stderr, "%s: %s\n", subject, problem);
    exit(1);
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) fail("altai_infer", "out of memory");
    return memory;
}

static void *read_array(FILE *file, const char *path, size_t count, size_t size) {
    void *array = allocate(count, size);
    if (fread(array, size, count, file) != count) fail(path, "the file is truncated");
    return array;
}

static FILE *open_input(const char *path, const char *magic) {
    char found[8];
    FILE *file = fopen(path, "rb");
    if (!file) fail(path, strerror(errno));
    if (fread(found, 8, 1, file) != 1 || memcmp(found, magic, 8)) fail(path, "not in the stand-in's format");
    return file;
}

static FILE *open_output(const char *prefix, const char *suffix) {
    char *path = allocate(strlen(prefix) + strlen(suffix), 1);
    FILE *file = fopen(strcat(strcpy(path, prefix), suffix), "wb");
    if (!file) fail(path, strerror(errno));
    free(path);
    return file;
}

static size_t number(const char *text) {
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    if (end == text || *end || value > UINT32_MAX) fail(text, "not a number of images");
    return value;
}

static Image read_model(const char *path) {
    FILE *file = open_input(path, "HWPSNN01");
    Sizes *n = read_array(file, path, 1, sizeof(Sizes));
    Image model = {.n = *n};
    model.neurons = read_array(file, path, n->neurons, sizeof(Neuron));
    model.synapses = read_array(file, path, n->synapses, sizeof(Synapse));
    if (!n->outputs || n->outputs > n->neurons) fail(path, "the number of outputs is out of range");
    for (uint32_t i = 0; i < n->neurons; i++)
        if (model.neurons[i].end > n->synapses) fail(path, "a neuron's synapses are out of range");
    for (uint32_t k = 0; k < n->synapses; k++) {
        const Synapse *s = &model.synapses[k];
        if (!s->delay || s->target >= n->neurons || s->source >= (size_t)n->inputs + n->neurons)
            fail(path, "a synapse is out of range");
        if (n->master && s->type == INHIBITORY_CONDUCTANCE) fail(path, "master has no conductance synapses");
    }
    free(n);
    fclose(file);
    return model;
}

static uint8_t *read_images(const char *path, Sizes n, size_t end) {
    FILE *file = open_input(path, "HWPIMG01");
    uint32_t *shape = read_array(file, path, 3, sizeof(uint32_t));
    if (end > shape[0]) fail(path, "it holds fewer images than were asked for");
    if (shape[1] != n.steps || shape[2] != n.inputs) fail(path, "its images do not fit the model");
    uint8_t *images = read_array(file, path, end * n.steps * n.inputs, 1);
    free(shape);
    fclose(file);
    return images;
}

// Writes each output neuron's number of spikes, and returns the first neuron with the most.
static uint32_t write_counts(const Image *image, FILE *file) {
    const Sizes n = image->n;
    uint32_t winner = 0;
    int32_t most = 0;
    for (uint32_t i = 0; i < n.outputs; i++) {
        int32_t count = 0;
        for (size_t step = 1; step <= n.steps; step++) count += image->spikes[step * n.neurons - n.outputs + i];
        fwrite(&count, sizeof count, 1, file);
        if (count > most) most = count, winner = i;
    }
    return winner;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    if (argc != 7) fail("usage", "altai_infer IMAGES FIRST COUNT MODEL LIBRARY PREFIX");
    puts("pytest-hwparity's stand-in, not KNP");
    fflush(stdout);
    const size_t first = number(argv[2]), end = first + number(argv[3]);
    const Image model = read_model(argv[4]);
    const uint8_t *images = read_images(argv[1], model.n, end);

    void *library = dlopen(argv[5], RTLD_NOW);
    const char *(*run)(const Image *) = library ? dlsym(library, "backend_run") : NULL;
    if (!run) fail("cannot load the backend", dlerror());

    enum { COUNTS, CLASSES, SPIKES, POTENTIALS, FILES };
    const char *suffixes[FILES] = {"_counts.bin", "_classes.csv", "_spikes.bin", "_potentials.bin"};
    FILE *files[FILES];
    for (int f = 0; f < FILES; f++) files[f] = open_output(argv[6], suffixes[f]);
    fputs("image,class\n", files[CLASSES]);

    const size_t cells = (size_t)model.n.steps * model.n.neurons;
    Image image = model;
    image.neurons = allocate(model.n.neurons, sizeof(Neuron));
    image.spikes = allocate(cells, 1);
    image.potentials = allocate(cells, sizeof(float));
    double seconds = 0;
    for (size_t index = first; index < end; index++) {
        memcpy(image.neurons, model.neurons, model.n.neurons * sizeof(Neuron));
        // Neither a spike nor a number, so that what a backend leaves unwritten cannot be right.
        memset(image.spikes, 0xff, cells);
        memset(image.potentials, 0xff, cells * sizeof(float));
        image.input = images + index * model.n.steps * model.n.inputs;
        const double started = now();
        const char *problem = run(&image);
        if (problem) fail("the backend failed", problem);
        seconds += now() - started;
        fprintf(files[CLASSES], "%zu,%u\n", index, write_counts(&image, files[COUNTS]));
        fwrite(image.spikes, 1, cells, files[SPIKES]);
        fwrite(image.potentials, sizeof(float), cells, files[POTENTIALS]);
    }
    for (int f = 0; f < FILES; f++)
        if (ferror(files[f]) || fclose(files[f])) fail(suffixes[f], "cannot be written");
    printf("images %zu..%zu, %.6f s\n", first, end, seconds);
    return 0;
}
