// The AltAI LIF neuron, for the host and for CUDA.
#pragma once
#include <math.h>

#include "backend.h"

#ifdef __CUDACC__
#define PORTABLE static inline __host__ __device__
#else
#define PORTABLE static inline
#endif

PORTABLE void start_step(Neuron *n) {
    n->potential = n->flags & DO_NOT_SAVE ? n->reset : roundf(n->potential);
}

// How many spikes the synapse delivers in this step. It reads earlier steps only.
PORTABLE unsigned arrivals(const Image *image, const Synapse *s, uint32_t step) {
    if (s->delay > step) return 0;
    size_t sent = step - s->delay;
    if (s->source < image->n.inputs) return image->input[sent * image->n.inputs + s->source];
    return image->spikes[sent * image->n.neurons + (s->source - image->n.inputs)];
}

PORTABLE void receive(Neuron *n, const Synapse *s, uint32_t master) {
    if (!master || s->type == EXCITATORY) {
        n->potential += s->weight;
    } else if (s->type == INHIBITORY_CURRENT) {
        n->potential -= s->weight;
    } else if (s->type == BLOCKING) {
        if ((n->timer < 0) != (s->weight < 0) || fabs((double)n->timer) <= fabs((double)s->weight))
            n->timer = (int64_t)s->weight;
    }
}

PORTABLE void finish_step(const Image *image, uint32_t index, uint32_t step) {
    Neuron *n = &image->neurons[index];
    float v = n->potential;
    v += (n->flags & LEAK_REV) && v < 0 ? -n->leak : n->leak;

    n->timer -= (n->timer > 0) - (n->timer < 0);
    if (n->timer == 0) n->timer = INT64_MAX;

    int fired = v >= n->threshold;
    if (fired && (n->flags & IS_RESET)) {
        v = n->reset;
    } else {
        if (fired && (n->flags & IS_DIFF)) v = (float)(v - n->threshold);
        if (v <= -n->bound) {
            if (n->flags & SATURATE) v = -n->bound;
            else if (n->flags & IS_RESET) v = -n->reset;
            else if (n->flags & IS_DIFF) v += n->bound;
        }
    }
    size_t at = (size_t)step * image->n.neurons + index;
    image->spikes[at] = fired && n->timer > 0;
    image->potentials[at] = n->potential = v + 0.0f;  // never -0
}

// A whole step of one neuron, which no other neuron's step can disturb. It takes its synapses last to first.
PORTABLE void gather_step(const Image *image, uint32_t index, uint32_t step) {
    Neuron *n = &image->neurons[index];
    start_step(n);
    for (uint32_t k = n->end; k-- > n->first;) {
        const Synapse *s = &image->synapses[k];
        for (unsigned left = arrivals(image, s, step); left; left--) receive(n, s, image->n.master);
    }
    finish_step(image, index, step);
}
