// What NVRTC gets in place of the system's headers, of which it has none. A line that starts with
// three slashes names the headers that the text below it stands for.
//
// Types and values are those of libcu++, which a file may include as well. Whatever is missing here
// makes the compile fail, and the file then goes to nvcc. But `#if` takes a missing macro for 0.

/// tuner_implicit.h
// nvcc declares these in every file, through the headers that it includes by itself.
#include <tuner_std/stdint.h>
#include <tuner_std/limits.h>
#include <tuner_std/math.h>
#include <tuner_std/sys/types.h>
#define __extension__
#ifndef __BYTE_ORDER__
#define __ORDER_LITTLE_ENDIAN__ 1234
#define __ORDER_BIG_ENDIAN__ 4321
#define __BYTE_ORDER__ __ORDER_LITTLE_ENDIAN__
#endif

/// stdint.h cstdint inttypes.h cinttypes
#include <tuner_std/stddef.h>
typedef signed char int8_t, int_least8_t;
typedef short int16_t, int_least16_t;
typedef int int32_t, int_least32_t;
typedef long long int64_t, int_least64_t, intptr_t, intmax_t;
typedef unsigned char uint8_t, uint_least8_t;
typedef unsigned short uint16_t, uint_least16_t;
typedef unsigned int uint32_t, uint_least32_t;
typedef unsigned long long uint64_t, uint_least64_t, uintptr_t, uintmax_t;
namespace std {
using ::int8_t; using ::int16_t; using ::int32_t; using ::int64_t; using ::intptr_t; using ::intmax_t;
using ::uint8_t; using ::uint16_t; using ::uint32_t; using ::uint64_t; using ::uintptr_t; using ::uintmax_t;
}
#ifndef INT8_MAX
#define INT8_MIN (-128)
#define INT8_MAX 127
#define UINT8_MAX 255
#define INT16_MIN (-32768)
#define INT16_MAX 32767
#define UINT16_MAX 65535
#define INT32_MIN (-2147483647 - 1)
#define INT32_MAX 2147483647
#define UINT32_MAX 4294967295U
#define INT64_MIN (-9223372036854775807LL - 1)
#define INT64_MAX 9223372036854775807LL
#define UINT64_MAX 18446744073709551615ULL
#endif
#ifndef SIZE_MAX
#define SIZE_MAX UINT64_MAX
#endif
#ifndef INTPTR_MAX
#define INTPTR_MIN INT64_MIN
#define INTPTR_MAX INT64_MAX
#define UINTPTR_MAX UINT64_MAX
#endif
#ifndef INTMAX_MAX
#define INTMAX_MIN INT64_MIN
#define INTMAX_MAX INT64_MAX
#define UINTMAX_MAX UINT64_MAX
#endif
#ifndef PTRDIFF_MAX
#define PTRDIFF_MIN INT64_MIN
#define PTRDIFF_MAX INT64_MAX
#endif
#ifndef INT64_C
#define INT32_C(value) value
#define UINT32_C(value) value##U
#define INT64_C(value) value##LL
#define UINT64_C(value) value##ULL
#endif

/// stddef.h cstddef
namespace std {
using ::size_t; using ::ptrdiff_t;
typedef decltype(nullptr) nullptr_t;
}
#ifndef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#endif

/// sys/types.h
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef long ssize_t;

/// limits.h climits
#ifndef INT_MAX
#define CHAR_BIT 8
#define SCHAR_MIN (-128)
#define SCHAR_MAX 127
#define UCHAR_MAX 255
#define SHRT_MIN (-32768)
#define SHRT_MAX 32767
#define USHRT_MAX 65535
#define INT_MIN (-2147483647 - 1)
#define INT_MAX 2147483647
#define UINT_MAX 4294967295U
#define LONG_MIN (-LONG_MAX - 1)
#ifdef __LP64__
#define LONG_MAX 9223372036854775807L
#else
#define LONG_MAX 2147483647L
#endif
#define ULONG_MAX (LONG_MAX * 2UL + 1UL)
#define LLONG_MIN (-9223372036854775807LL - 1)
#define LLONG_MAX 9223372036854775807LL
#define ULLONG_MAX 18446744073709551615ULL
#endif

/// float.h cfloat
#ifndef FLT_MAX
#define FLT_RADIX 2
#define FLT_MANT_DIG 24
#define FLT_DIG 6
#define FLT_MIN_EXP (-125)
#define FLT_MAX_EXP 128
#define FLT_MAX 3.40282346638528859812e+38F
#define FLT_MIN 1.17549435082228750797e-38F
#define FLT_EPSILON 1.1920928955078125e-7F
#define DBL_MANT_DIG 53
#define DBL_DIG 15
#define DBL_MIN_EXP (-1021)
#define DBL_MAX_EXP 1024
#define DBL_MAX 1.79769313486231570815e+308
#define DBL_MIN 2.22507385850720138309e-308
#define DBL_EPSILON 2.22044604925031308085e-16
#endif

