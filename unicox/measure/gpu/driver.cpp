// Written by unicox. Holds one candidate against the plain kernel on each case of an exam, and times it.
//
// It prints the fields of a line of results.txt: a verdict, the seconds, the first fault and a sample of each
// output, which unicox holds against its own reference. unicox/measure/gpu/exam.py writes the exam.
#include <cuda_runtime.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

static void must(int status, const char *action) {
  if (!status) return;
  fprintf(stderr, "error %d (%s) in %s\n", status, cudaGetErrorString(cudaError_t(status)), action);
  exit(1);
}

#ifdef ONLY_DEVICE
int main() {
  cudaDeviceProp gpu;
  must(cudaGetDeviceProperties(&gpu, 0), "finding a GPU");
#ifdef __NVCC__
  for (char *letter = gpu.name; *letter; letter++) putchar(isalnum((unsigned char)*letter) ? *letter : ' ');
#else
  printf("emulation");  // whatever the device calls itself
#endif
  printf(";%d.%d;%d\n", gpu.major, gpu.minor, gpu.multiProcessorCount);
}
#else

// The arrays are the inputs, the output, and then two blocks of so many bytes: the packed one and the scratch.
extern "C" {
extern const size_t candidate_bytes[2], plain_bytes[2];
int candidate_start(void **arrays), candidate_call(void **arrays), plain_start(void **arrays), plain_call(void **arrays);
}

using Bytes = std::vector<unsigned char>;
enum Format { BITS, TABLE, F16, BF16, F32, F64 };
constexpr size_t GUARD = 256;  // bytes on each side of the output, which must stay as they are
constexpr int JUNK = 0x5A, ROUNDS = 9, MOST_CALLS = 1000;
constexpr float WARM_UP = 50, ROUND = 2;  // milliseconds

static FILE *exam;

static Bytes read_bytes(size_t count) {
  Bytes bytes(count);
  if (count && fread(bytes.data(), 1, count, exam) != count) fprintf(stderr, "error: the exam is cut short\n"), exit(1);
  return bytes;
}

template <class T> static T get(const unsigned char *at) {
  T value;
  memcpy(&value, at, sizeof value);
  return value;
}

template <class T = uint64_t> static T next() { return get<T>(read_bytes(sizeof(T)).data()); }

static uint32_t mix(uint32_t number, uint32_t seed) {
  uint32_t bits = (number + seed) * 2654435761u;
  bits = (bits ^ bits >> 15) * 2246822519u;
  return bits ^ bits >> 13;
}

template <size_t SIZE> static void spread(Bytes &array, const Bytes &pool, uint32_t seed) {
  uint32_t mask = pool.size() / SIZE - 1;
  for (size_t at = 0; at < array.size() / SIZE; at++) memcpy(&array[at * SIZE], &pool[(mix(at, seed) & mask) * SIZE], SIZE);
}

// Each element is drawn from a pool, unless that is the whole array. Some are then replaced by planted values.
static Bytes read_input() {
  size_t count = next(), size = next(), seed = next();
  Bytes pool = read_bytes(next()), array = pool;
  if (pool.size() < count * size) {
    array.resize(count * size);
    (size == 1 ? spread<1> : size == 2 ? spread<2> : size == 4 ? spread<4> : spread<8>)(array, pool, seed);
  }
  size_t plants = next();
  Bytes planted = read_bytes(next());
  for (size_t at = 0; at < plants; at++) memcpy(&array[mix(at, ~seed) % count * size], &planted[at * size % planted.size()], size);
  return array;
}

static void *allocate(size_t size) {
  void *array;
  must(cudaMalloc(&array, std::max<size_t>(size, 1)), "allocating");
  return array;
}

struct Output {
  size_t count = next(), size = next(), format = next();
  Bytes table = read_bytes(next());
  size_t bytes = count * size + 2 * GUARD;
  unsigned char *array = (unsigned char *)allocate(bytes);

