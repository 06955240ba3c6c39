/* Seeded numbers, and a serial account of each type that shares no code with the library's. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "distspawn.h"

static inline uint64_t mix(uint64_t x)
{
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

static inline uint64_t draw(uint64_t *state, uint64_t limit)
{
    return mix(*state += 0x9e3779b97f4a7c15) % limit;
}

static inline size_t size_of(enum distspawn_type type)
{
    static const size_t sizes[] = {4, 8, 2, 2, 4, 8, 1, 1};

    return sizes[type];
}

static inline bool is_integer(enum distspawn_type type)
{
    return type == DISTSPAWN_I32 || type == DISTSPAWN_I64 || size_of(type) == 1;
}

/* Significant bits. */
static inline int precision_of(enum distspawn_type type)
{
    static const int bits[] = {24, 53, 11, 8, 64, 64, 64, 64};

    return bits[type];
}

static inline double decode_half(uint16_t bits, enum distspawn_type type)
{
    int fraction_bits = precision_of(type) - 1, top = 0x7fff >> fraction_bits;
    int exponent = (bits & 0x7fff) >> fraction_bits, fraction = bits & ((1 << fraction_bits) - 1);
    double magnitude = ldexp(fraction + (exponent ? 1 << fraction_bits : 0),
                             (exponent ? exponent : 1) - top / 2 - fraction_bits);

    if (exponent == top)
        magnitude = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -magnitude : magnitude;
}

/* Rounds to nearest, ties to even. */
static inline uint16_t encode_half(double value, enum distspawn_type type)
{
    int fraction_bits = precision_of(type) - 1, top = 0x7fff >> fraction_bits;
    int infinity = top << fraction_bits, sign = signbit(value) ? 0x8000 : 0;

    if (isnan(value))
        return infinity | 1 << (fraction_bits - 1);
    if (isinf(value) || value == 0)
        return sign | (value == 0 ? 0 : infinity);

    int exponent = ilogb(value) + top / 2 < 1 ? 1 : ilogb(value) + top / 2;
    int bits = ((exponent - 1) << fraction_bits) +
               (int)nearbyint(ldexp(fabs(value), fraction_bits + top / 2 - exponent));
    return sign | (bits > infinity ? infinity : bits);
}

union any {
    float f32;
    double f64;
    uint16_t half;
    int64_t i64;
};

/* The value that the low bits have in an integer type. */
static inline int64_t wrap(uint64_t bits, enum distspawn_type type)
{
    if (size_of(type) == 1)
        return type == DISTSPAWN_I8 ? (int64_t)(int8_t)bits : (int64_t)(uint8_t)bits;
    return type == DISTSPAWN_I32 ? (int32_t)bits : (int64_t)bits;
}

static inline double read_element(const void *array, size_t index, enum distspawn_type type)
{
    union any value = {.i64 = 0};

    memcpy(&value, (const char *)array + index * size_of(type), size_of(type));
    if (size_of(type) == 2)
        return decode_half(value.half, type);
    if (is_integer(type))
        return (double)wrap(value.i64, type);
    return type == DISTSPAWN_F32 ? value.f32 : value.f64;
}

static inline void write_element(void *array, size_t index, enum distspawn_type type, double number)
{
    union any value = {.f64 = number};

    if (size_of(type) == 2)
        value.half = encode_half(number, type);
    else if (type == DISTSPAWN_F32)
        value.f32 = (float)number;
    else if (is_integer(type)) /* these machines keep the low bits first */
        value.i64 = (int64_t)number;
    memcpy((char *)array + index * size_of(type), &value, size_of(type));
}

static inline double combine(double a, double b, enum distspawn_op op)
{
    if (op == DISTSPAWN_PRODUCT)
        return a * b;
    if (op == DISTSPAWN_SUM || op == DISTSPAWN_MEAN || isnan(a) || isnan(b))
        return a + b;
    return (op == DISTSPAWN_MIN ? b < a : b > a) ? b : a;
}

static inline int64_t combine_integers(int64_t a, int64_t b, enum distspawn_op op,
                                       enum distspawn_type type)
{
    uint64_t x = a, y = b;
    const uint64_t results[] = {[DISTSPAWN_SUM] = x + y,         [DISTSPAWN_MIN] = b < a ? y : x,
                                [DISTSPAWN_MAX] = b > a ? y : x, [DISTSPAWN_PRODUCT] = x * y,
                                [DISTSPAWN_AND] = x & y,         [DISTSPAWN_OR] = x | y,
                                [DISTSPAWN_XOR] = x ^ y};

    return wrap(results[op], type);
}

/* One of the operations that the type has. */
static inline enum distspawn_op draw_op(uint64_t *state, enum distspawn_type type)
{
    enum distspawn_op op = draw(state, (is_integer(type) ? DISTSPAWN_XOR : DISTSPAWN_PRODUCT) + 1);

    return is_integer(type) && op == DISTSPAWN_MEAN ? DISTSPAWN_SUM : op;
}
