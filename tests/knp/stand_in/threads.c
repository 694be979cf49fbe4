// The stand-in's second backend where there is no GPU. It does what the CUDA kernel does, on CPU threads.
#include <pthread.h>

#include "neuron.h"

enum { THREADS = 3 };

typedef struct {
    const Image *image;
    uint32_t step, first;
} Share;

static void *work(void *argument) {
    const Share *share = argument;
    for (uint32_t i = share->first; i < share->image->n.neurons; i += THREADS)
        gather_step(share->image, i, share->step);
    return NULL;
}

const char *backend_run(const Image *image) {
    for (uint32_t step = 0; step < image->n.steps; step++) {
        pthread_t threads[THREADS];
        Share shares[THREADS];
        uint32_t started = 0;
        for (; started < THREADS; started++) {
            shares[started] = (Share){image, step, started};
            if (pthread_create(&threads[started], NULL, work, &shares[started])) break;
        }
        for (uint32_t t = 0; t < started; t++) pthread_join(threads[t], NULL);
        if (started < THREADS) return "cannot start a thread";
    }
    return NULL;
}
