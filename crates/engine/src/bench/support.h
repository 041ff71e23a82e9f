// Fills and compares buffers, compiled as CUDA or as C. It needs no header, since NVRTC has none.
typedef unsigned long long u64;
typedef long long i64;
typedef unsigned u32;

// `count` elements at `data`, each of `size` bytes in `format`. A routine that reports adds to
// result[0], and keeps in result[1] the complement of the first index that it counted.
typedef struct {
    u64 data, other, result, count, a, b, seed;
    double x, y;
    u32 mode, size, format;
} Task;
enum { UNSIGNED, SIGNED, BOOLEAN, F16, BF16, F32, F64, F8E4M3, F8E5M2 };

#ifdef __CUDACC__
#define ROUTINE extern "C" __global__ void
#define HELPER static __device__ __forceinline__
#define ROLLED _Pragma("unroll 1")
#define BELOW(i, end) \
    ROLLED for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < (end); i += (u64)gridDim.x * blockDim.x)
HELPER void report(Task t, u64 sum, u64 first) {
    for (int lane = 16; lane; lane /= 2) {
        const u64 other = __shfl_down_sync(~0u, first, lane);
        first = other > first ? other : first;
        sum += __shfl_down_sync(~0u, sum, lane);
    }
    if (threadIdx.x % 32) return;
    if (sum) atomicAdd((u64*)t.result, sum);
    if (first) atomicMax((u64*)t.result + 1, first);
}
#else
#define ROUTINE __attribute__((visibility("default"))) void
#define HELPER static inline
#define ROLLED
#define BELOW(i, end) for (u64 i = 0; i < (end); i++)
HELPER void report(Task t, u64 sum, u64 first) {
    ((u64*)t.result)[0] += sum;
    ((u64*)t.result)[1] = first;
}
#endif
#define EACH(i) BELOW(i, t.count)

HELPER u64 load(u64 data, u64 i, u32 size) {
    return size == 4 ? ((u32*)data)[i] : size == 2 ? ((unsigned short*)data)[i]
         : size == 8 ? ((u64*)data)[i] : ((unsigned char*)data)[i];
}

HELPER void store(u64 data, u64 i, u32 size, u64 bits) {
    if (size == 4) ((u32*)data)[i] = bits;
    else if (size == 2) ((unsigned short*)data)[i] = bits;
    else if (size == 8) ((u64*)data)[i] = bits;
    else ((unsigned char*)data)[i] = bits;
}

HELPER u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}

typedef union { float value; u32 bits; } Single;
typedef union { double value; u64 bits; } Double;

// Scaling by 2^112 turns half precision's exponent bias into single's, subnormals included.
#define HALF_SCALE 5192296858534827628530496329220096.0f
// Scaling by 2^120 does the same for E4M3, which has no infinity. E5M2 is half of a half.
#define E4M3_SCALE (HALF_SCALE * 256)

HELPER double decode(u64 bits, u32 format) {
    Single s;
    Double d;
    if (format == F64) return d.bits = bits, d.value;
    if (format == F8E4M3) {
        s.bits = (bits & 0x7f) == 0x7f ? 0x7fc00000 : (bits & 0x80) << 24 | (bits & 0x7f) << 20;
        return s.value * E4M3_SCALE;
    }
    if (format == F8E5M2) bits <<= 8, format = F16;
    if (format != F16) return s.bits = format == BF16 ? bits << 16 : bits, s.value;
    s.bits = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00) return s.bits |= 0x7f800000, s.value;
    return s.value * HALF_SCALE;
}

// Rounds the narrow formats towards zero.
HELPER u64 encode(double value, u32 format) {
    Single s;
    Double d;
    if (format == F64) return d.value = value, d.bits;
    s.value = value;
    if (format == F32 || format == BF16) return format == BF16 ? s.bits >> 16 : s.bits;
    if (format == F8E4M3) {
        s.value *= 1 / E4M3_SCALE;
        u32 size = (s.bits & 0x7fffffff) >> 20;
        return (s.bits >> 24 & 0x80) | (size < 0x7f ? size : 0x7f);
    }
    s.value *= 1 / HALF_SCALE;
    u32 rest = (s.bits & 0x7fffffff) >> 13;
    u32 half = (s.bits >> 16 & 0x8000) | (rest < 0x7c00 ? rest : 0x7c00);
    return format == F8E5M2 ? half >> 8 : half;
}

HELPER i64 extend(u64 bits, u32 size) { return (i64)(bits << (64 - 8 * size)) >> (64 - 8 * size); }

