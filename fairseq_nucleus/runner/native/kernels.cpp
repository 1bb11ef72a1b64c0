// The CPU's kernels. They use the compiler's vector types and no header of torch's, so they build in seconds, serve
// any torch, and become AVX-512, AVX2 or NEON code as the processor allows. Each has a PyTorch twin, as its test.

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
  return (Vector)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}
#else
#define INT8_SUM_BITS 0  // There is no int8 kernel.
#endif

static inline float sum_of(Vector value) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[LANES / 4], total = {};
  memcpy(parts, &value, sizeof value);
  for (Four part : parts) total += part;
  return (total[0] + total[2]) + (total[1] + total[3]);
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

// ---- y = x W^T * scale + bias, then optionally ReLU, then optionally plus a residual ----

struct Weights {
  const void* panels;  // [outputs / PANEL, inputs, PANEL], padded with zeros
  const float *scale, *bias;  // [outputs], padded likewise
  int64_t inputs, outputs, type;  // The type is 0 for float32, 1 for float16, and 2 for bfloat16.
};

struct Product {
  const Weights& w;
  const float *x, *residual;
  float* y;
  int64_t rows, relu;
  // For int8: what the inputs' zero point adds to each output, and each row's scale and offset.
  const int32_t* zero_sums = nullptr;
  const float* row_terms = nullptr;
};

// The part of y that begins at `row` and `column`, and the inputs from `first` to `stop` that are added to it.
// Meanwhile, weights for later are fetched from memory: `ahead_step` bytes from `ahead` with each input.
struct Tile {
  int64_t row, column, first, stop;
  const char* ahead;
  int64_t ahead_step;
};

typedef float Sums[TILE_ROWS][PANEL];

// Between two blocks of inputs, the sums so far wait in y.
__attribute__((noinline)) static void read_sums(const Product& p, const Tile& tile, int64_t rows, Sums sums) {
  const int64_t columns = smaller(PANEL, p.w.outputs - tile.column);
  for (int64_t r = 0; r < rows; r++) {
    const float* y = p.y + (tile.row + r) * p.w.outputs + tile.column;
    for (int64_t c = 0; c < PANEL; c += LANES) store(sums[r] + c, columns == PANEL ? load(y + c) : Vector{});
    if (columns < PANEL) memcpy(sums[r], y, columns * sizeof(float));
  }
}

__attribute__((noinline)) static void write_sums(const Product& p, const Tile& tile, int64_t rows, Sums sums) {
  const int64_t columns = smaller(PANEL, p.w.outputs - tile.column);
  const bool is_whole = tile.stop == p.w.inputs;
  for (int64_t r = 0; r < rows; r++) {
    const int64_t at = (tile.row + r) * p.w.outputs + tile.column;
    for (int64_t c = 0; is_whole && c < PANEL; c += LANES) {
      Vector value = load(sums[r] + c), bias = load(p.w.bias + tile.column + c);
      if (p.zero_sums) {
        const float* terms = p.row_terms + 2 * (tile.row + r);
        value = convert<Vector>((Integers)value - *(const Integers*)(p.zero_sums + tile.column + c));
        value *= terms[0];
        bias += terms[1];
      }
      value = value * load(p.w.scale + tile.column + c) + bias;
      store(sums[r] + c, p.relu ? larger(Vector{}, value) : value);  // A NaN stays.
    }
    if (is_whole && p.residual)
      for (int64_t c = 0; c < columns; c++) sums[r][c] += p.residual[at + c];
    if (columns < PANEL) memcpy(p.y + at, sums[r], columns * sizeof(float));
    else for (int64_t c = 0; c < PANEL; c += LANES) store(p.y + at + c, load(sums[r] + c));
  }
}

// `panel` begins at the tile's first input. Each sum runs over the inputs in order, so no row affects another.
template <int ROWS, typename Weight>
static void multiply_tile(const Product& p, const Tile& tile, const Weight* panel) {
  if constexpr (ROWS > 1)
    if (p.rows - tile.row < ROWS) return multiply_tile<ROWS - 1>(p, tile, panel);
  alignas(64) Sums stored;
  if (tile.first) read_sums(p, tile, ROWS, stored);
  Vector sums[ROWS][TILE_VECTORS], weights[TILE_VECTORS];
  UNROLLED for (int r = 0; r < ROWS; r++)
    UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = tile.first ? load(stored[r] + v * LANES) : Vector{};
  const int64_t inputs = p.w.inputs;
  const float* x = p.x + tile.row * inputs;
  const char* ahead = tile.ahead;
  for (int64_t k = tile.first; k < tile.stop; k++, panel += PANEL, ahead += tile.ahead_step) {
    __builtin_prefetch(ahead, 0, 2);
    for (size_t byte = 0; byte < sizeof(Weight) * PANEL; byte += 64) __builtin_prefetch((char*)panel + 1024 + byte);
    UNROLLED for (int v = 0; v < TILE_VECTORS; v++) weights[v] = load(panel + v * LANES);
    UNROLLED for (int r = 0; r < ROWS; r++)
      UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
        sums[r][v] = multiply_add(sums[r][v], x + r * inputs + k, weights[v], panel);
  }
  UNROLLED for (int r = 0; r < ROWS; r++)
    UNROLLED for (int v = 0; v < TILE_VECTORS; v++) store(stored[r] + v * LANES, sums[r][v]);
  write_sums(p, tile, ROWS, stored);
}

