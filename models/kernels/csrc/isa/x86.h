/* What this x86 CPU runs. Zig links a __builtin_cpu_supports that always says no. */
#include <cpuid.h>

enum { YMM_SAVED = 0x06, ZMM_SAVED = 0xE6 }; /* the registers that the system keeps for a thread */

/* Whether it has AVX, FMA and F16C, and these bits of CPUID's leaf 7. */
static bool cpu_has(unsigned saved, unsigned in_ebx, unsigned in_ecx) {
    const unsigned basics = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basics) != basics) return false;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return (a & saved) == saved && __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
           (b & in_ebx) == in_ebx && (c & in_ecx) == in_ecx;
}
