// What the stand-in's program asks of a backend library. This interface is ours, not KNP's.
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { EXCITATORY, INHIBITORY_CURRENT, INHIBITORY_CONDUCTANCE, DOPAMINE, BLOCKING };
enum { IS_DIFF = 1, IS_RESET = 2, LEAK_REV = 4, SATURATE = 8, DO_NOT_SAVE = 16 };

typedef struct {
    double threshold;
    int64_t timer;
    float potential, bound, leak, reset;
    uint32_t flags;
    // This neuron's incoming synapses are synapses[first] to synapses[end - 1].
    uint32_t first, end;
    uint32_t unused;
} Neuron;

typedef struct {
    uint32_t source;  // the input lines come first, then the neurons
    uint32_t target;
    float weight;
    uint32_t delay, type;
} Synapse;

typedef struct {
    uint32_t master;  // 1 for the semantics of KNP's master, 0 for its release
    uint32_t steps, inputs, neurons, synapses;
    uint32_t outputs;  // the last neurons, whose spikes are counted
} Sizes;

// One image. Every array but `neurons` and `synapses` has a row for each step.
typedef struct {
    Sizes n;
    Neuron *neurons;  // in their starting state; a backend may change them
    const Synapse *synapses;
    const uint8_t *input;  // how often each line spikes
    uint8_t *spikes;
    float *potentials;
} Image;

// Fills `spikes` and `potentials`. Returns NULL, or what went wrong.
#ifdef __cplusplus
extern "C"
#endif
const char *backend_run(const Image *image);
