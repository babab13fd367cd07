/* The scalar and vector types of one build, from REAL_BITS and the ISA's VECTOR_BYTES.
 * The compiler's vector extension gives them arithmetic and comparisons. */
#if REAL_BITS == 32
typedef float real;
typedef int32_t real_bits;
#define BY_WIDTH(single, double_) single
#else
typedef double real;
typedef int64_t real_bits;
#define BY_WIDTH(single, double_) double_
#endif

#define LANES (VECTOR_BYTES * 8 / REAL_BITS)
#define REAL_BYTES ((int64_t)sizeof(real))
#define REAL_TYPE BY_WIDTH(PG_FLOAT32, PG_FLOAT64)
#define MANTISSA_BITS BY_WIDTH(23, 52)
#define MIN_NORMAL BY_WIDTH(0x1p-126f, 0x1p-1022)
#define EXPONENT_BIAS BY_WIDTH(127, 1023)

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
/* A vector's bits, or a mask of its lanes: a comparison gives -1 or 0 in each. */
typedef real_bits bits __attribute__((vector_size(VECTOR_BYTES)));
