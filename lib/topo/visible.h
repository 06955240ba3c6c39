/*
 * Reads and writes CUDA_VISIBLE_DEVICES and its AMD counterparts, and works out which of the
 * machine's GPUs each entry of such a list means.
 */
#pragma once

#include "base/env.h"
#include "topo/machine.h"

#define VISIBLE_ENTRY_MAX 80
#define GPU_UNKNOWN (-1)

struct visible {
    bool listed;      /* one of the variables is set, even if it lists no GPU */
    bool amd_only;    /* only AMD's variables are set */
    bool pci_ordered; /* CUDA will number the GPUs in PCI order */
    int count;
    char entries[GPUS_MAX][VISIBLE_ENTRY_MAX]; /* indices, GPU-... or MIG-..., kept as text */
};

int visible_read(struct visible *visible, const struct env *env);

/* Replaces the entries with those of a comma-separated list, up to its first invalid one. */
int visible_parse(struct visible *visible, const char *list);

/*
 * The same for a list that a user typed: it accepts ranges such as 0-3, and an invalid entry is an
 * error.
 */
int visible_parse_choice(struct visible *visible, const char *list);

/* Lists every GPU that the runtime would find when no variable is set. */
void visible_list_all(struct visible *visible, const struct machine *machine,
                      const struct gpu_access *access);

bool visible_equal(const struct visible *a, const struct visible *b);

/* The index in machine->gpus of an entry's GPU, or GPU_UNKNOWN if that cannot be established. */
int visible_resolve(const struct visible *visible, int entry, const struct machine *machine,
                    const struct gpu_access *access);

/* Sets the variables so that a task sees exactly these entries. */
int visible_write(const struct visible *visible, enum gpu_vendor vendor, const struct env *env);
