// Small kernels, one for each way of passing arguments and arranging threads.
__device__ inline int position() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <class T>
__global__ void scale(const T* x, T* y, T factor, int count) {
  if (position() < count) y[position()] = x[position()] * factor;
}

__global__ void widen(double* out, signed char a, double b, short c, __half d, long long e, bool f, float g,
                      const int* absent) {
  const double values[] = {double(a), b, double(c), __half2float(d), double(e), double(f), g, double(!absent)};
  for (int i = 0; i < 8; ++i) out[i] = values[i];
}

struct Padded {
  signed char tag;
  const float* rows[2];
  struct {
    short shift;
    double factor;
  } inner;
  float* out;
  int count;
};

__global__ void combine(Padded p) {
  const int i = position();
  if (i < p.count) p.out[i] = float((double(p.rows[0][i]) - p.rows[1][i + p.inner.shift]) * p.inner.factor) * p.tag;
}

__global__ void coordinates(const int* base, int* out) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const unsigned all[] = {blockIdx.z, blockIdx.y, blockIdx.x, threadIdx.z, threadIdx.y, threadIdx.x};
  for (int i = 0; i < 6; ++i) out[(block * blockDim.x * blockDim.y * blockDim.z + thread) * 6 + i] = *base + all[i];
}

__global__ void reverse_rows(const float* x, float* y) {
  extern __shared__ float row[];
  row[threadIdx.x] = x[position()];
  __syncthreads();
  y[position()] = row[blockDim.x - 1 - threadIdx.x];
}

__global__ void histogram(const int* x, int* counts) { atomicAdd(&counts[x[position()]], 1); }
