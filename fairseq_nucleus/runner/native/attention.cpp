// Attention of one query a row, to keys and values that stay where they are.

struct Keys {
  const int32_t* lengths;  // [rows]
  const int32_t* slots;  // [rows, longest], or null if a row's keys are its tokens 0, 1, 2, ...
  const int64_t* starts;  // [rows] where its keys begin in the table, or null
  const float* bias;  // [heads, bias_stride] what the newest key adds to its score. Older keys' come before it.
  int64_t rows, longest, heads, key_heads, size, slot_stride, head_stride, values_offset, bias_stride;
  int64_t window;  // Only this many of the newest keys count.
  double cap;  // Unless it is 0, a score becomes cap * tanh(score / cap), before the bias.
};

// Where a row's token has the key of its first head.
static inline int64_t place_of(const Keys& keys, int64_t row, int64_t token) {
  const int64_t slot = keys.slots ? keys.slots[row * keys.longest + token] : token;
  return (keys.starts ? keys.starts[row] : 0) + slot * keys.slot_stride;
}

static inline Vector soft_capped(Vector x, float cap) {
  const Vector small = exp_of((x > 0 ? -x : x) * (2 / cap)), size = cap * (1 - small) / (1 + small);
  return x > 0 ? size : -size;
}

// The keys come a block at a time. Whenever a better score turns up, the sums so far are scaled down to match.
// The head's size is a multiple of VECTORS vectors.
template <int VECTORS>
static void attend_head(const Keys keys, int64_t row, int64_t head, const float* query, const float* table, float* y) {
  constexpr int64_t BLOCK_KEYS = 128, LINE = 16;
  const int64_t length = keys.lengths[row], sharing = keys.heads / keys.key_heads;
  const bool fetches_next_head = (head + 1) % sharing == 0 && head + 1 < keys.heads;
  table += head / sharing * keys.head_stride;
  float best = -INFINITY, total = 0, scores[BLOCK_KEYS + LANES];
  const float* values[BLOCK_KEYS];
  memset(y, 0, keys.size * sizeof(float));
  for (int64_t first = length - smaller(length, keys.window); first < length; first += BLOCK_KEYS) {
    const int64_t count = smaller(BLOCK_KEYS, length - first);
    for (int64_t t = 0; t < count; t++) {
      const float* key = table + place_of(keys, row, first + t);
      values[t] = key + keys.values_offset;
      Vector products = {};
      for (int64_t i = 0; i < keys.size; i += VECTORS * LANES) {
        UNROLLED for (int v = 0; v < VECTORS; v++) products += load(query + i + v * LANES) * load(key + i + v * LANES);
        if (fetches_next_head) UNROLLED for (int64_t at = 0; at < VECTORS * LANES; at += LINE) {
          __builtin_prefetch(key + keys.head_stride + i + at, 0, 2);
          __builtin_prefetch(values[t] + keys.head_stride + i + at, 0, 2);
        }
      }
      scores[t] = sum_of(products);
    }
    for (int64_t t = 0; keys.cap && t < count; t += LANES) store(scores + t, soft_capped(load(scores + t), keys.cap));
    for (int64_t t = 0; keys.bias && t < count; t++)
      scores[t] += keys.bias[head * keys.bias_stride + first + t + 1 - length];
    store(scores + count, Vector{} - INFINITY);
    Vector highest = Vector{} + best, totals = {};
    for (int64_t t = 0; t < count; t += LANES) highest = larger(load(scores + t), highest);
    const float fade = total ? expf(best - largest_of(highest)) : 0;
    best = largest_of(highest);
    for (int64_t t = 0; t < count; t += LANES) {
      store(scores + t, exp_of(load(scores + t) - best));
      totals += load(scores + t);
    }
    total = total * fade + sum_of(totals);
    const float scale = first + count == length ? 1 / total : 1;
    for (int64_t i = 0; i < keys.size; i += VECTORS * LANES) {
      Vector sums[VECTORS];
      UNROLLED for (int v = 0; v < VECTORS; v++) sums[v] = load(y + i + v * LANES) * fade;
      for (int64_t t = 0; t < count; t++)
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[v] += scores[t] * load(values[t] + i + v * LANES);
      UNROLLED for (int v = 0; v < VECTORS; v++) store(y + i + v * LANES, sums[v] * scale);
    }
  }
}

// `queries` is [rows, heads, size], with rows `stride` apart.
static void attend(const Keys* keys, const float* queries, int64_t stride, const float* table, float* y) {
  const int64_t rows = keys->rows, heads = keys->heads, size = keys->size, threads = omp_get_num_threads();
  const auto kernel = size % 64 == 0   ? attend_head<64 / LANES>
                      : size % 32 == 0 ? attend_head<32 / LANES>
                                       : attend_head<1>;
  // Neighbouring rows share most of their keys, so they read one head after the other while it is in the CPU's cache.
  // A thread takes neighbouring heads, since each fetches the next one's keys from memory.
  const int64_t together = 8, heads_at_once = rows > 2 * together * threads ? heads : (heads + threads - 1) / threads;
#pragma omp for collapse(2) schedule(dynamic, heads_at_once) nowait
  for (int64_t first = 0; first < rows; first += together)
    for (int64_t head = 0; head < heads; head++)
      for (int64_t row = first; row < smaller(rows, first + together); row++)
        kernel(*keys, row, head, queries + row * stride + head * size, table, y + (row * heads + head) * size);
}

// Puts each row's newest keys and values in their place. x is [rows, 2, key heads, size], with rows `stride` apart.
static void store_newest(const Keys* keys, const float* x, int64_t stride, float* table) {
#pragma omp for nowait
  for (int64_t row = 0; row < keys->rows; row++) {
    float* newest = table + place_of(*keys, row, keys->lengths[row] - 1);
    for (int64_t part = 0; part < 2; part++)
      for (int64_t head = 0; head < keys->key_heads; head++)
        memcpy(newest + part * keys->values_offset + head * keys->head_stride,
               x + row * stride + (part * keys->key_heads + head) * keys->size, keys->size * sizeof(float));
  }
}
