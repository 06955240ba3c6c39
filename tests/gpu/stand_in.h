/*
 * A stand-in for CUDA and NVML, for LD_PRELOAD, under which the real NCCL runs without a GPU. NCCL
 * sets up, connects, blocks and aborts as it does on real GPUs. Kernels do nothing, so no sum is
 * right: the test double is for those. It is for x86-64 only.
 *
 * The GPUs are those of CUDA_VISIBLE_DEVICES. $CUDA_STAND_IN may be `mig`, which makes them slices
 * of one GPU, or `busy`, which makes them refuse a context.
 */
#pragma once

/* The stand-in has no use for most arguments, so it declares no more of them than it reads. */
#define ALIAS(name, target) extern __typeof__(target)(name) __attribute__((alias(#target)))

/* NCCL opens NVML by this name, so it is the stand-in's soname. */
#define STAND_IN_SONAME "libnvidia-ml.so.1"

/* These are weak, and so NULL in a program that runs on real GPUs. */

/* From now on a kernel runs until NCCL aborts it, as one does whose peer never takes part. */
__attribute__((weak)) void stand_in_stall(void);

/* How many kernels the calling thread has launched. */
__attribute__((weak)) int stand_in_launches(void);

/* A bit for each device that has been selected. On a real GPU that makes a context. */
__attribute__((weak)) unsigned stand_in_contexts(void);

/* Between the stand-in's own files. */
void stand_in_restore_proxy(void);
void *stand_in_find(const char *name);
