// A model of the commands that gemmini.hw uses. It decodes their real operands, and aborts on any other use.
//
// Effects come in program order, but only at the next fence, so a missing one shows as a wrong result.
//
// Time follows the README, ReservationStation.scala, ExecuteController.scala and Configs.scala of
// github.com/ucb-bar/gemmini. The caller issues a command a cycle, and stalls while that command's queue is full.
// The load, execute and store queues each run in order, and a command starts once those that it depends on have ended.
//
//   load     asks for each row apart, with 16 requests in flight, and writes a row a cycle
//   execute  feeds a row a cycle, but at least 4, while the next weights take DIM cycles to shift in behind
//   store    reads a row a cycle, or as the bus allows
//
// A bank of the scratchpad has one port, and a sum needs both of the accumulator's. Banks aren't modelled, but a
// share of each transfer's cycles holds up the array. Not counted: the processor's work, and misses in caches or the TLB.

#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LOADS = 8, EXECUTES = 16, STORES = 4, REQUESTS = 16, LEAST_ROWS = 4, PENDING = 1 << 14, LANES = 16 };

typedef struct { int row, rows, is_acc, adds, is_full, is_nothing; } Local;  // a decoded local address
typedef struct { int64_t written, used, landed; } Row;  // when its last write, use and product end, or else 0
typedef struct { int64_t ends[16], count; } Queue;

typedef struct Effect {
  void (*apply)(const struct Effect *);
  Local local, a;
  char *memory;
  int64_t stride;
  float scale;
  int has_relu;
} Effect;

static struct {
  int dim, bus, latency, conflicts, rows[2];  // of the scratchpad and the accumulator
  int64_t lost;  // hundredths of a cycle that transfers have taken from the next product
  int8_t *bytes;
  uint32_t *sums;
  int16_t *weights;
  Row *times[2];
  Effect *pending;
  int pending_count, is_stationary, has_weights, is_shifting;
  int64_t load_strides[3];  // -1 until configured
  Effect store;             // as configured
  Local result;             // of the last preload
  Queue loads, executes, stores, requests;
  int64_t asked, read, loaded, shifted, feeding, fed, stored, idle;  // when each part is next free
} unit;

static int64_t cycle;
static pthread_mutex_t owner = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int is_open;

static void require(int holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "gemmini: %s\n", what);
  abort();
}

static void *zeroed(size_t count, size_t size) {
  void *made = calloc(count + 1, size);
  require(made != NULL, "out of memory");
  return made;
}

static int64_t later(int64_t one, int64_t other) { return one > other ? one : other; }

static Local decode(uint64_t bits) {
  Local at = {bits & 0x1fffffff, bits >> 48, bits >> 31 & 1, bits >> 30 & 1, bits >> 29 & 1, (uint32_t)bits == ~0u};
  require(is_open, "a command outside a region");
  require((int)(bits >> 32 & 0xffff) == unit.dim && 0 < at.rows && at.rows <= unit.dim, "a tile of another shape");
  require(at.is_nothing || at.row + at.rows <= unit.rows[at.is_acc], "a row out of range");
  return at;
}

// Effects

static void apply_pending(void) {
  for (int i = 0; i < unit.pending_count; i++) unit.pending[i].apply(&unit.pending[i]);
  unit.pending_count = 0;
}

static void defer(Effect effect) {
  if (unit.pending_count == PENDING) apply_pending();
  unit.pending[unit.pending_count++] = effect;
}

static void apply_load(const Effect *load) {
  size_t size = unit.dim * (load->local.is_acc ? 4 : 1);
  char *to = (load->local.is_acc ? (char *)unit.sums : (char *)unit.bytes) + load->local.row * size;
  for (int m = 0; m < load->local.rows; m++, to += size)
    load->memory ? memcpy(to, load->memory + m * load->stride, size) : memset(to, 0, size);
}

static void apply_preload(const Effect *preload) {
  for (int i = 0; i < unit.dim * unit.dim; i++) unit.weights[i] = unit.bytes[preload->local.row * unit.dim + i];
}

static void multiply(uint32_t *restrict sums, const int8_t *restrict row, const int16_t *restrict weights, int dim) {
  int n = 0;
  for (; n + LANES <= dim; n += LANES) {  // a fixed count, which compilers vectorize
    uint32_t part[LANES] = {0};
    for (int k = 0; k < dim; k++)
      for (int i = 0; i < LANES; i++) part[i] += (int16_t)(row[k] * weights[k * dim + n + i]);
    for (int i = 0; i < LANES; i++) sums[n + i] += part[i];
  }
  for (; n < dim; n++)
    for (int k = 0; k < dim; k++) sums[n] += row[k] * weights[k * dim + n];
}

