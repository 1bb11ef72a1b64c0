// y = x W^T * scale + bias, then optionally ReLU, then optionally plus a residual.

struct Weights {
  const void* panels;  // [outputs / PANEL, inputs, PANEL], padded with zeros
  const float *scale, *bias;  // [outputs], padded likewise
  const int32_t* zero_sums;  // [outputs] what the zero point of unsigned inputs adds, or null
  int64_t inputs, outputs, type;  // The types are float32, float16, bfloat16, FourBytes and TwoBytes, from 0.
};

struct Product {
  const Weights& w;
  const float *x, *residual;
  const float* row_terms;  // [rows, 2] the scale and the offset of each rounded row, or null
  const int32_t* nonzero;  // [rows, 1 + inputs] how many of each row's inputs are not zero, and which; or null
  float* y;
  int64_t rows, relu;
};

// The columns from `left` to `right`, and the inputs from `first` to `stop` that are added to them.
struct Block {
  int64_t left, right, first, stop;
};

// Fetches the next block from memory while one is multiplied. Its panels take turns, since memory serves several
// streams half again as fast as one.
struct Ahead {
  const char* next;
  int64_t panels, stride;  // The panels lie this many bytes apart.
  int64_t step, due = 0, fetched = 0;  // in 256ths of a byte of each panel

  void advance(int64_t steps) {
    for (due += steps * step; fetched < due; fetched += 64 * 256)
      for (int64_t i = 0; i < panels; i++) __builtin_prefetch(next + i * stride + (fetched >> 8), 0, 2);
  }
};

static inline void fetch_output(const Product& p, int64_t row, int64_t column) {
  __builtin_prefetch(p.y + row * p.w.outputs + column, 1);
  if (p.residual) __builtin_prefetch(p.residual + row * p.w.outputs + column);
}

typedef float Sums[TILE_ROWS][PANEL];

// Between two blocks of inputs, the sums so far wait in y.
__attribute__((noinline)) static void read_sums(const Product& p, int64_t row, int64_t column, int64_t rows,
                                                Sums sums) {
  const int64_t columns = smaller(PANEL, p.w.outputs - column);
  for (int64_t r = 0; r < rows; r++) {
    const float* y = p.y + (row + r) * p.w.outputs + column;
    for (int64_t c = 0; c < PANEL; c += LANES) store(sums[r] + c, columns == PANEL ? load(y + c) : Vector{});
    if (columns < PANEL) memcpy(sums[r], y, columns * sizeof(float));
  }
}

__attribute__((noinline)) static void write_sums(const Product p, int64_t row, int64_t column, int64_t rows, Sums sums,
                                                 bool is_whole) {
  const Weights w = p.w;
  const int64_t columns = smaller(PANEL, w.outputs - column);
  for (int64_t r = 0; r < rows; r++) {
    const int64_t at = (row + r) * w.outputs + column;
    UNROLLED for (int64_t c = 0; c < PANEL; c += LANES) {
      Vector value = load(sums[r] + c), bias = load(w.bias + column + c);
      if (is_whole && p.row_terms) {
        const Integers zero = w.zero_sums ? *(const Integers*)(w.zero_sums + column + c) : Integers{};
        value = convert<Vector>((Integers)value - zero) * p.row_terms[2 * (row + r)];
        bias += p.row_terms[2 * (row + r) + 1];
      }
      if (is_whole) value = value * load(w.scale + column + c) + bias;
      if (is_whole && p.relu) value = larger(Vector{}, value);  // A NaN stays.
      if (is_whole && p.residual && columns == PANEL) value += load(p.residual + at + c);
      store(columns == PANEL ? p.y + at + c : sums[r] + c, value);
    }
    if (columns == PANEL) continue;
    for (int64_t c = 0; is_whole && p.residual && c < columns; c++) sums[r][c] += p.residual[at + c];
    memcpy(p.y + at, sums[r], columns * sizeof(float));
  }
}