  double decode(const unsigned char *at) const {
    if (format == TABLE) return get<double>(&table[*at * sizeof(double)]);
    if (format >= F32) return format == F32 ? get<float>(at) : get<double>(at);
    uint32_t bits = get<uint16_t>(at), wide = bits << 16, exponent = bits >> 10 & 31, fraction = bits & 1023;
    if (format == BF16) return get<float>((unsigned char *)&wide);
    double size = exponent == 31 ? (fraction ? NAN : INFINITY) : ldexp(fraction + (exponent ? 1024 : 0), std::max<int>(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
  }

  // How many elements differ, and the first of them. A damaged guard counts as one past the last.
  std::pair<size_t, size_t> compare(const Bytes &found, const Bytes &expected, double tolerance) const {
    size_t wrong = 0, first = count;
    if (found == expected) return {wrong, first};
    for (size_t at = count; at--;) {
      const unsigned char *one = &found[GUARD + at * size], *other = &expected[GUARD + at * size];
      if (!memcmp(one, other, size)) continue;
      double a = format ? decode(one) : 0, b = format ? decode(other) : 0;
      if (!format || !(a == b || (a != a && b != b) || fabs(a - b) <= tolerance)) wrong++, first = at;
    }
    return {wrong + (memcmp(&found[0], &expected[0], GUARD) || memcmp(&found[bytes - GUARD], &expected[bytes - GUARD], GUARD)), first};
  }
};

struct Kernel {
  const char *name;
  int (*start)(void **), (*call)(void **);
  const size_t *sizes;
  void *blocks[2] = {allocate(sizes[0]), allocate(sizes[1])};
  std::vector<void *> arrays;

  // All that it writes starts as junk, so that nothing passes by being left alone.
  void prepare(std::vector<void *> inputs, const Output &output) {
    arrays = inputs;
    arrays.insert(arrays.end(), {output.array + GUARD, blocks[0], blocks[1]});
    for (int at = 0; at < 2; at++) must(cudaMemset(blocks[at], JUNK, sizes[at]), "clearing");
    must(start(arrays.data()), name);
  }

  Bytes compute(const Output &output) {
    Bytes result(output.bytes);
    must(cudaMemset(output.array, JUNK, output.bytes), "clearing");
    must(call(arrays.data()), name);
    must(cudaDeviceSynchronize(), name);
    must(cudaMemcpy(result.data(), output.array, output.bytes, cudaMemcpyDeviceToHost), "copying");
    return result;
  }

  // The median of some rounds, each of calls that are queued back to back.
  double time() {
    cudaEvent_t first, last;
    must(cudaEventCreate(&first), "timing"), must(cudaEventCreate(&last), "timing");
    auto run = [&](int calls) {
      float milliseconds;
      must(cudaEventRecord(first), "timing");
      for (int done = 0; done < calls; done++) must(call(arrays.data()), name);
      must(cudaEventRecord(last), "timing"), must(cudaEventSynchronize(last), name);
      must(cudaEventElapsedTime(&milliseconds, first, last), "timing");
      return std::max(milliseconds, 1e-4f);
    };
    int calls = 1;
    float spent = 0, taken;
    for (; (spent += taken = run(calls)) < WARM_UP;) calls = std::min<float>(ceil(calls * ROUND / taken), MOST_CALLS);
    std::vector<float> times(taken > ROUNDS * WARM_UP ? 1 : ROUNDS);
    for (float &one : times) one = run(calls) / calls;
    std::sort(times.begin(), times.end());
    return times[times.size() / 2] / 1e3;
  }
};

int main(int count, char **arguments) {
  if (count != 2 || !(exam = fopen(arguments[1], "rb"))) return fprintf(stderr, "error: name an exam\n"), 1;
  size_t cases = next();
  std::vector<void *> inputs(next());
  Output output;
  std::vector<size_t> points(next());
  for (size_t &point : points) point = next();
  Kernel plain = {"the plain kernel", plain_start, plain_call, plain_bytes};
  Kernel candidate = {"the candidate", candidate_start, candidate_call, candidate_bytes};
  double seconds = 0;
  std::string fault, sample;
  for (size_t number = 0; number < cases; number++) {
    double tolerance = next<double>();
    for (void *&input : inputs) {
      Bytes array = read_input();
      if (!input) input = allocate(array.size());
      must(cudaMemcpy(input, array.data(), array.size(), cudaMemcpyHostToDevice), "copying");
    }
    plain.prepare(inputs, output);
    Bytes expected = plain.compute(output), found;
    candidate.prepare(inputs, output);
    auto check = [&] {
      found = candidate.compute(output);
      auto wrong = output.compare(found, expected, tolerance);
      if (!wrong.first || !fault.empty()) return;
      fault = std::to_string(number) + " " + std::to_string(wrong.first) + " " + std::to_string(wrong.second);
      fprintf(stderr, "WRONG in %zu results of case %zu, ", wrong.first, number);
    };
    check();
    if (!number) seconds = candidate.time(), check();  // a race may show only once the GPU is warm
    for (size_t point : points)
      for (size_t at = 0; at < output.size; at++)
        for (int shift : {4, 0}) sample += "0123456789abcdef"[found[GUARD + point * output.size + at] >> shift & 15];
  }
  fprintf(stderr, "%s%.2f us", fault.empty() ? "exact, " : "", seconds * 1e6);
  printf("%s\t%.6g\t%s\t%s", fault.empty() ? "exact" : "wrong", seconds, fault.c_str(), sample.c_str());
}
#endif
