// One launch: the grid runs twice from the same memory, in opposite orders, and the results must agree.
#pragma once
#include <link.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "threads.h"

namespace hwparity {

using Bytes = std::vector<unsigned char>;
using Allocations = std::map<void*, std::unique_ptr<Fenced>>;

struct Span {
  unsigned char* data = nullptr;
  size_t size = 0;
};

// Where a library keeps its __device__ variables and its static shared memory.
struct Library {
  explicit Library(const Kernel& kernel) : inside(reinterpret_cast<size_t>(kernel.state)) {
    kernel.touch_shared();
    auto visit = [](dl_phdr_info* info, size_t, void* self) {
      return static_cast<Library*>(self)->read(*info);
    };
    dl_iterate_phdr(visit, this);
  }

  int read(const dl_phdr_info& info) {
    size_t start = 0, end = 0, read_only_end = 0, shared_size = 0;
    for (int i = 0; i < info.dlpi_phnum; ++i) {
      const auto& header = info.dlpi_phdr[i];
      const size_t from = info.dlpi_addr + header.p_vaddr, to = from + header.p_memsz;
      if (header.p_type == PT_LOAD && from <= inside && inside < to) start = from, end = to;
      if (header.p_type == PT_GNU_RELRO) read_only_end = to;
      if (header.p_type == PT_TLS) shared_size = header.p_memsz;
    }
    if (!end) return 0;
    start = std::max(start, read_only_end);
    variables = {reinterpret_cast<unsigned char*>(start), end - start};
    shared = {static_cast<unsigned char*>(info.dlpi_tls_data), shared_size};
    return 1;
  }

  size_t inside;
  Span variables, shared;
};

struct Launch {
  const Kernel* kernel;
  Index grid, block;
  size_t dynamic_bytes;
  std::vector<Bytes> arguments;

  // What is wrong with the kernel, or "".
  std::string run(Allocations& allocations, bool check_races) {
    // Where results cannot be compared, the order that counts changes from launch to launch. The parity
    // of the count's bits has no period, so it cannot fall in step with a function's launches.
    static std::map<const Kernel*, unsigned> launches;
    const bool backwards = __builtin_parity(launches[kernel]++);
    const Library library(*kernel);
    if (!check_races) return run_grid(library, backwards, kNan);

    std::vector<Span> spans;
    for (auto& [_, memory] : allocations) spans.push_back({memory->data, memory->size});
    spans.push_back(library.variables);
    std::vector<Bytes> other;
    for (Span span : spans) other.emplace_back(span.data, span.data + span.size);
    if (std::string finding = run_grid(library, !backwards, 0); !finding.empty()) return finding;
    for (size_t i = 0; i < spans.size(); ++i) {
      std::swap_ranges(other[i].begin(), other[i].end(), spans[i].data);
    }
    if (std::string finding = run_grid(library, backwards, kNan); !finding.empty()) return finding;
    if (kernel->state->used_atomics) return "";

    size_t differing = 0;
    for (size_t i = 0; i < allocations.size(); ++i) {
      if (!std::memcmp(spans[i].data, other[i].data(), spans[i].size)) continue;
      for (size_t byte = 0; byte < spans[i].size; ++byte) differing += spans[i].data[byte] != other[i][byte];
    }
    if (!differing) return "";
    return std::string("race - ") + kernel->name + " gives other results (" + std::to_string(differing) +
           " bytes) when its threads run in the opposite order: a barrier (__syncthreads) is missing, two "
           "threads write one element, or shared memory is read before it is written";
  }

 private:
  static constexpr unsigned char kNan = 0xFF, kUntouched = 0xA5;

  // Each block finds `soil` in its shared memory. The two runs use different soil, or a read that comes
  // too early could give the same NaN in both.
  std::string run_grid(const Library& library, bool backwards, unsigned char soil) {
    std::vector<void*> pointers;
    for (Bytes& argument : arguments) pointers.push_back(argument.data());
    State& state = *kernel->state;
    state.grid_size = grid, state.block_size = block, state.used_atomics = false, state.fault[0] = 0;
    unsigned char *spare = state.dynamic_shared + dynamic_bytes, *end = state.dynamic_shared + kDynamicBytes;
    std::fill(spare, end, kUntouched);
    for (size_t position = 0; position < volume(grid); ++position) {
      state.block = nth(position, grid, backwards);
      std::memset(library.shared.data, soil, library.shared.size);
      std::memset(state.dynamic_shared, soil, dynamic_bytes);
      Block(*kernel, pointers.data(), backwards).run();
      if (state.fault[0]) return std::string(state.fault) + ", in " + kernel->name;
    }
    while (end > spare && end[-1] == kUntouched) --end;
    if (end == spare) return "";
    return std::string("overrun - ") + kernel->name + " wrote up to byte " +
           std::to_string(end - state.dynamic_shared) +
           " of dynamic shared memory, but was launched with shared=" + std::to_string(dynamic_bytes);
  }
};

}  // namespace hwparity