// Up to ROWS rows from `row`, times a block whose panels lie `stride` apart and begin at its first input.
// Each sum runs over the inputs in order, so no row affects another.
template <int ROWS, typename Weight>
static void multiply_rows(const Product& p, int64_t row, const Block block, const Weight* panels, int64_t stride,
                          Ahead& shared_ahead) {
  if constexpr (ROWS > 1)
    if (p.rows - row < ROWS) return multiply_rows<ROWS - 1>(p, row, block, panels, stride, shared_ahead);
  // Few rows take several panels at once, so that there are enough sums to hide the latency of each.
  constexpr int WIDE = 4 * ROWS <= TILE_ROWS ? 4 : 2 * ROWS <= TILE_ROWS ? 2 : 1;
  const int64_t inputs = p.w.inputs, depth = block.stop - block.first;
  const float* x = p.x + row * inputs + block.first;
  Ahead ahead = shared_ahead;
  for (int64_t column = block.left; column < block.right; column += WIDE * PANEL, panels += WIDE * stride) {
    const int64_t count = smaller(WIDE, (block.right - column) / PANEL);
    alignas(64) Sums stored[WIDE];
    Vector sums[WIDE][ROWS][TILE_VECTORS];
    const Weight* panel[WIDE];
    UNROLLED for (int i = 0; i < WIDE; i++) {
      const int64_t real = smaller(i, count - 1);  // Past the block's end, the last panel is repeated and dropped.
      panel[i] = panels + real * stride;
      __builtin_prefetch(p.w.scale + column + i * PANEL);
      __builtin_prefetch(p.w.bias + column + i * PANEL);
      if (block.first) read_sums(p, row, column + real * PANEL, ROWS, stored[i]);
      UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
          fetch_output(p, row + r, column + i * PANEL + v * LANES);
          sums[i][r][v] = block.first ? load(stored[i][r] + v * LANES) : Vector{};
        }
    }
    for (int64_t k = 0; k < depth;) {
      const int64_t stop = smaller(depth, k + 16);
      ahead.advance((stop - k) * count);
      for (; k < stop; k++)
        UNROLLED for (int i = 0; i < WIDE; i++) {
          const Weight* weights = panel[i] + k * PANEL;
          for (size_t byte = 0; WIDE == 1 && byte < sizeof(Weight) * PANEL; byte += 64)
            __builtin_prefetch((char*)weights + 1024 + byte);
          UNROLLED for (int cell = 0; cell < ROWS * TILE_VECTORS; cell++) {
            // The inner of the two loops is over what there is less of, since that stays in the registers.
            const int r = WIDE > 1 ? cell % ROWS : cell / TILE_VECTORS;
            const int v = WIDE > 1 ? cell / ROWS : cell % TILE_VECTORS;
            sums[i][r][v] = multiply_add(sums[i][r][v], x + r * inputs + k, load(weights + v * LANES), weights);
          }
        }
    }
    UNROLLED for (int i = 0; i < WIDE; i++)
      UNROLLED for (int r = 0; r < ROWS; r++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) store(stored[i][r] + v * LANES, sums[i][r][v]);
    for (int i = 0; i < count; i++) write_sums(p, row, column + i * PANEL, ROWS, stored[i], block.stop == inputs);
  }
  shared_ahead = ahead;
}

constexpr int64_t MANY_ROWS = 48;  // From here on, reading the weights is a small part of a product.

// After a ReLU most inputs are zero. Leaving them out changes no bit of a sum, so long as the weights are finite.
static void list_nonzero(const float* x, int64_t rows, int64_t width, int32_t* nonzero) {
#pragma omp for nowait
  for (int64_t row = 0; row < rows; row++) {
    const float* in = x + row * width;
    int32_t *list = nonzero + row * (1 + width), count = 0;
    int64_t k = 0;
    for (; k + 32 <= width; k += 32) {
      uint32_t lanes = 0;
      UNROLLED for (int i = 0; i < 32; i += LANES) lanes |= lanes_where(load(in + k + i) != 0) << i;
      for (; lanes; lanes &= lanes - 1) list[++count] = k + __builtin_ctz(lanes);
    }
    for (; k < width; k++)
      if (in[k] != 0) list[++count] = k;
    list[0] = count;
  }
}

