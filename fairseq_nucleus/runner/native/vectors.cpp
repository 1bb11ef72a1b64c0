// The compiler's vector types, which become AVX-512, AVX2 or NEON code as the processor allows.

#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

// A tile of a product is TILE_ROWS x TILE_VECTORS sums, which must fit in the registers with some to spare.
// BLOCK_COLUMNS is for the size of the second cache that such processors have.
#if defined(__AVX512F__)
constexpr int LANES = 16, TILE_ROWS = 8, TILE_VECTORS = 3, BLOCK_COLUMNS = 192;
#elif defined(__AVX2__)
constexpr int LANES = 8, TILE_ROWS = 6, TILE_VECTORS = 2, BLOCK_COLUMNS = 96;
#elif defined(__aarch64__)
constexpr int LANES = 4, TILE_ROWS = 8, TILE_VECTORS = 3, BLOCK_COLUMNS = 192;
#else
constexpr int LANES = 4, TILE_ROWS = 6, TILE_VECTORS = 2, BLOCK_COLUMNS = 96;
#endif
constexpr int PANEL = TILE_VECTORS * LANES;

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Integers __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint16_t Shorts __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
struct Float16 { uint16_t bits; };
struct BFloat16 { uint16_t bits; };
struct FourBytes { int8_t values[4]; };  // An int8 product takes four inputs as one.
struct TwoBytes { int8_t values[2]; };  // A product of int8 weights and int16 inputs takes two.

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline Vector larger(Vector a, Vector b) { return a > b ? a : b; }
static inline void store(float* to, Vector value) { *(Vector*)to = value; }
static inline Vector load(const float* from) { return *(const Vector*)from; }

#define UNROLLED _Pragma("GCC unroll 16")

// Converts each lane's value. The builtin came with gcc 9.
template <typename To, typename From>
static inline To convert(From from) {
#if defined(__clang__) || __GNUC__ >= 9
  return __builtin_convertvector(from, To);
#else
  To to;
  for (int lane = 0; lane < LANES; lane++) to[lane] = from[lane];
  return to;
#endif
}

static inline Vector load(const BFloat16* from) {
#if defined(__AVX512F__)
  return (Vector)((Integers)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i*)from)) << 16);
#elif defined(__AVX2__)
  return (Vector)((Integers)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from)) << 16);
#else
  return (Vector)(convert<Integers>(*(const Shorts*)from) << 16);
#endif
}

static inline Vector load(const Float16* from) {
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i*)from));
#elif defined(__AVX2__) && defined(__F16C__)
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from));
#else
  // The fields move to float32's places, and the factor makes up for the smaller bias of the exponent.
  Integers bits = convert<Integers>(*(const Shorts*)from);
  return (Vector)((bits & 0x7fff) << 13 | (bits & 0x8000) << 16) * 0x1p112f;
#endif
}

// Keeps the compiler from loading a value again for each use, and from reordering sums until AVX2's registers run out.
template <typename AnyVector>
static inline Vector in_register(AnyVector value) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  asm("" : "+x"(value));
#endif
  return (Vector)value;
}

template <typename Weight>
static inline Vector multiply_add(Vector sum, const float* x, Vector weights, const Weight*) {
  return sum + *x * weights;
}

// For int8, the vectors and `x` only carry bits: integer sums, signed weights and unsigned inputs.
static inline Vector load(const FourBytes* from) { return load((const float*)from); }
#if defined(__AVX512VNNI__)
#define INT8_SUM_BITS 32
static inline Vector multiply_add(Vector sum, const float* x, Vector weights, const FourBytes*) {
  return (Vector)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)_mm512_set1_ps(*x), (__m512i)weights);
}
#elif defined(__AVX2__) && !defined(__AVX512F__)
#define INT8_SUM_BITS 16  // Two neighbouring products are added in 16 bits, so the weights must leave room for that.
static inline Vector multiply_add(Vector sum, const float* x, Vector weights, const FourBytes*) {
  const __m256i pairs = _mm256_maddubs_epi16((__m256i)_mm256_broadcast_ss(x), (__m256i)weights);
  return in_register((Integers)sum + (Integers)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}
#else
#define INT8_SUM_BITS 0  // There is no int8 kernel.
#endif

#if defined(__AVX512BW__)
#define HAS_INT16 1
static inline Vector load(const TwoBytes* from) {
  return (Vector)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i*)from));
}
static inline Vector multiply_add(Vector sum, const float* x, Vector weights, const TwoBytes*) {
#ifdef __AVX512VNNI__
  return (Vector)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)_mm512_set1_ps(*x), (__m512i)weights);
#else
  return (Vector)((Integers)sum + (Integers)_mm512_madd_epi16((__m512i)_mm512_set1_ps(*x), (__m512i)weights));
#endif
}
#elif defined(__AVX2__) && !defined(__AVX512F__)
#define HAS_INT16 1
static inline Vector load(const TwoBytes* from) {
  return (Vector)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i*)from));
}
static inline Vector multiply_add(Vector sum, const float* x, Vector weights, const TwoBytes*) {
  return in_register((Integers)sum + (Integers)_mm256_madd_epi16((__m256i)_mm256_broadcast_ss(x), (__m256i)weights));
}
#else
#define HAS_INT16 0
#endif

static inline float sum_of(Vector value) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[LANES / 4];
  memcpy(parts, &value, sizeof value);
  Four total = parts[0];
  for (int i = 1; i < LANES / 4; i++) total += parts[i];
  total += Four{total[2], total[3], total[2], total[3]};
  return total[0] + total[1];
}

// For x <= 0: x = n ln 2 + r, and e^r is its Taylor series. Results that would be subnormal are zero.
static inline Vector exp_of(Vector x) {
  const float rounder = 0x1.8p23f;  // Adding it leaves the nearest whole number in the low bits.
  Vector shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  Vector r = x - n * 0.693359375f + n * 2.12194440e-4f, series = r * (1.f / 5040) + 1.f / 720;
  const float factors[] = {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f};
  for (float factor : factors) series = series * r + factor;
  return x < -87.f ? Vector{} : series * (Vector)(((Integers)shifted + 127) << 23);
}

static inline float largest_of(Vector value) {
  float largest = value[0];
  for (int lane = 1; lane < LANES; lane++) largest = value[lane] > largest ? value[lane] : largest;
  return largest;
}

// One bit for each lane of a comparison.
static inline uint32_t lanes_where(Integers holds) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask((__m512i)holds, (__m512i)holds);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)holds);
#else
  return (holds[0] & 1) | (holds[1] & 2) | (holds[2] & 4) | (holds[3] & 8);
#endif
}
