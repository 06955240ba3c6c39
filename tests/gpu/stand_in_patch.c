/*
 * NCCL has a static copy of the CUDA runtime, which preloading does not reach. NVIDIA ships it
 * unstripped, so its symbol table tells us where to write a jump to each function of the stand-in.
 */
#include "stand_in.h"

#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SAVE_PROXY_OP "_Z15ncclProxySaveOpP8ncclCommP11ncclProxyOpPb"

enum { PAGE = 4096, JUMP_BYTES = 12, BROKEN = 98 };

static void *self;
static char *save_proxy_op, its_first_bytes[JUMP_BYTES];

void *stand_in_find(const char *name)
{
    return dlsym(self, name);
}

static void overwrite(char *code, const void *bytes)
{
    if (mprotect(code - (size_t)code % PAGE, 2 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) < 0)
        err(BROKEN, "CUDA stand-in: cannot write to NCCL's code");
    memcpy(code, bytes, JUMP_BYTES);
}

static void redirect(char *code, void *target)
{
    unsigned char jump[JUMP_BYTES] = {0x48, 0xb8, [10] = 0xff, 0xe0}; /* movabs; jmp *%rax */

    memcpy(jump + 2, &target, sizeof target);
    overwrite(code, jump);
}

/* Idle kernels never feed NCCL's proxy thread, and ncclCommDestroy would wait for its work. */
static int drop_proxy_op(void *comm, void *op, bool *is_needed)
{
    (void)comm, (void)op;
    if (is_needed)
        *is_needed = false;
    return 0;
}

void stand_in_restore_proxy(void)
{
    overwrite(save_proxy_op, its_first_bytes);
}

static void patch(const char *name, char *code)
{
    void *replacement = strncmp(name, "cuda", 4) == 0 ? stand_in_find(name) : NULL;

    if (strcmp(name, SAVE_PROXY_OP) == 0) {
        save_proxy_op = code;
        memcpy(its_first_bytes, code, JUMP_BYTES);
        replacement = drop_proxy_op;
    }
    if (replacement)
        redirect(code, replacement);
}

static void patch_table(const char *file, const Elf64_Shdr *table, const char *names, char *base)
{
    const Elf64_Sym *symbols = (const Elf64_Sym *)(file + table->sh_offset);

    for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++)
        if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC && symbols[i].st_size >= JUMP_BYTES)
            patch(names + symbols[i].st_name, base + symbols[i].st_value);
}

__attribute__((constructor)) static void patch_nccl(void)
{
    void *nccl = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD);
    Dl_info found;

    if (!nccl) /* such as a shell that starts the program */
        return;
    self = dlopen(STAND_IN_SONAME, RTLD_LAZY | RTLD_NOLOAD);
    if (!self || !dladdr(dlsym(nccl, "ncclGetVersion"), &found))
        errx(BROKEN, "CUDA stand-in: its soname must be " STAND_IN_SONAME);

    int fd = open(found.dli_fname, O_RDONLY | O_CLOEXEC);
    size_t size = lseek(fd, 0, SEEK_END);
    char *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (file == MAP_FAILED)
        err(BROKEN, "CUDA stand-in: cannot read %s", found.dli_fname);

    const Elf64_Ehdr *header = (const Elf64_Ehdr *)file;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(file + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++)
        if (table->sh_type == SHT_SYMTAB)
            patch_table(file, table, file + sections[table->sh_link].sh_offset, found.dli_fbase);
    munmap(file, size);
    close(fd);
    if (!save_proxy_op)
        errx(BROKEN, "CUDA stand-in: %s is stripped, or has changed", found.dli_fname);
}
