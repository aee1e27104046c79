// Which builds this processor can run.
#pragma once

#include "interface.h"

#ifdef __x86_64__
#include <cpuid.h>

// 1 for the baseline, 2 for x86-64-v3 (AVX2) and 3 for x86-64-v4 (AVX-512). The operating system
// must save the wider registers too, which XCR0 tells.
static Index count_runnable_builds() {
    auto has = [](unsigned found, unsigned wanted) {
        return (found & wanted) == wanted;
    };
    unsigned a, b, basic = 0, extended = 0, structured = 0, d, saved;
    __get_cpuid(1, &a, &b, &basic, &d);
    __get_cpuid(0x80000001, &a, &b, &extended, &d);
    __get_cpuid_count(7, 0, &a, &structured, &b, &d);
    if (!has(basic, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE)) return 1;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));

    constexpr unsigned YMM_STATE = 0x06, ZMM_STATE = 0xe6;
    bool avx2 = has(structured, bit_AVX2 | bit_BMI | bit_BMI2) && has(extended, bit_LZCNT);
    if (!avx2 || !has(saved, YMM_STATE)) return 1;
    unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    return has(structured, avx512) && has(saved, ZMM_STATE) ? 3 : 2;
}
#else
static Index count_runnable_builds() { return 1; }
#endif