// One row at a time, by its nonzero inputs. Returns false, having done nothing, if they are too many for that to pay.
template <typename Weight>
static bool multiply_sparse(const Product& p, int64_t start, int64_t end) {
  constexpr int WIDE = 4;
  const int64_t inputs = p.w.inputs, stride = inputs * PANEL, bytes = stride * sizeof(Weight);
  int64_t listed = 0;
  for (int64_t row = 0; row < p.rows; row++) listed += p.nonzero[row * (1 + inputs)];
  if ((p.rows < MANY_ROWS ? 8 : 4) * listed > p.rows * inputs) return false;
  const bool reads_most = listed > inputs;  // Then it is quicker to fetch all weights in order.
  for (int64_t column = start; column < end; column += WIDE * PANEL) {
    const int64_t count = smaller(WIDE, (end - column) / PANEL);
    const Weight* panels = (const Weight*)p.w.panels + column * inputs;
    Ahead ahead = {(char*)(panels + WIDE * stride), smaller(WIDE, (end - column) / PANEL - WIDE), bytes,
                   reads_most ? 256 * bytes / listed : 0};
    for (int64_t row = 0; row < p.rows; row++) {
      const int32_t* list = p.nonzero + row * (1 + inputs);
      Vector sums[WIDE][TILE_VECTORS] = {};
      ahead.advance(list[0]);
      for (int64_t c = 0; c < WIDE * PANEL; c += LANES) fetch_output(p, row, column + c);
      for (int32_t place = 1; place <= list[0]; place++) {
        const int64_t k = list[place];
        UNROLLED for (int i = 0; i < WIDE; i++)
          UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
            const Weight* weights = panels + smaller(i, count - 1) * stride + k * PANEL + v * LANES;
            sums[i][v] = multiply_add(sums[i][v], p.x + row * inputs + k, load(weights), weights);
          }
      }
      alignas(64) float stored[WIDE][PANEL];
      UNROLLED for (int i = 0; i < WIDE; i++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) store(stored[i] + v * LANES, sums[i][v]);
      for (int i = 0; i < count; i++) write_sums(p, row, column + i * PANEL, 1, stored + i, true);
    }
  }
  return true;
}

// The rows pass by a block of weights that stays in the CPU's second cache. Few rows are bound by reading the
// weights, and take narrower blocks, since nothing fetches the first one ahead.
constexpr int64_t BLOCK_INPUTS = 512;

template <typename Weight>
static void multiply(const Product& p, int64_t start, int64_t end) {
  if (p.nonzero && multiply_sparse<Weight>(p, start, end)) return;
  const bool is_many = p.rows >= MANY_ROWS;
  const int64_t inputs = p.w.inputs, tiles = (p.rows + TILE_ROWS - 1) / TILE_ROWS, stride = inputs * PANEL;
  const int64_t width = is_many ? BLOCK_COLUMNS : 4 * PANEL, most = is_many ? BLOCK_INPUTS : 16384 / PANEL;
  const int64_t parts = (inputs + most - 1) / most, depth = (inputs + parts - 1) / parts;
  // Many rows turn a block of 16-bit weights into float32 once. Without memory for that, each tile does it.
  const bool widens = is_many && sizeof(Weight) == 2 && !p.row_terms;
  float* widened = widens ? (float*)aligned_alloc(64, BLOCK_COLUMNS * BLOCK_INPUTS * sizeof(float)) : nullptr;
  for (int64_t left = start; left < end; left += width)
    for (int64_t first = 0; first < inputs; first += depth) {
      const Block block = {left, smaller(end, left + width), first, smaller(inputs, first + depth)};
      const int64_t count = (block.right - left) / PANEL, size = (block.stop - first) * PANEL;
      const Weight* panels = (const Weight*)p.w.panels + left * inputs + first * PANEL;
      const bool goes_on = block.stop < inputs;
      Ahead ahead = {(char*)(goes_on ? panels + size : panels - first * PANEL + width * inputs),
                     goes_on ? count : smaller(width, end - block.right) / PANEL, stride * (int64_t)sizeof(Weight),
                     256 * PANEL * (int64_t)sizeof(Weight) / (tiles * count) + 1};
      for (int64_t i = 0; widened && i < count; i++)
        for (int64_t at = 0; at < size; at += LANES) store(widened + i * size + at, load(panels + i * stride + at));
      for (int64_t row = 0; row < p.rows; row += TILE_ROWS)
        if (widened) multiply_rows<TILE_ROWS>(p, row, block, widened, size, ahead);
        else multiply_rows<TILE_ROWS>(p, row, block, panels, stride, ahead);
    }
  free(widened);
}

