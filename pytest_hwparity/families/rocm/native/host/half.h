// HIP's __half. Every operation rounds to 16 bits, which the compiler's own _Float16 need not do.
#pragma once
#include <cmath>
#include <cstring>
#include <type_traits>

struct __half {
  __half() = default;
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  __half(T from) : value(static_cast<_Float16>(from)) {}
  operator float() const { return value; }
  _Float16 value;
};
using half = __half;

struct alignas(4) __half2 {
  __half x, y;
};
using half2 = __half2;

inline float __half2float(__half a) { return a; }
inline __half __float2half(float a) { return a; }
inline __half __float2half_rn(float a) { return a; }
inline __half __hfma(__half a, __half b, __half c) { return std::fma(double(a), double(b), double(c)); }
inline __half __hneg(__half a) { return -float(a); }
inline __half operator-(__half a) { return __hneg(a); }

// A float has enough digits that rounding twice gives what rounding once would.
#define HWPARITY_HALF_OPERATOR(op, name)                                                                  \
  inline __half name(__half a, __half b) { return float(a) op float(b); }                                 \
  inline __half operator op(__half a, __half b) { return name(a, b); }                                    \
  inline __half& operator op##=(__half& a, __half b) { return a = name(a, b); }                           \
  inline __half2 name##2(__half2 a, __half2 b) { return {a.x op b.x, a.y op b.y}; }
HWPARITY_HALF_OPERATOR(+, __hadd)
HWPARITY_HALF_OPERATOR(-, __hsub)
HWPARITY_HALF_OPERATOR(*, __hmul)
HWPARITY_HALF_OPERATOR(/, __hdiv)
#undef HWPARITY_HALF_OPERATOR

inline __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
inline __half2 __floats2half2_rn(float x, float y) { return {x, y}; }
inline float __low2float(__half2 a) { return a.x; }
inline float __high2float(__half2 a) { return a.y; }