// Few rows are bound by reading the weights, so each panel streams past them once.
template <typename Weight>
static void multiply_few(const Product& p, int64_t start, int64_t end) {
  for (int64_t column = start; column < end; column += PANEL) {
    const Weight* panel = (const Weight*)p.w.panels + column * p.w.inputs;
    multiply_tile<TILE_ROWS>(p, {0, column, 0, p.w.inputs, (char*)panel + 4096, sizeof(Weight) * PANEL}, panel);
  }
}

// Many rows are bound by arithmetic. They pass by a block of weights that stays in the CPU's second cache.
constexpr int64_t BLOCK_INPUTS = 512;
constexpr int64_t ROWS_TO_WIDEN = 48;  // From here on, it pays to turn a block of 16-bit weights into float32 once.

template <typename Weight>
static void multiply_many(const Product& p, int64_t start, int64_t end, float* block) {
  const int64_t inputs = p.w.inputs, tiles = (p.rows + TILE_ROWS - 1) / TILE_ROWS;
  const int64_t step = sizeof(Weight) * PANEL / tiles + 1;  // Each tile fetches its share of the next block.
  for (int64_t left = start; left < end; left += BLOCK_COLUMNS)
    for (int64_t first = 0; first < inputs; first += BLOCK_INPUTS) {
      const int64_t stop = smaller(inputs, first + BLOCK_INPUTS), size = (stop - first) * PANEL;
      const int64_t to_next_block = stop < inputs ? size : BLOCK_COLUMNS * inputs - first * PANEL;
      for (int64_t row = 0; row < p.rows; row += TILE_ROWS)
        for (int64_t column = left; column < smaller(end, left + BLOCK_COLUMNS); column += PANEL) {
          const Weight* panel = (const Weight*)p.w.panels + column * inputs + first * PANEL;
          const char* ahead = (char*)(panel + to_next_block) + row / TILE_ROWS * step * (stop - first);
          const Tile tile = {row, column, first, stop, ahead, step};
          if (block) {
            float* widened = block + (column - left) * (stop - first);
            for (int64_t i = 0; row == 0 && i < size; i += LANES) store(widened + i, load(panel + i));
            multiply_tile<TILE_ROWS>(p, tile, widened);
          } else {
            multiply_tile<TILE_ROWS>(p, tile, panel);
          }
        }
    }
}

template <typename Weight>
static void multiply(const Product& whole, int64_t threads) {
  const Weights& w = whole.w;
  const int64_t panels = (w.outputs + PANEL - 1) / PANEL;
#pragma omp parallel num_threads(threads) if (whole.rows * w.inputs * w.outputs > 1 << 16)
  {
    const int64_t thread = omp_get_thread_num(), count = omp_get_num_threads();
    int64_t start = panels * thread / count * PANEL, end = panels * (thread + 1) / count * PANEL;
    Product p = whole;
    // Threads share out the columns, unless there are too few panels for even shares, and enough rows.
    if (panels % count && panels < 12 * count && whole.rows >= ROWS_TO_WIDEN * count) {
      const int64_t first = whole.rows * thread / count;
      p.rows = whole.rows * (thread + 1) / count - first;
      p.x += first * w.inputs;
      p.y += first * w.outputs;
      if (p.residual) p.residual += first * w.outputs;
      if (p.row_terms) p.row_terms += 2 * first;
      start = 0, end = panels * PANEL;
    }
    // Without memory for a block, the weights are widened as they are read.
    const bool widens = sizeof(Weight) < sizeof(float) && p.rows >= ROWS_TO_WIDEN;
    float* block = widens ? (float*)aligned_alloc(64, BLOCK_COLUMNS * BLOCK_INPUTS * sizeof(float)) : nullptr;
    if (p.rows <= TILE_ROWS) multiply_few<Weight>(p, start, end);
    else multiply_many<Weight>(p, start, end, block);
    free(block);
  }
}

extern "C" int64_t lanes() { return LANES; }
extern "C" int64_t panel_width() { return PANEL; }

extern "C" void linear(const Weights* w, const float* x, int64_t rows, const float* residual, int64_t relu, float* y,
                       int64_t threads) {
  auto kernel = w->type == 0 ? multiply<float> : w->type == 1 ? multiply<Float16> : multiply<BFloat16>;
  if (rows) kernel({*w, x, residual, y, rows, relu}, threads);
}

