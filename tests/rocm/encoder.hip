// One stage of a windowed-attention encoder: fp16 in memory, fp32 in arithmetic.
// Images are (batch, height, width, 64). A block takes one 8x8 window, and the grid is (x, y, batch).
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>

constexpr int SIDE = 8, TOKENS = 64, CHANNELS = 64, HEADS = 2, HIDDEN = 256, THREADS = 256;
// A thread owns one channel of every fourth token.
constexpr int STRIDE = THREADS / CHANNELS, OWNED = TOKENS / STRIDE;

// Matrices are [in][out]. A mixing table is [to][from].
struct Weights {
  __half gain[CHANNELS];
  __half value[CHANNELS][CHANNELS];
  __half mix[HEADS][TOKENS][TOKENS];
  __half out[CHANNELS][CHANNELS];
  __half out_bias[CHANNELS];
  __half up[CHANNELS][HIDDEN];
  __half down[HIDDEN][CHANNELS];
  __half merge[4 * CHANNELS][CHANNELS];
  __half merge_bias[CHANNELS];
};

struct Stage {
  const __half* input;
  const Weights* weights;
  __half* full;
  __half* merged;
  int height, width;
};

// The offset of a token of this block's window, in an image whose sides are divided by `shrink`.
__device__ inline size_t offset_of(const Stage& stage, int token, int shrink = 1) {
  const int side = SIDE / shrink;
  const size_t row = size_t(blockIdx.z) * (stage.height / shrink) + blockIdx.y * side + token / side;
  return (row * (stage.width / shrink) + blockIdx.x * side + token % side) * CHANNELS;
}

// 64 values in a row, times 64 weights that are `step` apart.
__device__ inline float dot(const float* values, const __half* weights, int step) {
  float sum = 0;
  for (int i = 0; i < CHANNELS; ++i) sum += values[i] * __half2float(weights[i * step]);
  return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS) encode(Stage stage) {
  __shared__ float a[TOKENS][CHANNELS], b[TOKENS][CHANNELS];
  const Weights& w = *stage.weights;
  const int c = threadIdx.x % CHANNELS, first = threadIdx.x / CHANNELS;
  float residual[OWNED];

  for (int t = first; t < TOKENS; t += STRIDE) {
    a[t][c] = residual[t / STRIDE] = __half2float(stage.input[offset_of(stage, t) + c]);
  }
  __syncthreads();  // loaded

  for (int t = first; t < TOKENS; t += STRIDE) {
    float squares = 1e-6f;
    for (int i = 0; i < CHANNELS; ++i) squares += a[t][i] * a[t][i];
    b[t][c] = a[t][c] / sqrtf(squares) * __half2float(w.gain[c]);
  }
  __syncthreads();  // normalised

  for (int t = first; t < TOKENS; t += STRIDE) a[t][c] = dot(b[t], &w.value[0][c], CHANNELS);
  __syncthreads();  // projected

  for (int t = first; t < TOKENS; t += STRIDE) {
    const __half* table = w.mix[c / (CHANNELS / HEADS)][t];
    float sum = 0;
    for (int from = 0; from < TOKENS; ++from) sum += __half2float(table[from]) * a[from][c];
    b[t][c] = sum;
  }
  __syncthreads();  // mixed

  for (int t = first; t < TOKENS; t += STRIDE) {
    residual[t / STRIDE] += dot(b[t], &w.out[0][c], CHANNELS) + __half2float(w.out_bias[c]);
    a[t][c] = residual[t / STRIDE];
  }

  // The hidden layer passes through shared memory a quarter at a time.
  for (int part = 0; part < HIDDEN; part += CHANNELS) {
    __syncthreads();  // consumed
    for (int t = first; t < TOKENS; t += STRIDE) b[t][c] = fmaxf(dot(a[t], &w.up[0][part + c], HIDDEN), 0.0f);
    __syncthreads();  // activated
    for (int t = first; t < TOKENS; t += STRIDE) residual[t / STRIDE] += dot(b[t], &w.down[part][c], CHANNELS);
  }

  for (int t = first; t < TOKENS; t += STRIDE) {
    stage.full[offset_of(stage, t) + c] = __float2half(residual[t / STRIDE]);
  }
}

// Each 2x2 group of tokens, in reading order, becomes one token. It needs TOKENS * CHANNELS shared floats.
extern "C" __global__ void __launch_bounds__(THREADS) merge(Stage stage) {
  extern __shared__ float window[];
  const Weights& w = *stage.weights;
  const int c = threadIdx.x % CHANNELS, first = threadIdx.x / CHANNELS;

  for (int t = first; t < TOKENS; t += STRIDE) {
    window[t * CHANNELS + c] = __half2float(stage.full[offset_of(stage, t) + c]);
  }
  __syncthreads();  // gathered

  for (int group = first; group < TOKENS / 4; group += STRIDE) {
    const int corner = group / (SIDE / 2) * 2 * SIDE + group % (SIDE / 2) * 2;
    float sum = __half2float(w.merge_bias[c]);
    for (int k = 0; k < 4; ++k) {
      sum += dot(&window[(corner + k / 2 * SIDE + k % 2) * CHANNELS], &w.merge[k * CHANNELS][c], CHANNELS);
    }
    stage.merged[offset_of(stage, group, 2) + c] = __float2half(sum);
  }
}
