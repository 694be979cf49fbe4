// What a library of kernels and the host stand-in's runtime know of each other.
#pragma once
#include <cstddef>

#define HWPARITY_PUBLIC extern "C" __attribute__((visibility("default")))

namespace hwparity {

constexpr size_t kSharedBytes = 65536;
// Twice what a launch may ask for, so that an overrun lands in it.
constexpr size_t kDynamicBytes = 2 * kSharedBytes;

struct Index {
  unsigned x, y, z;
};

// One for each library. The runtime sets it before it resumes a thread.
struct State {
  Index thread, block, block_size, grid_size;
  void (*barrier)(unsigned line);
  bool used_atomics;
  // What the kernel did wrong. Once it is set, no waiting thread is resumed.
  char fault[512];
  alignas(256) unsigned char dynamic_shared[kDynamicBytes];
};

struct Kernel {
  const char* name;
  void (*run)(void** arguments);
  size_t count;
  const size_t* sizes;
  State* state;
  // Makes the loader allocate the library's thread-local block, which is its static shared memory.
  void (*touch_shared)();
};

}  // namespace hwparity