// CONSTANT: the bits `a`. UNIFORM: floats in [x, y), or integers from `a`, `b` of them (0: all).
// AVOIDING: the bits `a`, but their complement where `other` holds them.
// GATHER: runs of `b` elements, which lie every `a` bytes from `other`. SCATTER: copies to those.
enum { CONSTANT, UNIFORM, AVOIDING, GATHER, SCATTER };
ROUTINE tuner_fill(Task t) {
    EACH(i) {
        u64 bits = t.a;
        if (t.mode == UNIFORM) {
            u64 random = mix(t.seed + (i + 1) * 0x9e3779b97f4a7c15ull);
            // 24 bits, so that no value rounds up to the bound in single precision.
            if (t.format >= F16) bits = encode(t.x + (t.y - t.x) * (double)(u32)(random >> 40) * (1.0 / 16777216), t.format);
            else bits += t.b ? random % t.b : random;
        } else if (t.mode == AVOIDING && load(t.other, i, t.size) == bits) {
            bits = ~bits;
        } else if (t.mode >= GATHER) {
            u64 run = t.other + i / t.b * t.a;
            if (t.mode == SCATTER) store(run, i % t.b, t.size, load(t.data, i, t.size));
            bits = load(run, i % t.b, t.size);
        }
        store(t.data, i, t.size, bits);
    }
}

#ifdef WITHOUT_EVALUATOR
// A kernel with no expression in a `fill` never calls this. It is here to be found, and always fails.
ROUTINE tuner_evaluate(Task t) { report(t, 1, ~0ull); }
#else
// In the order of `Unary` and `Binary`.
enum {
    LITERAL, INDEX, SELECT, NEG, NOT, BIT_NOT, NEXT_POW2, ADD, SUB, MUL, DIV, REM, SHL, SHR, BIT_AND,
    BIT_OR, BIT_XOR, EQ, NE, LT, LE, GT, GE, AND, OR, MIN, MAX, CEIL_DIV
};
#define LEAST (-0x7fffffffffffffffll - 1)

// One operation of `Int`. Sets `*failed` where that has no value.
HELPER i64 operate(i64 op, i64 a, i64 b, int* failed) {
    i64 r;
    switch (op) {
    case NEG: return *failed |= a == LEAST, -(u64)a;
    case NOT: return !a;
    case BIT_NOT: return ~a;
    case NEXT_POW2:
        if (a > 1ll << 62) return *failed = 1;
        for (r = 1; r < a;) r *= 2;
        return r;
    case ADD: return r = (u64)a + b, *failed |= ((a ^ r) & (b ^ r)) < 0, r;
    case SUB: return r = (u64)a - b, *failed |= ((a ^ b) & (a ^ r)) < 0, r;
    case MUL:
        r = (u64)a * b;
        if (((u64)a | b) >> 31) *failed |= a == -1 ? b == LEAST : a && r / a != b;
        return r;
    case DIV: case REM: case CEIL_DIV:
        if (!b || (a == LEAST && b == -1)) return *failed = 1;
        r = a / b;
        return op == DIV ? r : op == REM ? a - r * b : r + (a != r * b && (a < 0) == (b < 0));
    case SHL: case SHR:
        if ((u64)b > 63) return *failed = 1;
        if (op == SHR) return a >> b;
        return r = (u64)a << b, *failed |= r >> b != a, r;
    case BIT_AND: return a & b;
    case BIT_OR: return a | b;
    case BIT_XOR: return a ^ b;
    case EQ: return a == b;
    case NE: return a != b;
    case LT: return a < b;
    case LE: return a <= b;
    case GT: return a > b;
    case GE: return a >= b;
    case AND: return a && b;
    case OR: return a || b;
    case MIN: return a < b ? a : b;
    default: return a > b ? a : b;
    }
}

// Fills from the postfix program at `other`: `a` pairs of an operation and a literal, which need at
// most 64 values at once. Counts the elements that have no value, or one that does not fit.
ROUTINE tuner_evaluate(Task t) {
    const i64* program = (const i64*)t.other;
    u64 sum = 0, first = 0;
    EACH(i) {
        i64 values[64];
        int failed[64], top = -1;
        for (u64 step = 0; step < t.a; step++) {
            i64 op = program[2 * step];
            if (op <= INDEX) {
                values[++top] = op == INDEX ? (i64)i : program[2 * step + 1];
                failed[top] = 0;
            } else if (op == SELECT) {
                top -= 2;
                int taken = top + (values[top] ? 1 : 2);
                values[top] = values[taken];
                failed[top] |= failed[taken];
            } else {
                int right = top;
                top -= op >= ADD;
                if (!(op == AND && !values[top]) && !(op == OR && values[top])) failed[top] |= failed[right];
                values[top] = operate(op, values[top], values[right], &failed[top]);
            }
        }
        i64 value = values[0];
        int fits = t.format >= F16 ? 1 : t.format == SIGNED ? extend(value, t.size) == value
                 : t.format == BOOLEAN ? (u64)value < 2 : value >= 0 && !((u64)value >> 4 * t.size >> 4 * t.size);
        if ((failed[0] || !fits) && !sum++) first = ~i;
        store(t.data, i, t.size, t.format >= F16 ? encode(value, t.format) : (u64)value);
    }
    report(t, sum, first);
}
#endif

