// The stand-in's CUDA backend: a thread for each neuron, and a launch for each step.
#include <cuda_runtime.h>

#include "neuron.h"

namespace {

constexpr unsigned BLOCK = 128;

__global__ void step_neurons(Image image, uint32_t step) {
    uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < image.n.neurons) gather_step(&image, index, step);
}

void check(cudaError_t error) {
    if (error != cudaSuccess) throw error;
}

template <typename T>
struct Mirror {
    T *data = nullptr;
    size_t bytes;

    Mirror(const T *host, size_t count) : bytes(count * sizeof(T)) {
        check(cudaMalloc(&data, bytes ? bytes : 1));
        if (bytes) check(cudaMemcpy(data, host, bytes, cudaMemcpyHostToDevice));
    }
    Mirror(const Mirror &) = delete;
    ~Mirror() { cudaFree(data); }

    void copy_to(T *host) const { check(cudaMemcpy(host, data, bytes, cudaMemcpyDeviceToHost)); }
};

}  // namespace

const char *backend_run(const Image *host) try {
    const Sizes n = host->n;
    Mirror<Neuron> neurons(host->neurons, n.neurons);
    Mirror<Synapse> synapses(host->synapses, n.synapses);
    Mirror<uint8_t> input(host->input, size_t{n.steps} * n.inputs);
    Mirror<uint8_t> spikes(host->spikes, size_t{n.steps} * n.neurons);
    Mirror<float> potentials(host->potentials, size_t{n.steps} * n.neurons);
    const Image image = {n, neurons.data, synapses.data, input.data, spikes.data, potentials.data};
    for (uint32_t step = 0; step < n.steps; step++) {
        step_neurons<<<(n.neurons + BLOCK - 1) / BLOCK, BLOCK>>>(image, step);
        check(cudaGetLastError());
    }
    check(cudaDeviceSynchronize());
    spikes.copy_to(host->spikes);
    potentials.copy_to(host->potentials);
    return nullptr;
} catch (cudaError_t error) {
    return cudaGetErrorName(error);
}
