// Runs a block's threads as coroutines, each as far as its next barrier. The whole program runs twice, with
// the threads in opposite orders, so a read that no barrier orders after its write goes wrong in one of them.
//
// Arguments: the bytes that a block may share, then a file for each array. The last array is printed each time.
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include <map>
#include <vector>

#include "shim.h"

extern "C" [[gnu::weak]] int kernel(void **arrays);  // prepares and runs

constexpr size_t STACK = 128 << 10, UNASKED_SHARED = 48 << 10;
constexpr unsigned WARP = 32, WAVE = 64, MOST_THREADS = 1024;
constexpr int JUNK = 0xFB;  // no sum survives adding it unnoticed

extern "C" { alignas(128) unsigned char shared_ptr[256 << 10]; }
Number threadIdx, blockIdx;

namespace {
enum State { READY, AT_BARRIER, IN_WAVE, DONE };

struct Thread {
  ucontext_t context;
  State state;
  uint64_t calls;  // a hash of those that its warp must make together
  int side, depth, taken, turn;
  double a[2][4], b[2][4];
} threads[MOST_THREADS];

char *stacks = (char *)malloc(MOST_THREADS * STACK);
ucontext_t scheduler;
bool backwards;
size_t capacity = sizeof shared_ptr;
std::map<const void *, size_t> granted;
struct { const void *kernel; void (*call)(const void *, void **); void **arguments; } running;

void wait(State state) {
  threads[threadIdx.x].state = state;
  swapcontext(&threads[threadIdx.x].context, &scheduler);
}

void start() {
  emulation::start_thread();
  running.call(running.kernel, running.arguments);
  emulation::finish_thread();
  threads[threadIdx.x].state = DONE;
}

// One wave after another gets to its next barrier, by way of any calls that its threads make together.
void run_to_barrier(unsigned count) {
  unsigned waves = (count + WAVE - 1) / WAVE;
  for (unsigned w = 0; w < waves; w++) {
    unsigned first = (backwards ? waves - 1 - w : w) * WAVE, size = min(WAVE, count - first);
    do
      for (unsigned t = 0; t < size; t++) {
        threadIdx.x = first + (backwards ? size - 1 - t : t);
        swapcontext(&scheduler, &threads[threadIdx.x].context);
      }
    while (threads[first].state == IN_WAVE);
  }
  for (unsigned t = 0; t < count; t++) {
    emulation::require(threads[t].state == threads[0].state, "all threads reach a barrier");
    emulation::require(threads[t].calls == threads[t - t % WARP].calls, "a warp's threads make the same calls");
  }
}

template <class T> void add_products(T *sums, const T *a, const T *b, int m, int n, int depth) {
  for (int i = 0; i < m; i++)
    for (int k = 0; k < depth; k++)
      for (int j = 0; j < n; j++) sums[i * n + j] += a[i * depth + k] * b[k * n + j];
}
}  // namespace

void __syncthreads() {
  wait(AT_BARRIER);
  emulation::pass_barrier();
}

// A thread may be one exchange ahead of another, so two take turns.
const emulation::Words *emulation::exchange(const Words &own) {
  static Words given[2][MOST_THREADS];
  int turn = threads[threadIdx.x].turn ^= 1;
  memcpy(given[turn][threadIdx.x], own, sizeof own);
  wait(IN_WAVE);
  return given[turn] + threadIdx.x / WARP * WARP;
}

int grant(const void *kernel, size_t shared) {
  granted[kernel] = shared;
  return cudaSuccess;
}

void emulation::require(bool holds, const char *rule) {
  if (holds) return;
  fprintf(stderr, "block %u, thread %u breaks the rule that %s\n", blockIdx.x, threadIdx.x, rule);
  _Exit(1);
}

void emulation::took_part(const void *address, unsigned stride) {
  threads[threadIdx.x].calls = threads[threadIdx.x].calls * 1000003 + (uintptr_t)address + stride + 1;
}

void emulation::multiply(float *sums, const float *a, const float *b, int m, int n, int k) { add_products(sums, a, b, m, n, k); }
void emulation::multiply(int *sums, const int *a, const int *b, int m, int n, int k) { add_products(sums, a, b, m, n, k); }

void emulation::give_to_wave(int side, int depth, const double *a, const double *b) {
  Thread &own = threads[threadIdx.x];
  own.side = side, own.depth = depth, own.taken = 0, own.turn ^= 1;
  memcpy(own.a[own.turn], a, sizeof own.a[0]);
  memcpy(own.b[own.turn], b, sizeof own.b[0]);
  wait(IN_WAVE);
}

// A[i, k] and B[k, j] are element k % 4 of lane i + side * (k / 4), or j + the same. A lane holds column
// lane % side of the sums, in runs of four rows that the lanes with that column take in turn.
double emulation::take_from_wave() {
  Thread &own = threads[threadIdx.x], *wave = &own - threadIdx.x % WAVE;
  int lane = threadIdx.x % WAVE, element = own.taken++, side = own.side;
  int i = (element / 4 * (WAVE / side) + lane / side) * 4 + element % 4, j = lane % side;
  double sum = 0;
  for (int k = 0; k < own.depth; k++)
    sum += wave[i + side * (k / 4)].a[own.turn][k % 4] * wave[j + side * (k / 4)].b[own.turn][k % 4];
  return sum;
}

int emulation::launch(const void *kernel, void (*call)(const void *, void **), void **arguments, unsigned blocks,
                      unsigned count, size_t shared) {
  require(blocks && count && count <= MOST_THREADS, "a launch has blocks of 1 to 1,024 threads");
  require(shared <= capacity && (shared <= UNASKED_SHARED || shared <= granted[kernel]), "shared memory is granted");
  running = {kernel, call, arguments};
  ASAN_POISON_MEMORY_REGION(shared_ptr, sizeof shared_ptr);
  ASAN_UNPOISON_MEMORY_REGION(shared_ptr, shared);
  for (unsigned block = 0; block < blocks; block++) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    memset(shared_ptr, JUNK, shared);
    for (unsigned t = 0; t < count; t++) {
      ucontext_t &context = (threads[t] = {}).context;
      getcontext(&context);
      context.uc_stack = {stacks + t * STACK, 0, STACK};
      context.uc_link = &scheduler;
      makecontext(&context, start, 0);
      context.uc_stack = {};  // or the sanitizer would clear its records of the whole stack at every switch
    }
    do run_to_barrier(count);
    while (threads[0].state != DONE);
  }
  return cudaSuccess;
}

// A program may bring its own.
[[gnu::weak]] int main(int count, char **arguments) {
  capacity = atol(arguments[1]);
  for (bool order : {false, true}) {
    backwards = order;
    std::vector<void *> arrays;
    size_t size = 0;
    for (int at = 2; at < count; at++) {
      FILE *file = fopen(arguments[at], "rb");
      fseek(file, 0, SEEK_END);
      size = ftell(file);
      rewind(file);
      emulation::require(!posix_memalign(&arrays.emplace_back(), 256, size), "memory suffices");
      emulation::require(fread(arrays.back(), 1, size, file) == size, "files can be read");
      fclose(file);
    }
    emulation::require(kernel(arrays.data()) == cudaSuccess, "no call fails");
    fwrite(arrays.back(), 1, size, stdout);
  }
}
