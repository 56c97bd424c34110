// The instructions of inline PTX, as NVIDIA's "Parallel Thread Execution ISA" specifies them. It knows no
// description: it reads each statement's text, and places the elements by the manual's own formulas.
//
// An asynchronous copy spoils its target when it starts, and lands only at the wait that covers it.
#include <sanitizer/asan_interface.h>
#include <stdio.h>

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "shim.h"

namespace emulation {
namespace {
struct Term { bool is_register; long number; };
using Operand = std::vector<Term>;  // several, if they stand in braces

struct Statement;
struct Run {
  const Statement &statement;
  const Register *registers;
  uint64_t get(int operand, int at = 0) const;
  void set(int operand, int at, uint32_t word) const;
  int count(int operand) const;
};

enum Type { F16, BF16, S8, U8 };

struct Statement {
  void (*carry_out)(const Run &);
  std::vector<Operand> operands;
  bool transposes = false, passes_cache_by = false;
  int columns = 0, depth = 0;
  Type a = F16, b = F16;
};

uint64_t Run::get(int operand, int at) const {
  Term term = statement.operands[operand][at];
  uint64_t value = term.is_register ? 0 : term.number;
  if (term.is_register) memcpy(&value, registers[term.number].at, registers[term.number].bytes);
  return value;
}

void Run::set(int operand, int at, uint32_t word) const {
  memcpy(registers[statement.operands[operand][at].number].at, &word, 4);
}

int Run::count(int operand) const { return statement.operands[operand].size(); }

struct Copy { unsigned char *target, bytes[16]; size_t size; };
struct Read { const unsigned char *source; unsigned char bytes[16]; };

template <class Work> struct Queue {
  std::vector<Work> open;
  std::deque<std::vector<Work>> groups;
  bool is_idle() const {
    for (auto &group : groups) if (!group.empty()) return false;
    return open.empty();
  }
  void commit() { groups.push_back(std::move(open)), open.clear(); }
  template <class Finish> void wait(size_t pending, Finish finish) {
    for (; groups.size() > pending; groups.pop_front()) for (Work &work : groups.front()) finish(work);
  }
};

struct State { Queue<Copy> copies; Queue<Read> products; bool has_fence = false, has_proxy_fence = false; } states[1024];
State &own() { return states[threadIdx.x]; }

unsigned char *in_shared(uint64_t address, size_t size) {
  require(address % size == 0, "an access to shared memory is aligned to its size");
  require(address < 256 << 10 && !__asan_address_is_poisoned(shared_ptr + address + size - 1), "shared memory is granted");
  return shared_ptr + address;
}

int size_of(Type type) { return type < S8 ? 2 : 1; }

double decode(const void *elements, int at, Type type) {
  if (type == BF16) {
    uint32_t bits = uint32_t(((const uint16_t *)elements)[at]) << 16;
    return *(float *)&bits;
  }
  return type == F16 ? double(((const half *)elements)[at]) : type == S8 ? ((const int8_t *)elements)[at] : ((const uint8_t *)elements)[at];
}

uint32_t accumulate(uint32_t bits, double sum, Type type) {
  if (type >= S8) return bits + uint32_t(int64_t(sum));
  float total = *(float *)&bits + sum;
  return *(uint32_t *)&total;
}

// "Matrix Fragments for mma.m16n8k8", "mma.m16n8k16" and "mma.m16n8k32".
void multiply(const Run &run) {
  const Statement &s = run.statement;
  int in_a = s.depth / 2, in_b = s.depth / 4, size = size_of(s.a);
  require(run.count(0) == 4 && run.count(1) * 4 == in_a * size && run.count(2) * 4 == in_b * size, "fragments are whole");
  Words given = {};
  for (int at = 0; at < run.count(1); at++) given[at] = run.get(1, at);
  for (int at = 0; at < run.count(2); at++) given[4 + at] = run.get(2, at);
  const Words *warp = exchange(given);
  int groupID = threadIdx.x % 32 >> 2, threadID_in_group = threadIdx.x % 4;
  double a[2][32], b[2][32];  // this thread's two rows of A, and its two columns of B
  for (int other = 0; other < 4; other++) {
    auto along = [&](int i, bool is_far) { return size == 2 ? other * 2 + (i & 1) + 8 * is_far : other * 4 + (i & 3) + 16 * is_far; };
    for (int i = 0; i < in_a; i++) {
      bool is_upper = size == 2 ? i < 2 || (4 <= i && i < 6) : i < 4 || (8 <= i && i < 12);
      a[!is_upper][along(i, i >= (size == 2 ? 4 : 8))] = decode(warp[groupID * 4 + other], i, s.a);
    }
    for (int column = 0; column < 2; column++)
      for (int i = 0; i < in_b; i++)
        b[column][along(i, i >= (size == 2 ? 2 : 4))] = decode(warp[(threadID_in_group * 2 + column) * 4 + other] + 4, i, s.b);
  }
  for (int i = 0; i < 4; i++) {
    double sum = 0;
    for (int k = 0; k < s.depth; k++) sum += a[i >= 2][k] * b[i & 1][k];
    run.set(0, i, accumulate(run.get(3, i), sum, s.a));
  }
}

// Threads 8 i to 8 i + 7 name the rows of matrix i, and four neighbours get one row, or one column.
// A bank conflict is only slow on a GPU, but no layout of ours should have one.
void load_matrices(const Run &run) {
  const Words *warp = exchange({uint32_t(run.get(1))});
  int lane = threadIdx.x % 32;
  for (int matrix = 0; matrix < run.count(0); matrix++) {
    auto row = [&](int number) { return (const uint16_t *)in_shared(warp[8 * matrix + number][0], 16); };
    unsigned banks = 0;
    for (int number = 0; number < 8; number++) banks |= 1 << warp[8 * matrix + number][0] / 16 % 8;
    require(banks == 0xFF, "the rows of a matrix lie in different banks");
    int line = lane / 4, first = lane % 4 * 2;
    auto element = [&](int at) -> uint32_t { return run.statement.transposes ? row(at)[line] : row(line)[at]; };
    run.set(0, matrix, element(first) | element(first + 1) << 16);
  }
}

void store(const Run &run) {
  require(own().products.is_idle(), "sums are read only after their wait");
  auto *target = (uint32_t *)in_shared(run.get(0), 4 * run.count(1));
  for (int at = 0; at < run.count(1); at++) target[at] = run.get(1, at);
}

void start_copy(const Run &run) {
  size_t size = run.get(2), taken = run.statement.operands.size() > 3 ? run.get(3) : size;
  require(size == 16 || (!run.statement.passes_cache_by && (size == 4 || size == 8)), "a copy has 4, 8 or 16 bytes");
  require(taken <= size && run.get(1) % size == 0, "a copy's source is aligned, and no longer than its target");
  require(!__asan_region_is_poisoned((void *)run.get(1), taken), "a copy's source lies in an array");
  Copy copy = {in_shared(run.get(0), size), {}, size};
  if (taken) memcpy(copy.bytes, (void *)run.get(1), taken);
  memset(copy.target, 0xFB, size);
  own().copies.open.push_back(copy);
}

void wait_for_copies(const Run &run) {
  own().copies.wait(run.get(0), [](Copy &copy) { memcpy(copy.target, copy.bytes, copy.size); });
}

// "Matrix Descriptor Format", with the K-major layout of core matrices, and "Register Fragments" of the sums.
// They are computed at once. The wait then checks that the inputs have stayed as they were.
void start_product(const Run &run) {
  const Statement &s = run.statement;
  require(own().has_fence && own().has_proxy_fence, "fences precede a warpgroup's products");
  require(run.count(0) == s.columns / 2, "fragments are whole");
  for (size_t at = 3; at < s.operands.size(); at++) require(run.get(at) == (at < 6), "a product is plain");
  int lanes = 16 / size_of(s.a), thread = threadIdx.x % 128;
  auto read = [&](int operand, int row, Type type, double *values) {
    uint64_t descriptor = run.get(operand);
    require(!(descriptor & ~0x3FFF3FFF3FFFull), "a descriptor has no swizzle");
    auto field = [&](int bit) { return (descriptor >> bit & 0x3FFF) << 4; };
    for (int core = 0; core < 2; core++) {
      Read piece = {in_shared(field(0) + core * field(16) + row / 8 * field(32) + row % 8 * 16, 16)};
      memcpy(piece.bytes, piece.source, 16);
      if (operand == 1 || thread < 4) own().products.open.push_back(piece);
      for (int k = 0; k < lanes; k++) values[core * lanes + k] = decode(piece.bytes, k, type);
    }
  };
  double a[2][32], b[32];
  for (int lower = 0; lower < 2; lower++) read(1, thread / 32 * 16 + thread % 32 / 4 + 8 * lower, s.a, a[lower]);
  for (int i = 0; i < run.count(0); i++) {
    if (i & 2) continue;
    read(2, i / 4 * 8 + thread % 4 * 2 + i % 2, s.b, b);
    for (int lower = 0; lower < 2; lower++) {
      double sum = 0;
      for (int k = 0; k < s.depth; k++) sum += a[lower][k] * b[k];
      run.set(0, i + 2 * lower, accumulate(run.get(0, i + 2 * lower), sum, s.a));
    }
  }
}

void wait_for_products(const Run &run) {
  own().products.wait(run.get(0), [](Read &piece) {
    require(!memcmp(piece.source, piece.bytes, 16), "a product's inputs stay until its wait");
  });
}

Type find_type(std::string name) { return name == "f16" ? F16 : name == "bf16" ? BF16 : name == "s8" ? S8 : U8; }

void choose(Statement &s, const std::string &name) {
  auto starts = [&](const char *prefix) { return name.rfind(prefix, 0) == 0; };
  char a[8], b[8];
  s.transposes = name.find(".trans") != name.npos, s.passes_cache_by = starts("cp.async.cg");
  if (sscanf(name.c_str(), "mma.sync.aligned.m16n8k%d.row.col.%*[^.].%7[^.].%7[^.]", &s.depth, a, b) == 3)
    s.carry_out = multiply, s.a = find_type(a), s.b = find_type(b);
  else if (sscanf(name.c_str(), "wgmma.mma_async.sync.aligned.m64n%dk%d.%*[^.].%7[^.].%7s", &s.columns, &s.depth, a, b) == 4)
    s.carry_out = start_product, s.a = find_type(a), s.b = find_type(b);
  else if (starts("ldmatrix.sync.aligned.m8n8.x")) s.carry_out = load_matrices;
  else if (starts("st.shared.")) s.carry_out = store;
  else if (starts("cp.async.ca.shared.global") || starts("cp.async.cg.shared.global")) s.carry_out = start_copy;
  else if (name == "cp.async.commit_group") s.carry_out = [](const Run &) { own().copies.commit(); };
  else if (name == "cp.async.wait_group") s.carry_out = wait_for_copies;
  else if (name == "wgmma.fence.sync.aligned") s.carry_out = [](const Run &) { own().has_fence = true; };
  else if (starts("fence.proxy.async")) s.carry_out = [](const Run &) { own().has_proxy_fence = true; };
  else if (name == "wgmma.commit_group.sync.aligned") s.carry_out = [](const Run &) { own().products.commit(); };
  else if (name == "wgmma.wait_group.sync.aligned") s.carry_out = wait_for_products;
  else if (name == "mov.b32") s.carry_out = [](const Run &run) { run.set(0, 0, run.get(1)); };
  else require(false, "the emulation knows each instruction");
}

std::vector<Statement> parse(const char *text) {
  std::vector<Statement> statements;
  while (*(text += strspn(text, " ;"))) {
    Statement &statement = statements.emplace_back();
    size_t length = strcspn(text, " ;");
    choose(statement, std::string(text, length));
    bool is_in_braces = false;
    for (text += length; *text && *text != ';';) {
      if (*text == '%' || isdigit(*text)) {
        if (!is_in_braces) statement.operands.emplace_back();
        bool is_register = *text == '%';
        statement.operands.back().push_back({is_register, strtol(text + is_register, (char **)&text, 10)});
        continue;
      }
      if (*text == '{') statement.operands.emplace_back();
      is_in_braces = *text == '{' || (is_in_braces && *text != '}');
      text++;
    }
  }
  return statements;
}
}  // namespace

void run_ptx(const char *text, std::initializer_list<Register> operands) {
  static std::map<const char *, std::vector<Statement>> parsed;
  if (!parsed.count(text)) parsed[text] = parse(text);
  for (const Statement &statement : parsed[text]) statement.carry_out({statement, operands.begin()});
}

void start_thread() { own().copies.groups.clear(), own().products.groups.clear(), own().has_fence = false; }
void pass_barrier() { own().has_proxy_fence = false; }
void finish_thread() { require(own().copies.is_idle() && own().products.is_idle(), "all work is waited for"); }
}  // namespace emulation
