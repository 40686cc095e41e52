// Runs one translated kernel, thread by thread. Programs and warps take a random order, and a warp
// runs until its next barrier. compiling.py defines THREADS, REGISTERS, SHARED and `run`.

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
typedef uint64_t u64;
typedef int64_t s64;
typedef uint32_t u32;
typedef int32_t s32;
typedef uint16_t u16;
typedef int16_t s16;
typedef uint8_t u8;
typedef int8_t s8;
enum { RUNS, AT_WARP, AT_BLOCK, DONE };
typedef struct {
  u64 r[REGISTERS], given[4];
  int place, state;
  u64 turns;
} Thread;
static Thread threads[THREADS];
// The memory of one argument, and what the kernel has done with it.
typedef struct {
  u64 begin, end, loaded, stored, narrowest_load;
} Extent;
static Extent* extents;
static u64 lanes[32][4], *params, fault, seed = 1;
static int ctaid[3], nctaid[3], count;
static u8 shared[1 << 17];
// F, H and B read the bits of a float32, a float16 and a bfloat16. BF, BH and BB make them, and Z
// flushes a subnormal number to zero.
static float F(u64 b) {
  float f;
  memcpy(&f, &b, 4);
  return f;
}
static u64 BF(float f) {
  u32 b;
  memcpy(&b, &f, 4);
  return f != f ? 0x7fffffff : b;
}
static float H(u64 b) {
  _Float16 h;
  memcpy(&h, &b, 2);
  return h;
}
static u64 BH(float f) {
  _Float16 h = f;
  u16 b;
  memcpy(&b, &h, 2);
  return b;
}
static float B(u64 b) { return F(b << 16); }
static u64 BB(float f) {
  u64 b = BF(f);
  return f != f ? 0x7fff : (b + 0x7fff + (b >> 16 & 1)) >> 16;
}
static float Z(float f) { return fpclassify(f) == FP_SUBNORMAL ? copysignf(0, f) : f; }
static void* global(u64 at, int size, int is_store) {
  static u64 nowhere[4];
  for (Extent* e = extents; e < extents + count; e++) {
    if (at < e->begin || at + size > e->end || at % size != 0) continue;
    *(is_store ? &e->stored : &e->loaded) += size;
    if (!is_store && (!e->narrowest_load || size < e->narrowest_load)) e->narrowest_load = size;
    return (void*)at;
  }
  fault = at | 1ull << 63;
  return nowhere;
}
static u64 prmt(u32 a, u32 b, u32 c) {
  u64 both = (u64)b << 32 | a, out = 0;
  for (int i = 0; i < 4; i++) {
    int pick = c >> 4 * i & 15;
    u64 byte = both >> 8 * (pick & 7) & 255;
    out |= (pick & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return out;
}
static u64 field(u64 a, int at, int size, int is_signed) {
  a <<= 64 - at - size;
  return is_signed ? (u64)((s64)a >> (64 - size)) : a >> (64 - size);
}
static void run(Thread* t, int tid);
static u64 next(void) { return (seed = seed * 6364136223846793005ull + 1) >> 33; }
// Returns 0, or 1 if a warp diverged, or an illegal address with the top bit set.
u64 launch(u64* given, int* grid, Extent* ranges, int size, u64* most_turns) {
  params = given, extents = ranges, count = size, fault = 0;
  memcpy(nctaid, grid, sizeof nctaid);
  u64 programs = (u64)grid[0] * grid[1] * grid[2], shift = next();
  for (u64 n = 0; n < programs && !fault; n++) {
    u64 p = (n * 2147483647 + shift) % programs;
    ctaid[0] = p % grid[0], ctaid[1] = p / grid[0] % grid[1], ctaid[2] = p / grid[0] / grid[1];
    memset(shared, 0x7B, SHARED);
    for (int i = 0; i < THREADS; i++)
      threads[i].place = threads[i].turns = 0, threads[i].state = RUNS;
    for (int left = 1; left && !fault;) {
      left = 0;
      for (int w = 0, first = next(); w < THREADS / 32; w++) {
        int base = (w + first % 64) % (THREADS / 32) * 32;
        do {
          for (int i = base; i < base + 32; i++)
            if (threads[i].state != DONE) run(threads + i, i);
          for (int i = 0; i < 32; i++) {
            Thread* t = threads + base + i;
            if (t->turns > *most_turns) *most_turns = t->turns;
            memcpy(lanes[i], t->given, sizeof t->given);
            if (t->state != threads[base].state ||
                (t->state != DONE && t->place != threads[base].place))
              return 1;
          }
        } while (threads[base].state == AT_WARP && !fault);
        left |= threads[base].state != DONE;
      }
    }
  }
  return fault;
}