static void apply_product(const Effect *product) {
  for (int m = 0, dim = unit.dim; m < product->local.rows; m++)
    multiply(unit.sums + (product->local.row + m) * dim, unit.bytes + (product->a.row + m) * dim, unit.weights, dim);
}

static void apply_store(const Effect *store) {
  for (int m = 0; m < store->local.rows; m++) {
    const int32_t *sums = (const int32_t *)unit.sums + (store->local.row + m) * unit.dim;
    char *to = store->memory + m * store->stride;
    if (store->local.is_full) memcpy(to, sums, 4 * unit.dim);
    for (int n = 0; !store->local.is_full && n < unit.dim; n++) {
      float scaled = rintf((float)(store->has_relu && sums[n] < 0 ? 0 : sums[n]) * store->scale);
      ((int8_t *)to)[n] = scaled < -128 ? -128 : scaled < 127 ? (int8_t)scaled : 127;
    }
  }
}

// Time

// The caller waits for the entry that the queue's oldest command holds. The result is where this one's end belongs.
static int64_t *issue(Queue *queue, int entries) {
  int64_t *end = &queue->ends[queue->count++ % entries];
  require(is_open, "a command outside a region");
  cycle = later(cycle, *end) + 1;
  *end = cycle;
  return end;
}

static int64_t find_start(Local at, int writes) {
  int64_t start = cycle;
  for (const Row *row = unit.times[at.is_acc] + at.row, *end = row + at.rows; row < end; row++) {
    require(writes || row->written, "a row is read before it was written");
    start = later(start, writes ? row->used : row->written);
  }
  return start;
}

static void hold(Local at, int writes, int64_t until) {
  for (Row *row = unit.times[at.is_acc] + at.row, *end = row + at.rows; row < end; row++)
    row->written = writes ? until : row->written, row->used = later(row->used, until);
  unit.idle = later(unit.idle, until);
}

static int count_beats(int bytes) { return (bytes + unit.bus - 1) / unit.bus; }

// The commands

static void configure_load(uint64_t rs1, uint64_t rs2, int state) {
  uint64_t plain = 0x3f800000ull << 32 | (uint64_t)unit.dim << 16 | 1 << 8 | state << 3 | 1;
  require(rs1 == plain, "config_ld asks for a scale or a layout");
  issue(&unit.loads, LOADS);
  unit.load_strides[state] = rs2;
}

void gemmini_config_ld(uint64_t rs1, uint64_t rs2) { configure_load(rs1, rs2, 0); }
void gemmini_config_ld3(uint64_t rs1, uint64_t rs2) { configure_load(rs1, rs2, 2); }

void gemmini_config_st(uint64_t rs1, uint64_t rs2) {
  uint32_t scale = rs2 >> 32;
  require((rs1 & ~4ull) == 2, "config_st asks for pooling or another activation");
  issue(&unit.stores, STORES);
  unit.store = (Effect){apply_store, .stride = (uint32_t)rs2, .has_relu = rs1 >> 2};
  memcpy(&unit.store.scale, &scale, sizeof scale);
}

void gemmini_config_ex(uint64_t rs1, uint64_t rs2) {
  require((uint32_t)rs1 == (1 << 16 | 1 << 2) && rs2 == 1ull << 48, "config_ex asks for another dataflow");
  issue(&unit.executes, EXECUTES);
  unit.is_stationary = 1;
}

static void load(const void *source, uint64_t rs2, int state) {
  Local to = decode(rs2);
  int64_t stride = unit.load_strides[state], *end = issue(&unit.loads, LOADS), start = find_start(to, 1);
  require(stride >= 0 && !to.adds && !to.is_nothing, "an mvin without config_ld, or one that adds");
  for (int m = 0; m < to.rows; m++) {
    if (source && (stride || !m)) {
      int64_t *answered = &unit.requests.ends[unit.requests.count++ % REQUESTS];
      unit.asked = later(later(unit.asked + 1, start), *answered);
      *answered = unit.read = later(unit.read, unit.asked + unit.latency) + count_beats(unit.dim << 2 * to.is_acc);
      unit.loaded = later(unit.loaded, unit.read - 1);
      unit.lost += unit.conflicts * count_beats(unit.dim << 2 * to.is_acc);
    }
    unit.loaded = later(unit.loaded, start) + 1;
  }
  hold(to, 1, *end = unit.loaded);
  defer((Effect){apply_load, to, .memory = (char *)source, .stride = stride});
}

void gemmini_mvin(const void *source, uint64_t rs2) { load(source, rs2, 0); }
void gemmini_mvin3(const void *source, uint64_t rs2) { load(source, rs2, 2); }