extern "C" int64_t int8_sum_bits() { return INT8_SUM_BITS; }

// Each row of x [rows, width] is multiplied by `balance`, and rounded to bytes with a scale of its own. Its product
// with `mean` is added to every output in float32. `scratch` has room for 2 + w->inputs values a row.
extern "C" void linear_int8(const Weights* w, const int32_t* zero_sums, const float* balance, const float* mean,
                            const float* x, int64_t rows, int64_t width, const float* residual, int64_t relu,
                            float* scratch, float* y, int64_t threads) {
#if INT8_SUM_BITS
  float* rounded = scratch + 2 * rows;
#pragma omp parallel for num_threads(threads) if (rows * width > 1 << 14)
  for (int64_t row = 0; row < rows; row++) {
    const float* __restrict in = x + row * width;
    uint8_t* __restrict bytes = (uint8_t*)(rounded + row * w->inputs);
    float largest = 1e-20f, offset = 0;  // A NaN reaches the outputs through the offset.
#pragma omp simd reduction(max : largest) reduction(+ : offset)
    for (int64_t i = 0; i < width; i++) {
      const float size = fabsf(in[i] * balance[i]);
      largest = size > largest ? size : largest;
      offset += in[i] * mean[i];
    }
    const float scale = largest / 127, steps = 1 / scale;
#pragma omp simd
    for (int64_t i = 0; i < width; i++) bytes[i] = (int32_t)(in[i] * balance[i] * steps + 128.5f);
    scratch[2 * row] = scale;
    scratch[2 * row + 1] = offset;
  }
  if (rows) multiply<FourBytes>({*w, rounded, residual, y, rows, relu, zero_sums, scratch}, threads);
#endif
}

// ---- y = x / sqrt(mean(x^2) + epsilon) * weight, for each row ----

extern "C" void rms_norm(const float* x, const float* weight, int64_t rows, int64_t width, double epsilon, float* y,
                         int64_t threads) {
#pragma omp parallel for num_threads(threads) if (rows * width > 1 << 15)
  for (int64_t row = 0; row < rows; row++) {
    const float* in = x + row * width;
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < width; i++) squares += in[i] * in[i];
    float scale = 1 / sqrtf(squares / width + epsilon);
    for (int64_t i = 0; i < width; i++) y[row * width + i] = in[i] * scale * weight[i];
  }
}

// ---- y = f(a) * b, where each row of x is a and then b. `width` is that of y, and a multiple of LANES. ----

// f(a) is a * sigmoid(t). For SiLU, t is a itself, and for GELU's tanh approximation it is a cubic.
extern "C" void gated(const float* x, int64_t rows, int64_t width, int64_t is_gelu, float* y, int64_t threads) {
#pragma omp parallel for num_threads(threads) if (rows * width > 1 << 14)
  for (int64_t row = 0; row < rows; row++)
    for (int64_t i = 0; i < width; i += LANES) {
      const Vector a = load(x + 2 * row * width + i), b = load(x + (2 * row + 1) * width + i);
      const Vector t = is_gelu ? 1.59576912f * (a + 0.044715f * a * a * a) : a;
      const Vector small = exp_of(t > 0 ? -t : t);  // e^-|t| cannot overflow.
      store(y + row * width + i, (a > 0 ? a : a * small) / (1 + small) * b);
    }
}

// ---- The rotary embedding, in place. x is [rows, heads, 2, half], with rows `stride` apart. ----

extern "C" void rotate(float* x, int64_t rows, int64_t stride, int64_t heads, int64_t half, const float* cos,
                       const float* sin, int64_t threads) {
#pragma omp parallel for num_threads(threads) if (rows * stride > 1 << 15)
  for (int64_t row = 0; row < rows; row++)
    for (int64_t head = 0; head < heads; head++) {
      float *first = x + row * stride + 2 * head * half, *second = first + half;
#pragma omp simd
      for (int64_t i = 0; i < half; i++) {
        const float a = first[i], b = second[i], c = cos[row * half + i], s = sin[row * half + i];
        first[i] = a * c - b * s;
        second[i] = b * c + a * s;
      }
    }
}

// ---- Attention of one query a row, to keys and values that stay where they are ----

struct Keys {
  const int32_t* lengths;  // [rows]
  const int32_t* slots;  // [rows, longest], or null if a row's keys are its tokens 0, 1, 2, ...
  const int64_t* starts;  // [rows] where its keys begin in the table, or null
  const float* bias;  // [heads, bias_stride] what the newest key adds to its score. Older keys' come before it.
  int64_t rows, longest, heads, key_heads, size, slot_stride, head_stride, values_offset, bias_stride;
  int64_t window;  // Only this many of the newest keys count.
  double cap;  // Unless it is zero, a score s becomes cap * tanh(s / cap).
};