static void linear(const Weights* w, const float* x, const float* row_terms, const int32_t* nonzero, int64_t rows,
                   const float* residual, int64_t relu, float* y) {
  const int64_t panels = (w->outputs + PANEL - 1) / PANEL, thread = omp_get_thread_num(), count = omp_get_num_threads();
  int64_t start = panels * thread / count * PANEL, end = panels * (thread + 1) / count * PANEL;
  Product p = {*w, x, residual, row_terms, nonzero, y, rows, relu};
  // Threads share out the columns, unless there are too few panels for even shares, and enough rows.
  if (panels % count && panels < 12 * count && rows >= MANY_ROWS * count) {
    const int64_t first = rows * thread / count;
    p.rows = rows * (thread + 1) / count - first;
    p.x += first * w->inputs;
    p.y += first * w->outputs;
    if (residual) p.residual += first * w->outputs;
    if (row_terms) p.row_terms += 2 * first;
    if (nonzero) p.nonzero += first * (1 + w->inputs);
    start = 0, end = panels * PANEL;
  }
  if (!p.rows) return;
  if (w->type == 0) multiply<float>(p, start, end);
  if (w->type == 1) multiply<Float16>(p, start, end);
  if (w->type == 2) multiply<BFloat16>(p, start, end);
#if INT8_SUM_BITS
  if (w->type == 3) multiply<FourBytes>(p, start, end);
#endif
#if HAS_INT16
  if (w->type == 4) multiply<TwoBytes>(p, start, end);
#endif
}

// Each row of x [rows, width] is multiplied by `balance`, and rounded with a scale of its own, to the inputs that `w`
// takes. Its product with `mean` stays in float32, as an offset for all outputs.
static void round_rows(const Weights* w, const float* balance, const float* mean, const float* x, int64_t rows,
                       int64_t width, float* rounded, float* row_terms) {
#pragma omp for nowait
  for (int64_t row = 0; row < rows; row++) {
    const float* __restrict in = x + row * width;
    float largest = 1e-20f, total = 0, offset = 0;  // A NaN reaches the outputs through the offset.
#pragma omp simd reduction(max : largest) reduction(+ : total, offset)
    for (int64_t i = 0; i < width; i++) {
      const float size = fabsf(in[i] * balance[i]);
      largest = size > largest ? size : largest;
      total += size;
      offset += in[i] * mean[i];
    }
    // With 16 bits, the steps are also few enough that no sum can overflow.
    const float scale = w->type == 3 ? largest / 127 : fmaxf(largest / 32000, total / 0x1p24f), steps = 1 / scale;
    uint8_t* __restrict bytes = (uint8_t*)(rounded + row * w->inputs);
    int16_t* __restrict shorts = (int16_t*)bytes;
    if (w->type == 3) for (int64_t i = 0; i < width; i++) bytes[i] = (int32_t)(in[i] * balance[i] * steps + 128.5f);
    else for (int64_t i = 0; i < width; i++) shorts[i] = (int32_t)(in[i] * balance[i] * steps + 32768.5f) - 32768;
    row_terms[2 * row] = scale;
    row_terms[2 * row + 1] = offset;
  }
}