typedef struct __attribute__((aligned(16))) { u64 low, high; } Pair;
HELPER u64 term(u64 bits, u64 i) { return mix(bits + i * 0x9e3779b97f4a7c15ull); }

// Reports a sum that depends on every element and its place. Most spans come as words of eight
// bytes. It reads those in pairs, and from the end, which after a run is still in the cache.
ROUTINE tuner_checksum(Task t) {
    const u64 pairs = t.size == 8 && t.data % 16 == 0 ? t.count / 2 : 0;
    u64 sum = 0;
    BELOW(step, pairs) {
        const u64 i = pairs - 1 - step;
        const Pair pair = ((Pair*)t.data)[i];
        sum += term(pair.low, 2 * i) + term(pair.high, 2 * i + 1);
    }
    BELOW(rest, t.count - 2 * pairs) sum += term(load(t.data, 2 * pairs + rest, t.size), 2 * pairs + rest);
    report(t, sum, 0);
}

HELPER double magnitude(double value) { return value < 0 ? -value : value; }

// Element `i` of `data`, without its sign. Poison, which is `a`, NaN and infinity count as zero.
HELPER double size_at(Task t, u64 i) {
    u64 bits = load(t.data, i, t.size);
    double value = t.format >= F16 ? decode(bits, t.format)
                 : t.format == SIGNED ? (double)extend(bits, t.size) : (double)bits;
    return bits != t.a && value - value == 0 ? magnitude(value) : 0;
}

// CLOSE: counts the elements that are further from `other`'s than y + x * |other's|. Where `other`
// holds its poison, `a`, the element may hold this run's poison, `b`.
// POISONED: counts those with the bits `a`. NONFINITE: counts the other NaNs, and infinities.
// NONZERO: counts those for which a zero would not be close.
enum { CLOSE, POISONED, NONFINITE, NONZERO };
HELPER int is_counted(Task t, u64 i) {
    u64 bits = load(t.data, i, t.size);
    if (t.mode == POISONED) return bits == t.a;
    if (t.mode == NONFINITE) {
        double value = decode(bits, t.format);
        return bits != t.a && value - value != 0;
    }
    if (t.mode == NONZERO) {
        double size = size_at(t, i);
        return size ? size > t.y + t.x * size : bits != t.a && bits << (65 - 8 * t.size);
    }
    u64 wanted = load(t.other, i, t.size);
    if (bits == wanted || (wanted == t.a && bits == t.b)) return 0;
    double distance, want;
    if (t.format >= F16) {
        double got = decode(bits, t.format);
        want = decode(wanted, t.format);
        if (got != got && want != want && bits != t.a && wanted != t.a) return 0;
        distance = got < want ? want - got : got - want;
    } else {
        int is_signed = t.format == SIGNED;
        if (is_signed) bits = extend(bits, t.size), wanted = extend(wanted, t.size);
        want = is_signed ? (double)(i64)wanted : (double)wanted;
        distance = (is_signed ? (i64)bits < (i64)wanted : bits < wanted) ? wanted - bits : bits - wanted;
    }
    return !(distance - distance == 0 && distance <= t.y + t.x * magnitude(want));
}

// It takes the elements of eight bytes at a time, since most of those are equal bit for bit.
// With a `seed`, it counts nothing if that is the sum in the result before its own.
ROUTINE tuner_compare(Task t) {
    if (t.seed && ((u64*)t.result)[-2] == t.seed) return;
    const u64 each = 8 / t.size, whole = t.mode == CLOSE && (t.data | t.other) % 8 == 0 ? t.count * t.size / 8 : 0;
    u64 sum = 0, first = 0;
    BELOW(word, (t.count * t.size + 7) / 8) {
        if (word < whole && ((u64*)t.data)[word] == ((u64*)t.other)[word]) continue;
        u64 i = word * each, end = i + each < t.count ? i + each : t.count;
        ROLLED for (; i < end; i++)
            if (is_counted(t, i) && !sum++) first = ~i;
    }
    report(t, sum, first);
}

// Measures floats. LARGEST: keeps in result[1] the bits of the largest size, as a double.
// FARTHEST: the same for the finite distances to `other`'s elements, each less x * |other's|.
// SAMPLE: writes to `other`, as doubles, the sizes of `count` elements spread over all `b`.
enum { LARGEST, FARTHEST, SAMPLE };
ROUTINE tuner_measure(Task t) {
    Double most;
    most.value = 0;
    EACH(i) {
        double size = 0;
        if (t.mode == SAMPLE) {
            u64 stride = t.b / t.count;
            ((double*)t.other)[i] = size_at(t, i * t.b / t.count + mix(i) % stride);
        } else if (t.mode == LARGEST) {
            size = size_at(t, i);
        } else {
            double want = decode(load(t.other, i, t.size), t.format);
            size = magnitude(decode(load(t.data, i, t.size), t.format) - want) - t.x * magnitude(want);
        }
        if (size - size == 0 && size > most.value) most.value = size;
    }
    report(t, 0, most.bits);
}