static inline Vector soft_capped(Vector x, float cap) {
  const Vector small = exp_of((x > 0 ? -x : x) * (2 / cap)), size = cap * (1 - small) / (1 + small);
  return x > 0 ? size : -size;
}

// The head's `size` is a multiple of LANES. The scores have room for a vector more than the row's length.
static void attend_head(const Keys& keys, int64_t row, int64_t head, const float* query, const float* table,
                        float* scores, float* y) {
  const int64_t length = smaller(keys.lengths[row], keys.window), first = keys.lengths[row] - length, size = keys.size;
  const int32_t* slots = keys.slots ? keys.slots + row * keys.longest : nullptr;
  table += (keys.starts ? keys.starts[row] : 0) + head / (keys.heads / keys.key_heads) * keys.head_stride;
  auto key_at = [&](int64_t t) { return table + (slots ? slots[first + t] : first + t) * keys.slot_stride; };
  float best = -INFINITY;
  for (int64_t t = 0; t < length; t++) {
    const float *key = key_at(t), *later = key_at(smaller(t + 8, length - 1));
    Vector products = {};
    for (int64_t i = 0; i < size; i += LANES) {
      __builtin_prefetch(later + i);
      __builtin_prefetch(key + keys.values_offset + i, 0, 2);
      products += load(query + i) * load(key + i);
    }
    scores[t] = sum_of(products) + (keys.bias ? keys.bias[head * keys.bias_stride + t + 1 - length] : 0);
    best = scores[t] > best ? scores[t] : best;
  }
  if (keys.cap) {
    for (int64_t t = 0; t < length; t += LANES) store(scores + t, soft_capped(load(scores + t), keys.cap));
    best = soft_capped(Vector{} + best, keys.cap)[0];
  }
  store(scores + length, Vector{} - INFINITY);
  Vector totals = {};
  for (int64_t t = 0; t < length; t += LANES) {
    store(scores + t, exp_of(load(scores + t) - best));
    totals += load(scores + t);
  }
  float scale = 1 / sum_of(totals);
  for (int64_t i = 0; i < size; i += LANES) {
    Vector even = {}, odd = {};  // Two sums hide the latency of the additions.
    for (int64_t t = 0; t + 1 < length; t += 2) {
      even += scores[t] * load(key_at(t) + keys.values_offset + i);
      odd += scores[t + 1] * load(key_at(t + 1) + keys.values_offset + i);
    }
    if (length % 2) even += scores[length - 1] * load(key_at(length - 1) + keys.values_offset + i);
    store(y + i, (even + odd) * scale);
  }
}

// `queries` is [rows, heads, size], with rows `stride` apart. `scratch` is [threads, longest + LANES].
extern "C" void attend(const Keys* keys, const float* queries, int64_t stride, const float* table, float* scratch,
                       float* y, int64_t threads) {
  // Neighbouring rows share most of their keys, so they read one head after the other while it is in the CPU's cache.
  const int64_t together = 8, rows = keys->rows, heads = keys->heads, size = keys->size;
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(threads) if (rows * keys->longest * heads > 128)
  for (int64_t first = 0; first < rows; first += together)
    for (int64_t head = 0; head < heads; head++)
      for (int64_t row = first; row < smaller(rows, first + together); row++)
        attend_head(*keys, row, head, queries + row * stride + head * size, table,
                    scratch + omp_get_thread_num() * (keys->longest + LANES), y + (row * heads + head) * size);
}

// ---- Each row's k best values, best first and then by index. A NaN counts as the best. ----

extern "C" void top_k(const float* x, int64_t rows, int64_t width, int64_t k, float* values, int64_t* indices,
                      int64_t threads) {
  const int64_t span = 128;
#pragma omp parallel for num_threads(threads) if (rows > 1 && rows * width > 1 << 15)
  for (int64_t row = 0; row < rows; row++) {
    const float* in = x + row * width;
    float* best = values + row * k;
    int64_t *where = indices + row * k, count = 0;
    for (int64_t start = 0; start < width; start += span) {
      int64_t stop = smaller(width, start + span);
      if (count == k) {  // Most spans have nothing above the worst that is listed.
        int hits = 0;
        for (int64_t i = start; i < stop; i++) hits += !(in[i] <= best[k - 1]);
        if (!hits) continue;
      }
      for (int64_t i = start; i < stop; i++) {
        auto beats = [&](float listed) { return listed == listed && !(in[i] <= listed); };
        if (count == k && !beats(best[k - 1])) continue;
        int64_t place = count < k ? count++ : k - 1;
        for (; place > 0 && beats(best[place - 1]); place--) best[place] = best[place - 1], where[place] = where[place - 1];
        best[place] = in[i], where[place] = i;
      }
    }
  }
}
