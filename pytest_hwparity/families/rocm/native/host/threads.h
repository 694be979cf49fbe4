// Runs the threads of one block, one at a time. A thread that reaches a barrier keeps its fiber.
#pragma once
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <new>
#include <vector>

#include "abi.h"

namespace hwparity {

inline size_t volume(Index size) { return size_t{size.x} * size.y * size.z; }

inline Index nth(size_t position, Index size, bool backwards) {
  if (backwards) position = volume(size) - 1 - position;
  return {unsigned(position % size.x), unsigned(position / size.x % size.y),
          unsigned(position / size.x / size.y)};
}

// Zeroed memory between two unmapped stretches, so that a wild access faults as it does on a GPU.
struct Fenced {
  static constexpr size_t kFence = 1 << 20;

  explicit Fenced(size_t bytes) : size(bytes) {
    void* mapped = mmap(nullptr, size + 2 * kFence, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    data = static_cast<unsigned char*>(mapped) + kFence;
    if (mprotect(data, size, PROT_READ | PROT_WRITE)) {
      munmap(mapped, size + 2 * kFence);
      throw std::bad_alloc();
    }
  }
  Fenced(const Fenced&) = delete;
  ~Fenced() { munmap(data - kFence, size + 2 * kFence); }

  unsigned char* data;
  size_t size;
};

class Block {
 public:
  Block(const Kernel& kernel, void** arguments, bool backwards)
      : kernel_(kernel), arguments_(arguments), backwards_(backwards) {}

  void run() {
    current_ = this;
    kernel_.state->barrier = [](unsigned line) { current_->wait(line); };
    for (size_t used = 0; started_ < volume(kernel_.state->block_size) && !faulted(); ++used) {
      if (used == fibers_.size()) fibers_.emplace_back();
      Fiber& fiber = fibers_[used];
      getcontext(&fiber.context);
      fiber.context.uc_stack = {fiber.stack.data, 0, fiber.stack.size};
      fiber.context.uc_link = &scheduler_;
      makecontext(&fiber.context, [] { current_->start_threads(); }, 0);
      resume(fiber);
    }
    // As on a GPU, a barrier does not wait for threads that have returned.
    while (!waiting_.empty() && !faulted()) {
      std::vector<Fiber*> released;
      released.swap(waiting_);
      for (Fiber* fiber : released) resume(*fiber);
    }
  }

 private:
  struct Fiber {
    Fenced stack{256 << 10};
    ucontext_t context;
  };

  bool faulted() const { return kernel_.state->fault[0]; }

  void resume(Fiber& fiber) {
    if (faulted()) return;
    running_ = &fiber;
    swapcontext(&scheduler_, &fiber.context);
  }

  // Switching is slow, so a kernel without barriers runs on one fiber.
  void start_threads() {
    State& state = *kernel_.state;
    while (started_ < volume(state.block_size)) {
      state.thread = nth(started_++, state.block_size, backwards_);
      kernel_.run(arguments_);
    }
  }

  void wait(unsigned line) {
    if (!waiting_.empty() && line != waiting_at_ && !faulted()) {
      std::snprintf(kernel_.state->fault, sizeof kernel_.state->fault,
                    "divergent barrier - threads of one block wait at the __syncthreads of line %u and at that "
                    "of line %u", std::min(line, waiting_at_), std::max(line, waiting_at_));
    }
    waiting_at_ = line;
    const Index thread = kernel_.state->thread;
    waiting_.push_back(running_);
    swapcontext(&running_->context, &scheduler_);
    kernel_.state->thread = thread;
  }

  static inline Block* current_;
  static inline std::deque<Fiber> fibers_;
  const Kernel& kernel_;
  void** arguments_;
  bool backwards_;
  size_t started_ = 0;
  unsigned waiting_at_ = 0;
  Fiber* running_ = nullptr;
  std::vector<Fiber*> waiting_;
  ucontext_t scheduler_;
};

}  // namespace hwparity
