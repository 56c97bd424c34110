/* Hides what is newer than AVX2 from a program that has no option for it, on x86-64 Linux:
 *
 *     cc -shared -fPIC -O2 benchmarks/avx2_only.c -o avx2_only.so
 *     LD_PRELOAD=./avx2_only.so python benchmarks/networks.py minilm --hw haswell
 *
 * The kernel makes each CPUID instruction fault, and the handler answers in its place. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], "\x0f\xa2", 2)) {
        ssignal(number, SIG_DFL); /* a real fault, which now happens again */
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && subleaf == 0) b &= bit_FSGSBASE | bit_BMI | bit_AVX2 | bit_BMI2 | 1 << 9 /* ERMS */, c = d = 0;
    if (leaf == 7 && subleaf == 1) a = b = c = d = 0;
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

/* tvm-ffi would put a handler of its own in that one's place. */
sighandler_t signal(int number, sighandler_t handler) {
    return number == SIGSEGV ? SIG_DFL : ssignal(number, handler);
}

__attribute__((constructor)) static void start(void) {
    unsetenv("LD_PRELOAD"); /* compilers that the program starts have handlers of their own */
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0)) perror("CPUID can't be made to fault here"), exit(1);
}
