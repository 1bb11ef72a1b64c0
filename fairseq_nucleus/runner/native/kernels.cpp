// The CPU's kernels. They use no header of torch's, so they build in seconds and serve any torch. Each has a PyTorch
// twin, as its test. All threads of one parallel region enter a kernel, and share out its work.

#include <utility>

#include "vectors.cpp"

#include "attention.cpp"
#include "logits.cpp"
#include "products.cpp"
#include "rows.cpp"

template <typename Argument>
static Argument argument_in(int64_t word) {
  static_assert(sizeof(Argument) == sizeof word);
  Argument argument;
  memcpy(&argument, &word, sizeof word);
  return argument;
}

template <typename... Arguments, size_t... PLACES>
static void call(void (*kernel)(Arguments...), const int64_t* words, std::index_sequence<PLACES...>) {
  kernel(argument_in<Arguments>(words[PLACES])...);
}

// A kernel's entry takes its arguments as a list of words, and returns how many that was.
template <typename... Arguments>
static int64_t call(void (*kernel)(Arguments...), const int64_t* words) {
  call(kernel, words, std::index_sequence_for<Arguments...>{});
  return sizeof...(Arguments);
}
#define ENTRY(kernel) extern "C" int64_t kernel##_entry(const int64_t* words) { return call(kernel, words); }

ENTRY(activate)
ENTRY(attend)
ENTRY(exact_logits)
ENTRY(linear)
ENTRY(list_nonzero)
ENTRY(log_softmax)
ENTRY(norm)
ENTRY(rotate)
ENTRY(round_rows)
ENTRY(settle)
ENTRY(store_newest)
ENTRY(top_k)

// The `words` are calls, one after another: the address of an entry, and then its arguments.
extern "C" void run(const int64_t* words, int64_t count, int64_t threads) {
#pragma omp parallel num_threads(threads) if (threads > 1)
  for (int64_t at = 0; at < count;) {
    at += 1 + argument_in<int64_t (*)(const int64_t*)>(words[at])(words + at + 1);
    if (at < count && threads > 1) {
#pragma omp barrier
    }
  }
}

extern "C" int64_t lanes() { return LANES; }
extern "C" int64_t panel_width() { return PANEL; }
extern "C" int64_t int8_sum_bits() { return INT8_SUM_BITS; }
extern "C" int64_t has_int16() { return HAS_INT16; }
