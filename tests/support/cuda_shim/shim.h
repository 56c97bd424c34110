// As much of CUDA as the generated source uses, for a host compiler. runtime.cpp has the threads, and
// ptx.cpp the instructions of inline assembly.
//
// A fragment of WMMA is opaque, so a warp's first thread holds all of it. The others only prove that they made the
// same calls. Whatever a GPU would refuse or leave undefined ends the program.
#ifndef CUDA_SHIM
#define CUDA_SHIM
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <initializer_list>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __host__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN

namespace emulation {
void require(bool holds, const char *rule);
void took_part(const void *address, unsigned stride);
int launch(const void *kernel, void (*call)(const void *, void **), void **arguments, unsigned blocks,
           unsigned threads, size_t shared);
void multiply(float *sums, const float *a, const float *b, int m, int n, int k);
void multiply(int *sums, const int *a, const int *b, int m, int n, int k);
}  // namespace emulation

// Types

#ifdef __aarch64__
using half = __fp16;
#else
using half = _Float16;
#endif
using __half = half;
inline half __float2half(float value) { return value; }
inline half __float2half_rn(float value) { return value; }
inline float __half2float(half value) { return value; }
inline bool __hgt(half a, half b) { return a > b; }
inline bool __hlt(half a, half b) { return a < b; }

#define VECTORS(name, T)                                                     \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                         \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };                   \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                 \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(uchar, unsigned char)
VECTORS(short, short)
VECTORS(ushort, unsigned short)
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(float, float)
struct alignas(4) __half2 { half x, y; };
using half2 = __half2;

// Arithmetic, with CUDA's overloads

#define ORDER(T)                                  \
  inline T min(T a, T b) { return b < a ? b : a; } \
  inline T max(T a, T b) { return b > a ? b : a; }
ORDER(int) ORDER(unsigned) ORDER(long) ORDER(unsigned long)
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }

inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __longlong_as_double(long long bits) { double value; memcpy(&value, &bits, 8); return value; }

template <class A, class B> int __dp4a(A a, B b, int sum) {
  using ByteA = std::conditional_t<std::is_signed_v<A>, int8_t, uint8_t>;
  using ByteB = std::conditional_t<std::is_signed_v<B>, int8_t, uint8_t>;
  for (int shift = 0; shift < 32; shift += 8) sum += ByteA(a >> shift) * ByteB(b >> shift);
  return sum;
}

// Threads and launches

struct Number { unsigned x; };
extern Number threadIdx, blockIdx;
void __syncthreads();

using cudaStream_t = void *;
enum { cudaSuccess, cudaErrorInvalidValue, cudaFuncAttributeMaxDynamicSharedMemorySize };
int grant(const void *kernel, size_t shared);

template <class Kernel> int cudaFuncSetAttribute(Kernel *kernel, int, size_t shared) {
  return grant((const void *)kernel, shared);
}

template <class... Arrays, size_t... At>
void call_with(void (*kernel)(Arrays...), void **arguments, std::index_sequence<At...>) {
  kernel(*(Arrays *)arguments[At]...);
}

template <class... Arrays>
int cudaLaunchKernel(void (*kernel)(Arrays...), unsigned blocks, unsigned threads, void **arguments,
                     size_t shared, cudaStream_t) {
  auto call = [](const void *kernel, void **arguments) {
    call_with((void (*)(Arrays...))kernel, arguments, std::index_sequence_for<Arrays...>());
  };
  return emulation::launch((const void *)kernel, call, arguments, blocks, threads, shared);
}

// What a host program uses. Memory is the host's own. The device says what it is, and no time is real.

enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
using cudaError_t = int;
using cudaEvent_t = void *;
struct cudaDeviceProp { char name[256] = "emulation"; int major = 0, minor = 0, multiProcessorCount = 0; };
inline int cudaGetDeviceProperties(cudaDeviceProp *, int) { return cudaSuccess; }
inline const char *cudaGetErrorString(int) { return "an error of the emulation"; }
inline int cudaMalloc(void **at, size_t size) { return posix_memalign(at, 256, size); }
inline int cudaMemset(void *at, int byte, size_t size) { return !memset(at, byte, size); }
inline int cudaMemcpy(void *to, const void *from, size_t size, cudaMemcpyKind) { return !memcpy(to, from, size); }
inline int cudaDeviceSynchronize() { return cudaSuccess; }
inline int cudaEventCreate(cudaEvent_t *) { return cudaSuccess; }
inline int cudaEventRecord(cudaEvent_t) { return cudaSuccess; }
inline int cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
inline int cudaEventElapsedTime(float *milliseconds, cudaEvent_t, cudaEvent_t) { return !(*milliseconds = 1000); }