/// math.h cmath
#include <tuner_std/stdlib.h>
// NVRTC has no `__builtin_huge_val` or `__builtin_nan`.
#ifndef INFINITY
#define INFINITY (__builtin_bit_cast(float, 0x7f800000))
#endif
#ifndef NAN
#define NAN (__builtin_bit_cast(float, 0x7fc00000))
#endif
#ifndef HUGE_VAL
#define HUGE_VALF (__builtin_bit_cast(float, 0x7f800000))
#define HUGE_VAL (__builtin_bit_cast(double, 0x7ff0000000000000LL))
#endif
#ifndef M_PI
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
#endif
#define TUNER_BOTH(name) using ::name; using ::name##f;
namespace std {
using ::isfinite; using ::isinf; using ::isnan; using ::signbit;
TUNER_BOTH(acos) TUNER_BOTH(acosh) TUNER_BOTH(asin) TUNER_BOTH(asinh) TUNER_BOTH(atan)
TUNER_BOTH(atan2) TUNER_BOTH(atanh) TUNER_BOTH(cbrt) TUNER_BOTH(ceil) TUNER_BOTH(copysign)
TUNER_BOTH(cos) TUNER_BOTH(cosh) TUNER_BOTH(erf) TUNER_BOTH(erfc) TUNER_BOTH(exp) TUNER_BOTH(exp2)
TUNER_BOTH(expm1) TUNER_BOTH(fabs) TUNER_BOTH(fdim) TUNER_BOTH(floor) TUNER_BOTH(fma)
TUNER_BOTH(fmax) TUNER_BOTH(fmin) TUNER_BOTH(fmod) TUNER_BOTH(frexp) TUNER_BOTH(hypot)
TUNER_BOTH(ilogb) TUNER_BOTH(ldexp) TUNER_BOTH(lgamma) TUNER_BOTH(llrint) TUNER_BOTH(llround)
TUNER_BOTH(log) TUNER_BOTH(log10) TUNER_BOTH(log1p) TUNER_BOTH(log2) TUNER_BOTH(logb)
TUNER_BOTH(lrint) TUNER_BOTH(lround) TUNER_BOTH(modf) TUNER_BOTH(nearbyint) TUNER_BOTH(nextafter)
TUNER_BOTH(pow) TUNER_BOTH(remainder) TUNER_BOTH(remquo) TUNER_BOTH(rint) TUNER_BOTH(round)
TUNER_BOTH(scalbn) TUNER_BOTH(sin) TUNER_BOTH(sinh) TUNER_BOTH(sqrt) TUNER_BOTH(tan)
TUNER_BOTH(tanh) TUNER_BOTH(tgamma) TUNER_BOTH(trunc)
}
#undef TUNER_BOTH

/// stdlib.h cstdlib
#include <tuner_std/stddef.h>
namespace std { using ::abs; using ::labs; using ::llabs; using ::malloc; using ::free; }

/// stdio.h cstdio
#include <tuner_std/stddef.h>
namespace std { using ::printf; }

/// string.h cstring memory.h
#include <tuner_std/stddef.h>
namespace std { using ::memcpy; using ::memset; }

/// algorithm
#include <tuner_std/stddef.h>
namespace std {
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T, class Less> constexpr const T& min(const T& a, const T& b, Less less) { return less(b, a) ? b : a; }
template <class T, class Less> constexpr const T& max(const T& a, const T& b, Less less) { return less(a, b) ? b : a; }
#if __cplusplus >= 201402L
template <class T> constexpr T min(initializer_list<T> list) {
    T least = *list.begin();
    for (const T& each : list) least = each < least ? each : least;
    return least;
}
template <class T> constexpr T max(initializer_list<T> list) {
    T most = *list.begin();
    for (const T& each : list) most = most < each ? each : most;
    return most;
}
#endif
template <class T> constexpr const T& clamp(const T& value, const T& low, const T& high) {
    return value < low ? low : high < value ? high : value;
}
}

/// assert.h cassert
// NVRTC has it built in, but heeds only an NDEBUG among its options.
#ifdef NDEBUG
#undef assert
#define assert(...) ((void)0)
#endif

/// stdbool.h stdarg.h cstdarg initializer_list new
// NVRTC has these built in.

/// time.h ctime unistd.h errno.h cerrno sys/time.h iostream iomanip fstream sstream ostream string
/// string_view vector map set unordered_map unordered_set list deque memory mutex thread chrono random
/// stdexcept exception cuda_profiler_api.h complex
// These are for host code, which is left out. The `complex` of libcu++ is aligned otherwise than that
// of `std`, so it would change a struct that holds one.
#include <tuner_std/stddef.h>

/// type_traits limits utility array tuple functional bit numeric optional concepts numbers span
// TUNER_NAME stands for each of these names in turn.
#include <tuner_std/stdint.h>
#if __has_include(<cuda/std/TUNER_NAME>)
#include <cuda/std/TUNER_NAME>
namespace std { using namespace ::cuda::std; }
#endif
