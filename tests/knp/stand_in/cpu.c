// The stand-in's reference backend: one thread, phase by phase, synapses first to last.
#include "neuron.h"

const char *backend_run(const Image *image) {
    for (uint32_t step = 0; step < image->n.steps; step++) {
        for (uint32_t i = 0; i < image->n.neurons; i++) start_step(&image->neurons[i]);
        for (uint32_t k = 0; k < image->n.synapses; k++) {
            const Synapse *s = &image->synapses[k];
            for (unsigned left = arrivals(image, s, step); left; left--)
                receive(&image->neurons[s->target], s, image->n.master);
        }
        for (uint32_t i = 0; i < image->n.neurons; i++) finish_step(image, i, step);
    }
    return NULL;
}