// Inline PTX. `cuda_emulation.py` turns each `asm` statement into a call of `run_ptx`.

extern "C" { extern unsigned char shared_ptr[]; }
inline size_t __cvta_generic_to_shared(const void *at) { return (const unsigned char *)at - shared_ptr; }

namespace emulation {
struct Register {
  void *at;
  size_t bytes;
  template <class T> Register(const T &value) : at((void *)&value), bytes(sizeof value) {}
};
void run_ptx(const char *text, std::initializer_list<Register> operands);

// Gives this thread's words to its warp, waits for the others', and returns those of each lane.
constexpr int SHARED_WORDS = 8;
using Words = uint32_t[SHARED_WORDS];
const Words *exchange(const Words &own);
void start_thread();
void pass_barrier();
void finish_thread();
}  // namespace emulation

// WMMA

namespace nvcuda::wmma {
struct matrix_a; struct matrix_b; struct accumulator; struct row_major; struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
  static constexpr int rows = std::is_same_v<Use, matrix_b> ? K : M;
  static constexpr int columns = std::is_same_v<Use, matrix_a> ? K : N;
  static constexpr bool is_accumulator = std::is_same_v<Use, accumulator>;
  std::conditional_t<std::is_integral_v<T>, int, float> at[rows * columns];
};

inline bool leads(const void *address = nullptr, unsigned stride = 0) {
  emulation::took_part(address, stride);
  return threadIdx.x % 32 == 0;
}

// The first two rules are those of CUDA's guide, and the others those of PTX's "Matrix Storage for WMMA".
template <class Fragment, class T> bool leads_move(Fragment &tile, const T *address, unsigned stride, bool by_rows) {
  bool is_input_of_halves = std::is_same_v<T, half> && !tile.is_accumulator;  // eight registers, in any shape
  unsigned share = is_input_of_halves ? 32 : tile.rows * tile.columns * sizeof(T) / 32;
  emulation::require((uintptr_t)address % 32 == 0, "a matrix starts at a multiple of 32 bytes");
  emulation::require(stride * sizeof(T) % 16 == 0, "a matrix's stride is a multiple of 16 bytes");
  emulation::require(stride * sizeof(T) % share == 0, "each row starts at a multiple of a fragment's size");
  emulation::require(stride >= (by_rows ? tile.columns : tile.rows), "rows don't overlap");
  return leads(address, stride);
}

template <class Fragment, class T> void fill_fragment(Fragment &tile, T value) {
  if (leads()) for (auto &element : tile.at) element = value;
}

template <class Use, int M, int N, int K, class T, class Layout>
void load_matrix_sync(fragment<Use, M, N, K, T, Layout> &tile, const T *source, unsigned stride) {
  if (!leads_move(tile, source, stride, std::is_same_v<Layout, row_major>)) return;
  for (int i = 0; i < tile.rows; i++)
    for (int j = 0; j < tile.columns; j++)
      tile.at[i * tile.columns + j] = source[std::is_same_v<Layout, row_major> ? i * stride + j : j * stride + i];
}

template <int M, int N, int K, class T>
void store_matrix_sync(T *target, const fragment<accumulator, M, N, K, T> &tile, unsigned stride, layout_t layout) {
  if (!leads_move(tile, target, stride, layout == mem_row_major)) return;
  for (int i = 0; i < M; i++)
    for (int j = 0; j < N; j++) target[layout == mem_row_major ? i * stride + j : j * stride + i] = tile.at[i * N + j];
}

template <int M, int N, int K, class Sum, class T, class LayoutA, class LayoutB>
void mma_sync(fragment<accumulator, M, N, K, Sum> &d, const fragment<matrix_a, M, N, K, T, LayoutA> &a,
              const fragment<matrix_b, M, N, K, T, LayoutB> &b, const fragment<accumulator, M, N, K, Sum> &c) {
  if (!leads()) return;
  d = c;
  emulation::multiply(d.at, a.at, b.at, M, N, K);
}
}  // namespace nvcuda::wmma

// MFMA as two calls: one gives this thread's inputs to the wave, and the other adds to each of its sums in turn.

namespace emulation {
void give_to_wave(int side, int depth, const double *a, const double *b);
double take_from_wave();
}  // namespace emulation

template <class Four> int wave_gives(int side, int depth, Four a, Four b) {
  using T = std::conditional_t<sizeof(Four) == 4, int8_t, half>;
  double left[4], right[4];
  for (int k = 0; k < 4; k++) left[k] = ((T *)&a)[k], right[k] = ((T *)&b)[k];
  emulation::give_to_wave(side, depth, left, right);
  return 0;
}

template <class T> T wave_adds(T sum) { return sum + T(emulation::take_from_wave()); }
#endif