void gemmini_mvout(void *target, uint64_t rs2) {
  Effect store = unit.store;
  store.local = decode(rs2), store.memory = target;
  require(store.apply && store.local.is_acc && !store.local.is_nothing, "an mvout without config_st, or of inputs");
  int64_t *end = issue(&unit.stores, STORES), start = later(unit.stored, find_start(store.local, 0));
  *end = unit.stored = start + store.local.rows * count_beats(unit.dim << 2 * store.local.is_full);
  unit.lost += unit.conflicts * store.local.rows * count_beats(unit.dim * 4);
  hold(store.local, 0, *end);
  unit.idle = later(unit.idle, *end + unit.latency);
  defer(store);
}

// A preload keeps its entry until its sums have crossed the array, and a compute until its rows have entered it.
void gemmini_preload(uint64_t rs1, uint64_t rs2) {
  Local weights = decode(rs1);
  unit.result = decode(rs2);
  require(unit.is_stationary && unit.result.is_acc && unit.result.adds, "a preload of another kind");
  issue(&unit.executes, EXECUTES);
  if (!(unit.is_shifting = !weights.is_nothing)) return;
  require(!weights.is_acc && weights.rows == unit.dim, "weights that don't fill the array");
  unit.shifted = later(unit.feeding, find_start(weights, 0)) + unit.dim, unit.has_weights = 1;
  hold(weights, 0, unit.shifted);
  defer((Effect){apply_preload, weights});
}

static void compute(uint64_t rs1, uint64_t rs2, int takes_new_weights) {
  Local a = decode(rs1), c = unit.result;
  require(decode(rs2).is_nothing && !a.is_acc && a.rows == c.rows, "a compute that doesn't fit its preload");
  require(unit.has_weights && unit.is_shifting == takes_new_weights, "a compute on other weights than it says");
  int64_t *landed = &unit.executes.ends[(unit.executes.count - 1) % EXECUTES], *end = issue(&unit.executes, EXECUTES);
  int64_t start = later(later(unit.fed + unit.lost / 100, unit.shifted), find_start(a, 0));
  unit.lost %= 100;
  for (const Row *row = unit.times[1] + c.row, *last = row + c.rows; row < last; row++) {
    require(row->written, "a sum is added to before it was written");
    start = later(start, row->used == row->landed ? 0 : row->used);  // products keep their order by themselves
  }
  unit.feeding = start, *end = unit.fed = start + later(a.rows, LEAST_ROWS);
  hold(a, 0, unit.fed);
  hold(c, 1, *landed = unit.fed + 2 * unit.dim);
  for (int m = 0; m < c.rows; m++) unit.times[1][c.row + m].landed = *landed;
  unit.result.rows = 0;
  defer((Effect){apply_product, c, a});
}

void gemmini_compute_preloaded(uint64_t rs1, uint64_t rs2) { compute(rs1, rs2, 1); }
void gemmini_compute_accumulated(uint64_t rs1, uint64_t rs2) { compute(rs1, rs2, 0); }

void gemmini_fence(void) {
  cycle = later(cycle, unit.idle);
  apply_pending();
}

void gemmini_open(int dim, int scratchpad_kib, int accumulator_kib, int bus_bytes, int memory_cycles, int overlap) {
  require(!is_open, "a region inside a region");
  pthread_mutex_lock(&owner);
  is_open = 1;
  memset(&unit, 0, sizeof unit);
  memset(unit.load_strides, -1, sizeof unit.load_strides);
  unit.dim = dim, unit.bus = bus_bytes, unit.latency = memory_cycles, unit.conflicts = 100 - overlap;
  unit.rows[0] = scratchpad_kib * 1024LL / dim, unit.rows[1] = accumulator_kib * 1024LL / (4 * dim);
  unit.bytes = zeroed(unit.rows[0], dim);
  unit.sums = zeroed(unit.rows[1], 4 * dim);
  unit.weights = zeroed(dim, sizeof *unit.weights * dim);
  for (int memory = 0; memory < 2; memory++) unit.times[memory] = zeroed(unit.rows[memory], sizeof(Row));
  unit.pending = malloc(PENDING * sizeof(Effect));
  require(unit.pending != NULL, "out of memory");
}

void gemmini_close(void) {
  require(is_open, "no region to leave");
  gemmini_fence();
  void *held[] = {unit.bytes, unit.sums, unit.weights, unit.times[0], unit.times[1], unit.pending};
  for (size_t i = 0; i < sizeof held / sizeof *held; i++) free(held[i]);
  is_open = 0;
  pthread_mutex_unlock(&owner);
}

int64_t gemmini_cycles(void) { return cycle; }
